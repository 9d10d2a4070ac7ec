"""Show what ranking in 16-bit integers does to DeepFM's test metrics, beside float32 with the same weights.

python benchmarks/rounding.py [--seeds=3] [any option of a run]
"""

import argparse

from harness import own_process, parse, show

from recbole_coupledcf.experiment.run import load_data
from recbole_coupledcf.options.resolve import resolve
from recbole_coupledcf.training.training import Training


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    args, given = parse(parser)
    options, rows = resolve("DeepFM", None, None, given), []
    with own_process(options):
        data = load_data(options)
        for seed in range(options.seed, options.seed + args.seeds):
            trained = Training(options.replace(seed=seed), data)
            trained.fit()
            plain = Training(options.replace(seed=seed, compiled_kernel=False), data)
            plain.built.load_weights(trained.best_weights)
            for name, training in (("integers", trained), ("float32", plain)):
                metrics = {key: f"{value:.6f}" for key, value in training.test().metrics.items()}
                rows.append({"seed": seed, "ranked in": name, **metrics})
    show(rows)


if __name__ == "__main__":
    main()
