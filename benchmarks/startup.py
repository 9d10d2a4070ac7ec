"""Time two short commands as whole processes, beside the imports that they cannot avoid.

python benchmarks/startup.py [--earlier=CHECKOUT] [--dataset=ml-100k] [--data_path=DIR]

With --earlier, the same commands also run in that checkout of another release, on models that it has trained itself.
The commands take turns, and the best of seven counts.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import ROOT, show


def python(checkout: Path, *arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=checkout, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--earlier", type=Path)
    parser.add_argument("--dataset", default="ml-100k")
    parser.add_argument("--data_path", type=Path, default=Path("dataset"))
    args = parser.parse_args()
    data = [f"--dataset={args.dataset}", f"--data_path={args.data_path.absolute()}"]
    checkouts = {"now": ROOT} | ({"earlier": args.earlier} if args.earlier else {})
    with tempfile.TemporaryDirectory() as folder:
        commands = {("import torch, pandas", "now"): ["-c", "import os, torch, pandas; os._exit(0)"]}
        for name, checkout in checkouts.items():
            commands["data describe", name] = ["run.py", "data", "describe", *data]
            for model in ("CoupledCF", "CoupledCFPlus"):
                run = f"{folder}/{name}-{model}"
                python(checkout, "run.py", f"--model={model}", "--epochs=1", f"--output={run}", *data)
                commands[f"recommend, {model}", name] = ["run.py", "recommend", run, "--user=1"]
        turns = [{key: python(checkouts[key[1]], *command) for key, command in commands.items()} for _ in range(7)]
    best = {key: min(turn[key] for turn in turns) for key in commands}
    works = dict.fromkeys(work for work, _ in best)
    show([{"command": work} | {f"{name} s": best.get((work, name), "") for name in checkouts} for work in works])


if __name__ == "__main__":
    main()
