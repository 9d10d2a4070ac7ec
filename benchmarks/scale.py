"""Whole runs of CoupledCFPlus at 1 and 30 million rows, and the cost of its step with 10,000 and a million items.

python benchmarks/scale.py [--parts=rows,items] [--folder=DIR] [--threads=1]

`rows` makes a shop's CSV files, and times `data import`, one epoch with the test, and `recommend --all`, each as a
command of its own. It takes about half an hour and 6 GB of disk. `items` times a whole pass over 3 million rows.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import ROOT, alone, own_process, parse, peak_gb, seconds, show
from synthetic import SIZES, write_shop

from recbole_coupledcf.options.resolve import resolve

USERS = 20_000
ROWS = 3_000_000
SAME_NETWORK = {"embedding_size": 128, "history_length": 50, "softmax_candidates": 512, "blend": False}


def command(name: str, threads: int, *arguments: str) -> dict[str, float]:
    started = time.perf_counter()
    limit = {"OMP_NUM_THREADS": str(threads)}
    process = subprocess.Popen([sys.executable, ROOT / "run.py", *arguments], env=os.environ | limit, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{name} failed.")
    return {f"{name} s": time.perf_counter() - started, f"{name} GB": peak_gb(usage)}


def whole_run(parent: Path, scale: int, threads: int) -> dict[str, Any]:
    folder = parent / str(scale)
    rows = SIZES[scale][2]
    alone(write_shop, folder, scale)
    files = [
        f"--{role}={folder / name}.csv" for role, name in (("interactions", "events"), ("users",) * 2, ("items",) * 2)
    ]
    data = f"--data_path={folder}"
    run = folder / "run"
    row: dict[str, Any] = {"rows": f"{rows:,}", "CSV GB": (folder / "events.csv").stat().st_size / 1e9}
    row |= command("import", threads, "data", "import", "shop", *files, data)
    row |= command("run", threads, "--model=CoupledCFPlus", "--dataset=shop", data, "--epochs=1", f"--output={run}")
    row |= command("recommend", threads, "recommend", str(run), "--all", f"--output={folder / 'lists.parquet'}")
    result = json.loads((run / "result.json").read_bytes())
    row |= {f"{part} s": result["seconds"][part] for part in ("load", "train", "train_epoch", "evaluate")}
    row |= {"us a row": 1e6 * result["seconds"]["train_epoch"] / rows, "NDCG@10": result["test"]["ndcg@10"]}
    return row | {
        "popularity": result["popularity"]["ndcg@10"],
        "listed": len(pd.read_parquet(folder / "lists.parquet")),
    }


def write_catalogue(folder: Path, items: int) -> None:
    """Every item has an event, and the other events go to items with a long tail."""
    random = np.random.default_rng(0)
    popularity = np.random.default_rng(1).lognormal(0, 1.2, items)
    item = random.permutation(np.r_[:items, random.choice(items, ROWS - items, p=popularity / popularity.sum())])
    folder.mkdir(parents=True)
    events = {"user_id:token": random.integers(USERS, size=ROWS), "item_id:token": item, "timestamp:float": range(ROWS)}
    described = {
        "item_id:token": range(items),
        "shelf:token": np.arange(items) % 50,
        "price:float": random.random(items),
    }
    for suffix, columns in (("inter", events), ("item", described)):
        pd.DataFrame(columns).to_csv(folder / f"{folder.name}.{suffix}", sep="\t", index=False)


def step_cost(parent: Path, items: int, given: dict[str, Any]) -> dict[str, Any]:
    from recbole_coupledcf.experiment.run import load_data
    from recbole_coupledcf.training.training import Training

    write_catalogue(parent / (name := f"items-{items}"), items)
    options = resolve("CoupledCFPlus", None, None, given | SAME_NETWORK | {"dataset": name, "data_path": str(parent)})
    with own_process(options):
        training = Training(options, load_data(options))
        epoch_runner = training.epoch_runner
        loader = training.loader
        assert epoch_runner
        epoch_runner.step(epoch_runner.loss, next(iter(loader)))  # loads the compiled kernels
        step = seconds(lambda: epoch_runner.train_epoch(loader, 1)) / len(loader)
    return {"items": f"{items:,}", "steps": len(loader), "ms a step": 1e3 * step, "peak GB": peak_gb()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default="rows,items")
    parser.add_argument("--folder", help="where the temporary files go")
    args, given = parse(parser)
    with tempfile.TemporaryDirectory(dir=args.folder) as parent:
        if "rows" in args.parts:
            small, large = (whole_run(Path(parent), scale, given["threads"]) for scale in (1, 30))
            show([{"": name, "small": small[name], "large": large[name]} for name in small])
            print(f"A training row costs {large['us a row'] / small['us a row']:.2f} times as much.\n")
        if "items" in args.parts:
            show(costs := [alone(step_cost, Path(parent), items, given) for items in (10_000, 1_000_000)])
            print(f"A step costs {costs[1]['ms a step'] / costs[0]['ms a step']:.2f} times as much.")


if __name__ == "__main__":
    main()
