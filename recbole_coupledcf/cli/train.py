"""The default command: train, validate, test and save one model."""

from typing import TYPE_CHECKING

from recbole_coupledcf.options.command_line import parse_arguments
from recbole_coupledcf.options.resolve import resolve

if TYPE_CHECKING:
    from recbole_coupledcf.experiment.result import Result


def main(argv: list[str]) -> None:
    given = parse_arguments(argv)
    files = given.pop("config_files", None)
    if "resume" not in given:
        resolve(None, None, files, given)  # report mistakes before torch is imported

    from recbole_coupledcf.experiment.run import run
    from recbole_coupledcf.runtime.distributed import is_follower
    from recbole_coupledcf.runtime.process import keep_freed_memory

    keep_freed_memory()
    result = run(config_file_list=files, config_dict=given)
    if not is_follower():
        print_result(result)


def print_result(result: "Result") -> None:
    import pandas as pd

    from recbole_coupledcf.errors import printable
    from recbole_coupledcf.report.text import plain_table

    rows = {"valid": result.valid, "test": result.test, "test, full ranking": result.fields.get("full", {}).get("test")}
    for kind in ("repeats", "first_seen"):
        for group in result.breakdown.get(kind, []):
            rows[f"test, {group['group']} ({group['count']:,} users)"] = {key: group.get(key) for key in result.test}
    rows["test, popularity"] = result.get("popularity")
    name = printable(result.dataset["name"])
    print(f"{result.model} on {name} ({result.get('split', result.protocol)}), best epoch {result.best_epoch}")
    print(plain_table(pd.DataFrame([{"": phase, **metrics} for phase, metrics in rows.items() if metrics])))
    if (coverage := result.get("coverage")) is not None:
        print(f"Coverage: {coverage:.1%} of the catalogue is in someone's first ten.")
    print(f"Saved in {printable(result.path)}")
