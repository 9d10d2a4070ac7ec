"""Time whole runs on a machine that they share, and the wait for the kernels on a first run.

python benchmarks/crowding.py [--models=CoupledCF,CoupledCFPlus] [--turns=3] [any option of a run]

Two runs start at once, with default threads and then with one each. The figures are medians over the turns, of the
seconds from the start of the commands to the end of the last. The data is MovieLens-100K, and a run has 8 epochs.
"""

import argparse
import os
import subprocess
import sys
import time
from statistics import median
from tempfile import TemporaryDirectory

from harness import ROOT, show


def wall_seconds(options: list[str], at_once: int, env: dict[str, str] | None = None) -> float:
    with TemporaryDirectory() as folder:
        command = [sys.executable, str(ROOT / "run.py"), f"--checkpoint_dir={folder}", "--state=error", *options]
        started = time.perf_counter()
        runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env) for _ in range(at_once)]
        if any([run.wait() for run in runs]):  # noqa: C419
            sys.exit("A run failed.")
        return time.perf_counter() - started


def compiling_seconds(options: list[str]) -> float:
    """How much longer a run takes with an empty kernel cache."""
    with TemporaryDirectory() as cache:
        first, second = (
            wall_seconds([*options, "--epochs=1"], 1, os.environ | {"NUMBA_CACHE_DIR": cache}) for _ in "12"
        )
    return first - second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--models", default="CoupledCF,CoupledCFPlus")
    parser.add_argument("--turns", type=int, default=3)
    args, given = parser.parse_known_args()
    rows = []
    for model in args.models.split(","):
        options = [f"--model={model}", "--dataset=ml-100k", *given]
        whole = ["--epochs=8", "--stopping_step=8", *options]
        wall_seconds([*options, "--epochs=1"], 1)  # compiles the kernels
        turns = [
            (
                wall_seconds(whole, 1),
                wall_seconds(whole, 2),
                wall_seconds([*whole, "--threads=1"], 2),
                compiling_seconds(options),
            )
            for _ in range(args.turns)
        ]
        alone, default, single, compiling = map(median, zip(*turns, strict=True))
        row = {"model": model, "alone s": alone, "two s": default, "two, one thread each s": single}
        rows.append(row | {"ratio": default / single, "compiling s": compiling})
    show(rows)


if __name__ == "__main__":
    main()
