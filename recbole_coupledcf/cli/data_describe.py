"""``data describe``: a data set as a run would see it."""

from recbole_coupledcf.cli.arguments import Parser
from recbole_coupledcf.options.command_line import parse_arguments
from recbole_coupledcf.options.resolve import resolve


def main(argv: list[str]) -> None:
    parser = Parser("data describe", "Show a data set's sizes, split and attributes, as a run would see them.", True)
    parser.add_argument("name", nargs="?")
    # The name comes first: after an option, a bare word is that option's value.
    name = argv[0] if argv and not argv[0].startswith("-") else None
    if {"-h", "--help"} & set(argv):
        parser.parse_args(["--help"])
    given = parse_arguments(argv[bool(name) :])
    options = resolve(None, name, given.pop("config_files", None), given)

    import numpy as np
    import pandas as pd

    from recbole_coupledcf.data.attributes.table import distinct_rows
    from recbole_coupledcf.data.prepared import prepare
    from recbole_coupledcf.data.task import PHASES
    from recbole_coupledcf.errors import printable
    from recbole_coupledcf.report.text import plain_table

    data = prepare(options)
    summary = data.summary()
    task = data.task
    print(
        f"{printable(data.headline())}, density {summary['interactions'] / summary['users'] / summary['items']:.2%}\n"
    )
    print(f"Split: {task.description}. Split hash {task.hash}")
    parts = {name: task.events.take(task.phase == phase) for name, phase in PHASES.items()}
    sizes = [(name, len(part), len(np.unique(part.users)), len(np.unique(part.items))) for name, part in parts.items()]
    print(plain_table(pd.DataFrame(sizes, columns=["part", "interactions", "users", "items"])))
    for name, table in data.attributes.items():
        rows = [attribute.describe(table.frame[attribute.name][1:]) for attribute in table.schema.attributes]
        profiles = len(distinct_rows(table.matrix[1:].sorted_indices())[1])
        print(
            f"\n{name.capitalize()} attributes: "
            + (f"{profiles:,} distinct profiles" if rows else f"none; {printable(table.absence)}")
        )
        if rows:
            print(plain_table(pd.DataFrame(rows)))
    print("", *map(printable, [*data.with_data_defaults(options).notes, *data.notes]), sep="\n")
