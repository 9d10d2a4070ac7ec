"""``check-gpu``: does this GPU compute what the CPU does, and how much faster?"""

from recbole_coupledcf.cli.arguments import Parser, names
from recbole_coupledcf.cli.streams import tell
from recbole_coupledcf.errors import UserError

_MODELS = "CoupledCF,CoupledCFPlus,SASRec,NeuMF,DeepFM,EASE,NextItemRidge"


def main(argv: list[str]) -> None:
    parser = Parser("check-gpu", "Compare a GPU's scores and gradients with the CPU's, and time both.", True)
    parser.add_argument("--models", type=names, default=_MODELS, help="(default: %(default)s)")
    args, files, given = parser.parse_with_options(argv)
    if given.get("device") in ("cpu", "auto"):
        parser.error("--device must be cuda or cuda:N")

    import pandas as pd

    from recbole_coupledcf.experiment.gpu_check import TOLERANCE, check_gpu
    from recbole_coupledcf.experiment.runtime import keep_freed_memory
    from recbole_coupledcf.report.text import plain_table

    keep_freed_memory()
    rows = []
    for row in check_gpu(args.models, files, given):
        rows.append(row)
        tell(f"Checked {row['model']}.")
    print(plain_table(pd.DataFrame(rows)))
    if wrong := [row["model"] for row in rows if not row["agree"]]:
        raise UserError(f"The GPU differs from the CPU by more than {TOLERANCE:.0%} for {', '.join(wrong)}.")
