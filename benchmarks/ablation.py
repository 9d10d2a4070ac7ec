"""Take each part out of CoupledCFPlus in turn, and print validation NDCG@10. The test set is never scored.

python benchmarks/ablation.py --dataset=ml-100k [--seeds=3] [--protocols=full,cold-items] [any option of a run]
"""

import argparse
import statistics
from typing import Any

from harness import own_process, parse

from recbole_coupledcf.experiment.run import load_data
from recbole_coupledcf.options.resolve import resolve
from recbole_coupledcf.training.training import Training

VARIANTS: dict[str, dict[str, Any]] = {
    "all": {},
    "coupling": {"attribute_size": 0},
    "item offsets": {"item_offsets": False},
    "history": {"history_length": 0},
    "id dropout": {"item_id_dropout": 0.0},
    "dropout": {"dropout_prob": 0.0},
    "weight averaging": {"average_weights": False},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--protocols", default="full,cold-items")
    parser.add_argument("--variants", default=",".join(VARIANTS))
    args, given = parse(parser)
    for protocol in args.protocols.split(","):
        base = resolve("CoupledCFPlus", None, None, given | {"protocol": protocol})
        with own_process(base):
            dataset = load_data(base)
            for name in args.variants.split(","):
                scores = []
                for seed in range(base.seed, base.seed + args.seeds):
                    training = Training(base.replace(**VARIANTS[name], seed=seed), dataset)
                    training.fit()
                    scores.append(training.progress.valid["ndcg@10"])
                spread = f" ± {statistics.stdev(scores):.4f}" if len(scores) > 1 else ""
                label = "everything" if name == "all" else f"without {name}"
                print(f"{protocol:11} {label:25} {statistics.mean(scores):.4f}{spread}", flush=True)


if __name__ == "__main__":
    main()
