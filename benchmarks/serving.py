"""Time recommending on one thread, beside the ALS of `implicit` with vectors of the same size.

python benchmarks/serving.py RUN [RUN ...] [--parts=all,one,new,http] [--items=10000,1000000]

It needs `pip install implicit` and the extra `serve`. The part `all` uses the saved RUNs, `http` the first, and the
others a CoupledCFPlus with random weights. The size of a model's vectors is that of the ones it exports.
"""

import argparse
import http.client
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import ROOT, alone, seconds, show
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits
from untrained import attributes, recommender

from recbole_coupledcf import load
from recbole_coupledcf.runtime.process import keep_freed_memory
from recbole_coupledcf.scoring.contract import Queries
from recbole_coupledcf.serving.recommender import Recommender

HISTORY = 50
NEW_ITEMS = 70_000
CLIENTS = 16
REQUESTS = 4000


def one_thread() -> None:
    import implicit.cpu.als  # noqa: F401 (so that its BLAS is limited too)

    keep_freed_memory()
    torch.set_num_threads(1)
    threadpool_limits(1)


def als_like(served: Recommender) -> Any:
    from implicit.cpu.als import AlternatingLeastSquares

    factors = served.model.scorer.factors(Queries(torch.ones(1, dtype=torch.long)), served.catalogue.all_items)
    if factors is None:
        sys.exit(f"{served.model.spec.name} has no vectors to take the size of.")
    als = AlternatingLeastSquares(factors.items.shape[1], num_threads=1)
    random = np.random.default_rng(0)
    als.user_factors, als.item_factors = (
        random.standard_normal((count, als.factors), np.float32) for count in served.model.task.shape
    )
    return als


def in_turn(rounds: int, *works: Callable[[], Any]) -> list[float]:
    """Each one's median time, after a first call."""
    times = [[seconds(work) for work in works] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def everyone(run: Path) -> dict[str, Any]:
    one_thread()
    served = load(run)
    als = als_like(served)
    had = served.model.task.positives.astype(np.float32)
    ours, theirs = in_turn(5, served.recommend, lambda: als.recommend(np.arange(had.shape[0]), had))
    row = {"model": served.model.spec.name, "users": had.shape[0] - 1, "items": had.shape[1] - 1, "size": als.factors}
    return row | {"all users s": ours, "implicit s": theirs, "ours / implicit": ours / theirs}


def one_request(items: int) -> dict[str, Any]:
    one_thread()
    served = recommender(items)
    rows = np.random.default_rng(0).choice(items, HISTORY, replace=False) + 1
    als = als_like(served)
    history = served.model.items.names[rows].tolist()
    had = csr_matrix((np.ones(HISTORY, np.float32), rows, [0, HISTORY]), (1, items + 1))
    ours, theirs, bare = in_turn(
        300 if items < 10**5 else 20,
        lambda: served.recommend(history=history),
        lambda: als.recommend(0, had, recalculate_user=True),
        lambda: als.item_factors @ als.user_factors[0],
    )
    row = {"items": items, "size": als.factors, "request ms": 1000 * ours, "implicit ms": 1000 * theirs}
    return row | {"product ms": 1000 * bare, "ours / implicit": ours / theirs, "ours / product": ours / bare}


def new_items(items: int) -> dict[str, Any]:
    one_thread()
    served = recommender(items)
    with tempfile.TemporaryDirectory() as folder:
        table = attributes(NEW_ITEMS, 1).rename(index="new{}".format).rename_axis("item_id")
        table.to_csv(path := Path(folder, "new.csv"))
        first = seconds(lambda: served.recommend("1", new_items=path))
        (later,) = in_turn(20, lambda: served.recommend("1", new_items=path))
    return {"items": items, "new items": NEW_ITEMS, "first request s": first, "later ones ms": 1000 * later}


def over_http(run: Path) -> dict[str, Any]:
    model = load(run).model
    random = np.random.default_rng(0)
    items = model.items.names[model.items.trained]
    bodies = [json.dumps({"history": random.choice(items, HISTORY).tolist()}) for _ in range(REQUESTS)]
    command = [sys.executable, str(ROOT / "run.py"), "serve", str(run), "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        port = int(re.findall(r"127\.0\.0\.1:(\d+)", server.stderr.readline())[0])

        def client(number: int) -> list[tuple[float, bool]]:
            connection = http.client.HTTPConnection("127.0.0.1", port)
            found = []
            for body in bodies[number::CLIENTS]:
                started = time.perf_counter()
                connection.request("POST", "/recommend", body, {"Content-Type": "application/json"})
                failed = len(json.load(connection.getresponse()).get("items", ())) != 10
                found.append((time.perf_counter() - started, failed))
            return found

        try:
            client(0)
            started = time.perf_counter()
            with ThreadPoolExecutor(CLIENTS) as clients:
                times, failed = np.concatenate(list(clients.map(client, range(CLIENTS)))).T
            rate = REQUESTS / (time.perf_counter() - started)
        finally:
            server.terminate()
    median, late = 1000 * np.quantile(times, [0.5, 0.99])
    return {
        "model": model.spec.name,
        "a second": rate,
        "median ms": median,
        "99% ms": late,
        "errors": int(failed.sum()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", type=Path)
    parser.add_argument("--parts", default="all,one,new,http")
    parser.add_argument("--items", default="10000,1000000")
    args = parser.parse_args()
    sizes = [int(size) for size in args.items.split(",")]
    parts: dict[str, Any] = {"all": (everyone, args.runs), "one": (one_request, sizes), "new": (new_items, sizes[:1])}
    parts["http"] = over_http, args.runs[:1]
    for measure, cases in (parts[name] for name in args.parts.split(",")):
        if cases:
            show([alone(measure, case) for case in cases])


if __name__ == "__main__":
    main()
