"""Take each part out of CoupledCFPlus in turn, and print the validation score. The test set is never scored.

python benchmarks/ablation.py --dataset=ml-100k [--seeds=3] [--variants=coupling,blend] [any option of a run]

Where the protocol has known users and items, the score is also given for each quartile of the users' events.
"""

import argparse
from typing import Any

import pandas as pd
from harness import own_process, parse, show

from recbole_coupledcf.data.prepared import PreparedData
from recbole_coupledcf.experiment.run import load_data
from recbole_coupledcf.options.resolve import resolve
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.training.training import Training

VARIANTS: dict[str, dict[str, Any]] = {
    "nothing": {},
    "coupling": {"attribute_size": 0},
    "likeness": {"likeness": False},
    "offsets": {"item_offsets": False},
    "mixing": {"history_reader": "sum"},
    "blend": {"blend": False},
}


def scores(options: Options, data: PreparedData) -> dict[str, float]:
    training = Training(options, data)
    training.fit()
    evaluation = training.evaluate(training.valid_task)
    groups = [] if options.task_kind.predicts_labels else evaluation.breakdown().get("user_activity", [])
    return {"all": evaluation.metrics[training.metric]} | {group["group"]: group[training.metric] for group in groups}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--variants", default=",".join(VARIANTS))
    args, given = parse(parser)
    files = given.pop("config_files", None)
    base = resolve("CoupledCFPlus", None, files, {"valid_users": "all", "eval_step": 1000} | given)
    rows = []
    with own_process(base):
        data = load_data(base)
        for name in args.variants.split(","):
            seeds = range(base.seed, base.seed + args.seeds)
            runs = pd.DataFrame(scores(base.replace(**VARIANTS[name], seed=seed), data) for seed in seeds)
            cells = {group: f"{values.mean():.4f} ± {values.std():.4f}" for group, values in runs.items()}
            rows.append({"without": name} | cells)
    print(f"{base.dataset}: {data.task.description}; validation {base.valid_metric}")
    show(rows)


if __name__ == "__main__":
    main()
