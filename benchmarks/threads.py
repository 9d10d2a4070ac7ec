"""Time whole epochs with one thread and with more.

python benchmarks/threads.py [--models=CoupledCF,CoupledCFPlus] [--more=2] [--turns=5] [any option of a run]

The two take turns in one process, so that a busy moment touches both alike. The figures are medians over the turns.
The epoch is the second of a run, in which CoupledCFPlus does not fit its blend.
"""

import argparse
from statistics import median
from typing import Any

from harness import alone, own_process, parse, seconds, show

from recbole_coupledcf.experiment.run import load_data
from recbole_coupledcf.options.resolve import resolve
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.training.training import Training


def compare(options: Options, more: int, turns: int) -> dict[str, Any]:
    with own_process(options):
        training = Training(options, load_data(options))

    def epoch(threads: int) -> float:
        epoch_runner = training.epoch_runner
        assert epoch_runner
        with own_process(options.replace(threads=threads)):
            return seconds(lambda: epoch_runner.train_epoch(training.loader, 2))

    one, many = zip(*[(epoch(1), epoch(more)) for _ in range(1 + turns)][1:], strict=True)  # the first loads kernels
    ratios = sorted(a / b for a, b in zip(one, many, strict=True))
    row = {"model": options.model, "1 thread s": median(one), f"{more} threads s": median(many)}
    return row | {"ratio": median(ratios), "least": ratios[0], "most": ratios[-1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="CoupledCF,CoupledCFPlus")
    parser.add_argument("--more", type=int, default=2)
    parser.add_argument("--turns", type=int, default=5)
    args, given = parse(parser)
    show([alone(compare, resolve(name, None, None, given), args.more, args.turns) for name in args.models.split(",")])


if __name__ == "__main__":
    main()
