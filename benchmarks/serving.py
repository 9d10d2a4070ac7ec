"""Time loading a saved run, recommending for one user and for all, beside a full evaluation of the same model.

python benchmarks/serving.py RUN [RUN ...] [any option of a run]
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

from harness import alone, own_process, parse, seconds, show


def measure(run: Path, given: dict[str, Any]) -> dict[str, Any]:
    started = time.perf_counter()
    from recbole_coupledcf import load

    recommender = load(run)
    first_load = time.perf_counter() - started

    from recbole_coupledcf.experiment.run import load_data
    from recbole_coupledcf.io import store
    from recbole_coupledcf.options.resolve import resolve
    from recbole_coupledcf.training.training import Training

    options = resolve(
        None, None, [run / "config.yaml"], {k: v for k, v in given.items() if k != "dataset"} | {"device": "cpu"}
    )
    with own_process(options):
        users = recommender.model.users.ids[1:301]
        one = statistics.median(seconds(partial(recommender.recommend, user)) for user in users)
        training = Training(options, load_data(options))
        training.built.load_weights(store.section("weights", store.read(run / "model.safetensors", "model")[0]))
        return {
            "model": options.model,
            "first load s": first_load,
            "later load s": seconds(lambda: load(run)),
            "one user ms": 1000 * one,
            "all users s": min(seconds(load(run).recommend) for _ in range(2)),
            "evaluation s": min(seconds(lambda: training.test(full=True).metrics) for _ in range(2)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    args, given = parse(parser)
    show([alone(measure, run, given) for run in args.runs])


if __name__ == "__main__":
    main()
