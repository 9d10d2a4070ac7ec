"""``data describe``: a data set as a run would see it."""

from recbole_coupledcf.cli.arguments import Parser
from recbole_coupledcf.options.parse import parse_arguments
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

    from recbole_coupledcf.nn.entities import Entities
    from recbole_coupledcf.report.text import plain_table, printable
    from recbole_coupledcf.splitting.split import PHASES
    from recbole_coupledcf.toolkit.config import ResolvedConfig
    from recbole_coupledcf.toolkit.dataset import SplitDataset

    dataset = SplitDataset(ResolvedConfig(options))
    summary, split = dataset.summary(), dataset.split
    density = summary["interactions"] / summary["users"] / summary["items"]
    print(
        printable("{name}: {users:,} users, {items:,} items, {interactions:,} interactions".format(**summary)), end=", "
    )
    print(f"density {density:.2%}\n")
    print(f"Protocol {options['protocol']}, in {'time' if split.timed else 'random'} order, split hash {split.hash}")
    parts = [
        (name, split.users[split.phase == phase], split.items[split.phase == phase]) for name, phase in PHASES.items()
    ]
    sizes = [(name, len(users), len(np.unique(users)), len(np.unique(items))) for name, users, items in parts]
    print(plain_table(pd.DataFrame(sizes, columns=["part", "interactions", "users", "items"])))
    for name, side in dataset.sides.items():
        rows = [attribute.describe(side.frame[attribute.name][1:]) for attribute in side.schema.attributes]
        profiles = len(Entities.of(side.trained_ids[1:], side.matrix[1:]).profiles)
        print(
            f"\n{name.capitalize()} attributes: "
            + (f"{profiles:,} distinct profiles" if rows else f"none; {side.absence}")
        )
        if rows:
            print(plain_table(pd.DataFrame(rows)))
    print("", *map(printable, dataset.notes), sep="\n")
