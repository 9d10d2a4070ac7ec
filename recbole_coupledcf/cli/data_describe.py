"""``data describe``: a data set as a run would see it."""

from typing import TYPE_CHECKING

from recbole_coupledcf.cli.arguments import Parser
from recbole_coupledcf.errors import printable
from recbole_coupledcf.options.command_line import parse_arguments
from recbole_coupledcf.options.resolve import resolve

if TYPE_CHECKING:
    from recbole_coupledcf.data.prepared import PreparedData
    from recbole_coupledcf.data.task import Task


def main(argv: list[str]) -> None:
    description = "Show a data set's sizes, split and attributes, as a run would see them."
    parser = Parser("data describe", description, takes_options=True)
    parser.add_argument("name", nargs="?")
    if {"-h", "--help"} & set(argv):
        parser.parse_args(["--help"])

    # The name comes first: after an option, a bare word is that option's value.
    name = argv[0] if argv and not argv[0].startswith("-") else None
    overrides = parse_arguments(argv[1:] if name else argv)
    files = overrides.pop("config_files", None)
    options = resolve(None, name, files, overrides)

    from recbole_coupledcf.data.prepared import prepare

    data = prepare(options)
    summary = data.summary()
    density = summary["interactions"] / summary["users"] / summary["items"]
    print(f"{printable(data.headline())}, density {density:.2%}\n")
    _print_split(data.task)
    _print_attributes(data)
    notes = [*data.with_data_defaults(options).notes, *data.notes]
    print("", *map(printable, notes), sep="\n")


def _print_split(task: "Task") -> None:
    import numpy as np
    import pandas as pd

    from recbole_coupledcf.data.task import PHASES
    from recbole_coupledcf.report.text import plain_table

    print(f"Split: {task.description}. Split hash {task.hash}")
    sizes = []
    for name, phase in PHASES.items():
        events = task.events.take(task.phase == phase)
        sizes.append((name, len(events), len(np.unique(events.users)), len(np.unique(events.items))))
    print(plain_table(pd.DataFrame(sizes, columns=["part", "interactions", "users", "items"])))


def _print_attributes(data: "PreparedData") -> None:
    """Describe the users' and the items' attributes. Row 0 of each table is padding, and is left out."""
    import pandas as pd

    from recbole_coupledcf.data.attributes.table import distinct_rows
    from recbole_coupledcf.report.text import plain_table

    for name, table in data.attributes.items():
        heading = f"\n{name.capitalize()} attributes:"
        rows = [attribute.describe(table.frame[attribute.name][1:]) for attribute in table.schema.attributes]
        if rows:
            profiles = len(distinct_rows(table.matrix[1:].sorted_indices())[1])
            print(f"{heading} {profiles:,} distinct profiles")
            print(plain_table(pd.DataFrame(rows)))
        else:
            print(f"{heading} none; {printable(table.absence)}")
