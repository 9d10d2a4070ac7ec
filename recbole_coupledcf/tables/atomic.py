"""RecBole's atomic files, and attribute or id files for a trained model, as typed frames."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from recbole_coupledcf.errors import Faults, UserError, suggestion
from recbole_coupledcf.tables.cells import find_separator, read_column
from recbole_coupledcf.tables.dates import is_date, read_dates, read_times
from recbole_coupledcf.tables.delimited import read_rows
from recbole_coupledcf.tables.ids import check_join, one_row_per_id, read_id_column
from recbole_coupledcf.tables.infer import names_id
from recbole_coupledcf.tables.rows import Rows, find_header, to_sheet
from recbole_coupledcf.tables.sheet import Sheet
from recbole_coupledcf.tables.sources import Source, open_sheet, open_table

PART = "_part"  # the column of a split that came ready-made: 0 for training, 1 for validation and 2 for the test


@dataclass
class Table:
    """One file. By type, a column is a Categorical of text, float64 with NaN, or lists of text or of floats."""

    path: Path
    frame: pd.DataFrame
    types: dict[str, str]

    def renamed(self, names: Mapping[str, str]) -> "Table":
        types = {names.get(name, name): kind for name, kind in self.types.items()}
        return Table(self.path, self.frame.rename(columns=names), types)


@dataclass
class AtomicData:
    """A data set. ``notes`` has a sentence for everything that was dropped or changed while reading it."""

    inter: Table
    user: Table | None
    item: Table | None
    notes: list[str]


def read_dataset(
    folder: Path,
    name: str,
    *,
    user_id: str = "user_id",
    item_id: str = "item_id",
    time: str = "timestamp",
    field_separator: str = "\t",
    seq_separator: str = " ",
    encoding: str | None = None,
    parts: Sequence[str] | None = None,
) -> AtomicData:
    """Read ``NAME.inter`` and, where present, ``NAME.user`` and ``NAME.item`` from ``folder``.

    With ``parts``, the interactions are those of each ``NAME.PART.inter``, numbered in the column ``PART``.
    Repeated (user, item) pairs are kept.
    """
    notes: list[str] = []

    def read(path: Path, ids: list[str], time_field: str | None) -> tuple[Sheet, Table]:
        sheet = to_sheet(read_rows(path, field_separator, encoding), faults=faults)
        notes.extend(sheet.notes)
        sheet.notes = notes
        return sheet, _typed_table(path, sheet, ids, time_field, seq_separator)

    paths = [folder / f"{name}.{part}.inter" for part in parts] if parts else [folder / f"{name}.inter"]
    for path in paths:
        if not _present(path):
            others = [file.name for file in folder.glob("*.inter")]
            raise UserError(f"{path} does not exist.{suggestion(path.name, others)} `data import` can create it.")
    before, inter = paths[0].stat(), None
    sides: list[Table | None] = [None, None]
    with Faults() as faults:
        with faults.noted():
            tables = [read(path, [user_id, item_id], time)[1] for path in paths]
            inter = _concatenate(tables) if parts else tables[0]
        for side, (suffix, id_field) in enumerate((("user", user_id), ("item", item_id))):
            with faults.noted():
                if _present(path := folder / f"{name}.{suffix}"):
                    sheet, table = read(path, [id_field], None)
                    table.frame, sides[side] = one_row_per_id(sheet, table.frame, id_field), table
                    if inter:
                        listed, used = table.frame[id_field].cat.categories, inter.frame[id_field].cat.categories
                        check_join(sheet, id_field, listed, used, inter.path.name)
    if not os.path.samestat(before, paths[0].stat()):
        raise UserError(f"{folder} was replaced while it was read. Repeat the command.")
    assert inter
    return AtomicData(inter, sides[0], sides[1], notes)


def read_attributes(
    source: Source,
    id_field: str,
    types: dict[str, str],
    *,
    known: Mapping[str, Collection[str]] | None = None,
    encoding: str | None = None,
    notes: list[str] | None = None,
) -> Table:
    """Read a row per id from a table of any format. Columns named in ``types`` get that type, the others are tokens.

    ``known`` gives the values that ``token_seq`` attributes had in training, which tells whether ``Sci Fi`` is one
    value or two. Sentences on what was changed are appended to ``notes``.
    """
    sheet = open_sheet(source, "The table", encoding=encoding)
    sheet.rename(_id_column(sheet, id_field) or sheet.require(id_field), id_field)
    for name in types:
        sheet.rename(sheet.find(name) or name, name)
    found = {name: "token" if name == id_field else types.get(name, "token") for name in sheet.columns}
    columns = {}
    for name, kind in found.items():
        if name == id_field:
            columns[name] = read_id_column(sheet, name)
        elif kind == "float" and is_date(sheet.columns[name].texts).any():
            columns[name] = read_dates(sheet, name)
        elif kind == "token_seq" and name not in sheet.listed and (vocabulary := set((known or {}).get(name, ()))):
            readings = [read_column(sheet, name, kind, mark) for mark in (None, "|", ";", ",")]
            columns[name] = max(readings, key=lambda lists: sum(len(vocabulary.intersection(x)) for x in lists))
        else:
            columns[name] = read_column(sheet, name, kind)
    frame = one_row_per_id(sheet, pd.DataFrame(columns), id_field)
    if notes is not None:
        notes.extend(sheet.notes)
    return Table(Path(sheet.label), frame, found)


def read_ids(path: Path, id_field: str, *, encoding: str | None = None) -> list[str]:
    """Read one id per line, with or without a header, or the column ``id_field`` of a table. Repeats are kept."""
    sheet = open_table(path, encoding=encoding)
    if isinstance(sheet, Rows):
        first = [cell.strip() for cell in sheet.cells[0].as_py()] if len(sheet.cells) else []
        single = len(first) == 1 and len(find_header(sheet)[1]) == 1
        sheet = to_sheet(sheet, [id_field] if single and not names_id(first[0], id_field) else None)
    return read_id_column(sheet, _id_column(sheet, id_field) or sheet.require(id_field)).tolist()


def _id_column(sheet: Sheet, id_field: str) -> str | None:
    """Find ``id_field`` or the one column with a name for the same thing, such as ``Product ID`` for ``item_id``."""
    found = [name for name in sheet.columns if names_id(name, id_field)]
    found = [name for name in found if re.search("(id|code)$", name, re.IGNORECASE)] or found  # and not the `stock`
    return sheet.find(id_field) or (found[0] if len(found) == 1 else None)


def _present(path: Path) -> bool:
    """Tell whether ``path`` exists; refuse if it does not but a file was clearly meant to be it."""
    if path.exists():
        return True
    meant = rf"{re.escape(path.stem)}[._-]{path.suffix[1:]}(s|actions)?( ?\(\d+\))?(\.(txt|[ct]sv|dat|gz|xlsx))*\s*"
    for file in sorted(path.parent.glob("*")):
        if re.fullmatch(meant, file.name, re.IGNORECASE):
            raise UserError(
                f"{path} does not exist, but {file.name} does. Rename it to {path.name}, convert it with "
                "`data import`, or move it out of the folder."
            )
    return False


def _typed_table(path: Path, sheet: Sheet, ids: list[str], time: str | None, seq_separator: str) -> Table:
    if untyped := [name for name in sheet.columns if name not in sheet.declared]:
        raise UserError(
            f"{path}, header: {untyped[0]!r} has no type. An atomic file's header looks like {ids[0]}:token. "
            "Add the types, or convert plain tables with `data import NAME --interactions=FILE`."
        )
    for name in ids:
        sheet.rename(sheet.require(name, "Rename the column, or set USER_ID_FIELD or ITEM_ID_FIELD."), name)
    if time and (found := sheet.find(time)):
        sheet.rename(found, time)
    columns, types = {}, {}
    with Faults() as faults:
        for name, kind in sheet.declared.items():
            with faults.noted():
                if name in ids:
                    columns[name], types[name] = read_id_column(sheet, name, of_events=len(ids) > 1), "token"
                elif name == time:
                    columns[name], types[name] = read_times(sheet, name), "float"
                else:
                    columns[name], types[name] = _read_declared(sheet, name, kind, seq_separator), kind
    return Table(path, pd.DataFrame(columns, copy=False), types)


def _read_declared(sheet: Sheet, name: str, kind: str, seq_separator: str) -> pd.Categorical | np.ndarray:
    separator = find_separator(sheet, name, kind, seq_separator) if "seq" in kind else seq_separator
    if separator != seq_separator:
        sheet.note(name, f"split the values at {separator!r}, which the cells use in place of {seq_separator!r}.")
    return read_column(sheet, name, kind, separator)


def _concatenate(tables: list[Table]) -> Table:
    first = tables[0]
    for table in tables[1:]:
        if table.types != first.types:
            odd = min(table.types.items() ^ first.types.items())[0]
            raise UserError(f"{table.path} and {first.path.name} differ in column {odd!r}. Give them the same header.")
    columns = {}
    for name, kind in first.types.items():
        pieces = [table.frame[name] for table in tables]
        columns[name] = union_categoricals(pieces) if kind in ("token", "text") else np.concatenate(pieces)
    columns[PART] = np.repeat(np.linspace(0, 2, len(tables)), [len(table.frame) for table in tables])
    return Table(first.path, pd.DataFrame(columns), {**first.types, PART: "float"})
