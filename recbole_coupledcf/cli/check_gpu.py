"""``check-gpu``: does this GPU compute what the CPU does, and how fast are whole runs on it?"""

from typing import TYPE_CHECKING, Any

from recbole_coupledcf.cli.arguments import Parser, names
from recbole_coupledcf.cli.streams import tell
from recbole_coupledcf.errors import UserError

if TYPE_CHECKING:
    from recbole_coupledcf.experiment.gpu_check import GpuCheck

_MODELS = "CoupledCF,CoupledCFPlus,SASRec,NeuMF,WideDeep,DeepFM,EASE,NextItemRidge"


def _run_row(checked: "GpuCheck") -> dict[str, Any]:
    """A model's row in the table of whole runs, with how far its results on the GPU are from the CPU's."""
    row = {
        "model": checked.model,
        "whole run, GPU s": checked.run_seconds,
        "epochs": checked.epochs,
        "graphs": checked.graphs,
        "agree": checked.agrees,
    }
    for name, difference in checked.differences.items():
        row[f"{name} differ by"] = f"{difference:.1e}"
    return row


def _times_row(checked: "GpuCheck") -> dict[str, Any]:
    """A model's row in the table of times for an epoch and a ranking: ours on the GPU, stock RecBole's, the CPU's."""
    row: dict[str, Any] = {"model": checked.model}
    for part, gpu, stock, cpu in zip(checked.gpu._fields, checked.gpu, checked.stock, checked.cpu, strict=True):
        row[f"{part}, GPU s"] = gpu
        row[f"{part}, stock s"] = stock
        row[f"{part}, ratio"] = stock / gpu
        row[f"{part}, CPU s"] = cpu
    return row


def main(argv: list[str]) -> None:
    description = "Time whole runs on a GPU beside stock RecBole, and compare it with the CPU."
    parser = Parser("check-gpu", description, takes_options=True)
    parser.add_argument("--models", type=names, default=_MODELS, help="(default: %(default)s)")
    args, files, overrides = parser.parse_with_options(argv)
    if overrides.get("device") in ("cpu", "auto"):
        parser.error("--device must be cuda or cuda:N")

    import pandas as pd

    from recbole_coupledcf.experiment.gpu_check import TOLERANCE, check_gpu
    from recbole_coupledcf.report.text import plain_table
    from recbole_coupledcf.runtime.process import keep_freed_memory

    keep_freed_memory()
    results = []
    for checked in check_gpu(args.models, files, overrides):
        results.append(checked)
        tell(f"Checked {checked.model}.")

    runs = pd.DataFrame(map(_run_row, results))
    times = pd.DataFrame(map(_times_row, results))
    print(plain_table(runs), plain_table(times), sep="\n\n")
    if wrong := [checked.model for checked in results if not checked.agrees]:
        raise UserError(f"The GPU differs from the CPU by more than {TOLERANCE:.0%} for {', '.join(wrong)}.")
