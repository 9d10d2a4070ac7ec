"""Time EASE and CoupledCFPlus beside RecTools, on the same leave-one-out split and one thread.

python -m venv peer && peer/bin/pip install "rectools[torch]"
python benchmarks/peers.py --python=peer/bin/python [--parts=ease,sasrec] [--minutes=30] [any option of a run]

`ease` fits and ranks all users, and the best of three turns counts. `sasrec` trains RecTools' SASRec for --minutes, and
then times CoupledCFPlus from the start of its process until it has that model's best validation score.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd
from harness import alone, own_process, parse, show
from time_to_quality import Curve, ours

from recbole_coupledcf.data.prepared import prepare
from recbole_coupledcf.data.task import PHASES
from recbole_coupledcf.options.resolve import resolve
from recbole_coupledcf.options.schema import Options

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31)}  # much as our command line does


def theirs(python: str, folder: str, model: str, number: float) -> Curve:
    command = [python, str(Path(__file__).with_name("rectools_side.py")), folder, model, str(number)]
    return json.loads(subprocess.check_output(command, env=os.environ | ONE_THREAD | KEEP_MEMORY).splitlines()[-1])


def our_ease(options: Options) -> Curve:
    from recbole_coupledcf.training.training import Training

    with own_process(options):
        data = prepare(options)
        curve = []
        for _ in range(3):
            started = time.perf_counter()
            training = Training(options, data)
            score = training.evaluate(training.valid_task).metrics["ndcg@10"]
            curve.append((time.perf_counter() - started, score))
    return curve


def compare(what: str, peer: tuple[float, float], own: tuple[float, float]) -> dict[str, Any]:
    row = {"work": what, "RecTools s": peer[0], "its NDCG@10": f"{peer[1]:.4f}"}
    return row | {"our s": own[0], "our NDCG@10": f"{own[1]:.4f}", "ratio": peer[0] / own[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True)
    parser.add_argument("--parts", default="ease,sasrec")
    parser.add_argument("--minutes", type=float, default=30)
    args, given = parse(parser)
    ease = resolve("EASE", None, None, given | {"valid_users": "all"})
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        task = prepare(ease).task
        for name in ("train", "valid"):
            events = task.events.take(task.phase == PHASES[name])
            pd.DataFrame({"user_id": events.users, "item_id": events.items}).to_csv(f"{folder}/{name}.csv", index=False)
        if "ease" in args.parts:
            peer = theirs(args.python, folder, "ease", ease.to_dict()["reg_weight"])
            rows.append(compare("EASE", min(peer), min(alone(our_ease, ease))))
        if "sasrec" in args.parts:
            best = max(theirs(args.python, folder, "sasrec", 60 * args.minutes), key=lambda point: point[1])
            plus = resolve("CoupledCFPlus", None, None, given | {"valid_users": "all"})
            rows.append(compare("CoupledCFPlus against SASRec", best, alone(ours, plus, time.time(), best[1])[-1]))
    show(rows)


if __name__ == "__main__":
    main()
