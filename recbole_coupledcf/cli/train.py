"""The default command: train, validate, test and save one model."""

import os

from ..options.parse import parse_arguments
from ..options.resolve import resolve


def main(argv: list[str]) -> None:
    given = parse_arguments(argv)
    files = given.pop("config_files", None)
    if "resume" not in given:
        resolve(None, None, files, given)  # report mistakes before torch is imported

    import pandas as pd

    from ..experiment.run import run
    from ..report.text import plain_table, printable

    result = run(config_file_list=files, config_dict=given)
    if int(os.environ.get("RANK", 0)):
        return
    rows = {"valid": result.valid, "test": result.test, "test, full ranking": result.fields.get("full", {}).get("test")}
    print(
        f"{result.model} on {printable(result.dataset['name'])}, protocol {result.protocol}, best epoch {result.best_epoch}"
    )
    print(plain_table(pd.DataFrame([{"": name, **metrics} for name, metrics in rows.items() if metrics])))
    print(f"Saved in {result.path}")
