"""``data import``: turn plain tables into atomic files, and show what was inferred."""

import argparse
import re
from typing import TYPE_CHECKING

from recbole_coupledcf.cli.arguments import add_spelling, names
from recbole_coupledcf.cli.streams import tell
from recbole_coupledcf.errors import UserError, printable

if TYPE_CHECKING:
    from recbole_coupledcf.tables.importer import Column


def main(argv: list[str]) -> None:
    options = vars(_parser().parse_args(argv))
    for key in ("types", "rename", "separators"):
        options[key] = _assignments(key, options[key])

    import numpy as np

    from recbole_coupledcf.tables.importer import import_data

    result = import_data(**options)
    for note in result.data.notes:
        tell(note)
    _show(result.columns)
    frame = result.data.inter.frame
    positive = ~(frame.filter(["label", "quantity"]) <= 0).any(axis=1).to_numpy()
    users, items = (frame[name].cat.codes.to_numpy()[positive] for name in ("user_id", "item_id"))
    keys = users, items, users * np.int64(2**31) + items
    users, items, pairs = (np.count_nonzero(np.diff(np.sort(each), prepend=-1)) for each in keys)
    print(
        f"Wrote {result.folder}: {len(frame):,} rows, {users:,} users, "
        f"{items:,} items, {pairs:,} distinct positive pairs.\n"
        "To correct a column, repeat with --overwrite and --types, --separators, --rename or --drop.\n"
        f"Train on it with --dataset={options['name']} --data_path={options['data_path']}"
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "coupledcf data import",
        description="Turn CSV, TSV or JSON Lines, plain or gzipped, Parquet or Excel (FILE#SHEET) into atomic files.",
    )
    add = parser.add_argument
    add("name", metavar="NAME", help="name of the new data set")
    add("--interactions", required=True, metavar="FILE", help="a row per interaction: user, item, rating, time")
    add("--test", metavar="FILE", help="test interactions, if the data is already split")
    add("--users", metavar="FILE", help="a row of attributes per user")
    add("--items", metavar="FILE", help="a row of attributes per item")
    add("--data_path", default="dataset/", metavar="DIR", help="folder of data sets (default: %(default)s)")
    add("--overwrite", action="store_true", help="replace the data set if it exists")

    add = parser.add_argument_group("roles, inferred by default").add_argument
    for role in ("user", "item", "rating", "time", "label", "quantity", "basket"):
        optional = {"user": "", "item": "", "time": ", row for their order, or none"}.get(role, ", or none")
        add(f"--{role}_column", metavar="COLUMN", help=f"the {role} in the interactions{optional}")
    add("--threshold", metavar="NUMBER|none", help="lower ratings are dislikes (default: the middle of a star scale)")
    for table in ("users", "items"):
        add(f"--{table}_id", metavar="COLUMN", help=f"the id in --{table}")

    add = parser.add_argument_group("columns", "users.COLUMN or items.COLUMN names one file's column.").add_argument
    for option, value, text in (
        ("types", "TYPE", "token, float, token_seq, float_seq, text or date"),
        ("separators", "MARK", "what divides multi-valued cells, such as 'tags=|' or tags=comma"),
        ("rename", "NEW", "new names for attributes"),
    ):
        add(f"--{option}", action="append", default=[], metavar=f"COLUMN={value},...", help=text)
    add("--drop", action="extend", default=[], type=names, metavar="COLUMN,...", help="columns to leave out")

    add = parser.add_argument_group("spelling").add_argument
    add_spelling(add)
    for table in ("interactions", "users", "items"):
        add(f"--{table}_header", type=names, metavar="A,B,...", help=f"column names, if --{table} has no header")
    return parser


def _assignments(option: str, texts: list[str]) -> dict[str, str]:
    pairs = {}
    for part in (part for text in texts for part in re.split("(?<!=),", text)):
        column, _, value = part.partition("=")
        if not column or not value:
            raise UserError(f"--{option} takes COLUMN=VALUE pairs separated by commas, not {part!r}.")
        pairs[column.strip()] = value.strip() or value
    return pairs


def _show(columns: list["Column"]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table("file", "column", "becomes", "type", "example", box=None)
    for column in columns:
        split = f" split at {column.separator!r}" if column.separator and column.separator.isprintable() else ""
        cells = column.table, column.source, column.name or "(left out)", column.type + split, column.example[:24]
        table.add_row(*(printable(cell.replace("\x1f", " ")) for cell in cells))
    Console(markup=False, emoji=False, highlight=False).print(table)
