"""Update a model with the last tenth of the training period, and compare that with training it anew on the whole.

python benchmarks/updating.py [--phase=valid|test] [--seeds=1] [any option of a run, such as --protocol=time]

Each model's lists come from `recommend`, for the users and items that the protocol scores.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import own_process, parse, seconds, show

from recbole_coupledcf import load, update
from recbole_coupledcf.data.events import Events
from recbole_coupledcf.data.prepared import PreparedData
from recbole_coupledcf.data.task import PHASES, TEST, TRAIN, VALID, Task
from recbole_coupledcf.experiment.run import load_data
from recbole_coupledcf.options.resolve import resolve
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.store.writing import ModelWriter
from recbole_coupledcf.training.training import Training


def as_frame(events: Events) -> pd.DataFrame:
    ids = {"user_id": events.user_ids[events.users], "item_id": events.item_ids[events.items]}
    return pd.DataFrame(ids | {name: column for name, column in events.values().items() if name in ("time", "rating")})


def train(options: Options, data: PreparedData, rows: np.ndarray, file: Path) -> None:
    """On those events alone, with no validation. The other users and items are only in the attribute files."""
    events = data.task.events.take(rows)
    tables = {}
    for side, ids, numbers in (("user", events.user_ids, events.users), ("item", events.item_ids, events.items)):
        table = data.attributes[side]
        used = np.bincount(numbers, minlength=len(ids)) > 0
        tables[side] = replace(replace(table, warm=used).warm_rows(), cold_start=table.frame.set_index(ids)[~used][1:])
    task = replace(
        data.task, phase=np.where(rows, TRAIN, TEST).astype(np.int8), kind=data.task.kind.holding_out("time")
    ).for_model()
    training = Training(options, own := PreparedData(data.name, task, tables, None, []))
    training.fit()
    ModelWriter(options, own, training.model).save(file, training.best_weights)


def ndcg(file: Path, task: Task, phase: int) -> float:
    targets = task.targets(phase)
    served = load(file)
    users = task.events.user_ids
    items = task.events.item_ids
    asked = np.flatnonzero(targets.getnnz(1))
    since = as_frame(task.events.take(task.phase == VALID)) if phase == TEST else None
    lists = served.recommend(users[asked], events=since, unknown="fallback", allowed=items[task.item_counts(TRAIN) > 0])
    hits = np.asarray(targets[users.get_indexer(lists["user_id"]), items.get_indexer(lists["item_id"])]).reshape(-1, 10)
    gains = 1 / np.log2(np.arange(2, 12))
    return float((hits @ gains / gains.cumsum()[targets.getnnz(1)[asked].clip(max=10) - 1]).mean())


def compare(options: Options, data: PreparedData, phase: int, folder: Path) -> list[dict[str, Any]]:
    task = data.task
    trained = data.task.phase == TRAIN
    assert task.events.time is not None
    earlier = trained & (task.events.time < np.quantile(task.events.time[trained], 0.9))
    old = folder / "old.safetensors"
    whole = folder / "whole.safetensors"
    events = folder / "events.csv"
    as_frame(task.events.take(trained & ~earlier)).to_csv(events, index=False)
    train(options, data, earlier, old)
    anew = seconds(lambda: train(options, data, trained, whole))
    started = time.perf_counter()
    new = update(old, events, output=folder / "new", threads=options.threads, device=options.device, state="error")
    took = time.perf_counter() - started
    best = ndcg(whole, task, phase)
    rows = ("not updated", ndcg(old, task, phase), 0), ("updated", ndcg(new, task, phase), took), ("anew", best, anew)
    return [
        {
            "seed": options.seed,
            "model": name,
            "ndcg@10": f"{score:.4f}",
            "of anew": score / best,
            "s": cost,
            "of its time": cost / anew,
        }
        for name, score, cost in rows
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--phase", choices=("valid", "test"), default="test")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the models")
    args, given = parse(parser)
    options = resolve(given.pop("model", "CoupledCFPlus"), None, None, given)
    rows = []
    with own_process(options), tempfile.TemporaryDirectory() as scratch:
        options = (data := load_data(options)).with_data_defaults(options)
        options = options.replace(**options.model_dump(include=set(options.spec.by_density)))
        for seed in range(options.seed, options.seed + args.seeds):
            (folder := (args.keep or Path(scratch)) / str(seed)).mkdir(parents=True)
            rows += compare(options.replace(seed=seed), data, PHASES[args.phase], folder)
    show(rows)


if __name__ == "__main__":
    main()
