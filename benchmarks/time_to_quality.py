"""Time from starting a process to a good validation score, with default settings.

python benchmarks/time_to_quality.py [--stock=CoupledCF] [--ours=CoupledCF] [--patience=2] [any option of a run]

The stock side trains on RecBole's loader and trainer until full-ranking NDCG@10 has not risen for --patience epochs.
With the same model on both sides, the goal is its best score less 1%. Otherwise it is each side's own best.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

from harness import alone, own_process, parse, show

from recbole_coupledcf.options.resolve import resolve
from recbole_coupledcf.options.schema import Options

Curve = list[tuple[float, float]]


def _follow(epoch: Callable[[int], float], started: float, patience: int, epochs: int, goal: float) -> Curve:
    curve: Curve = []
    while len(curve) < epochs:
        score = epoch(len(curve))
        curve.append((time.time() - started, score))
        scores = [score for _, score in curve]
        if score >= goal or len(scores) - 1 - scores.index(max(scores)) >= patience:
            break
    return curve


def stock(options: Options, started: float, patience: int) -> Curve:
    import torch

    from recbole_coupledcf.experiment.run import load_data
    from recbole_coupledcf.experiment.stock import on_stock_recbole

    torch.set_num_threads(options.threads or 1)
    with on_stock_recbole(options, load_data(options)) as theirs:

        def epoch(number: int) -> float:
            theirs.trainer._train_epoch(theirs.train, number)
            return theirs.trainer.evaluate(theirs.valid, load_best_model=False)["ndcg@10"]

        return _follow(epoch, started, patience, options.epochs, 2)


def ours(options: Options, started: float, goal: float) -> Curve:
    from recbole_coupledcf.experiment.run import load_data
    from recbole_coupledcf.training.training import Training

    with own_process(options):
        training = Training(options, load_data(options))

        def epoch(number: int) -> float:
            training._epoch()
            return training.progress.curve[-1]["valid"]

        return _follow(epoch, started, options.stopping_step + 1, options.epochs, goal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock", default="CoupledCF")
    parser.add_argument("--ours", default="CoupledCF")
    parser.add_argument("--patience", type=int, default=2)
    args, given = parse(parser)
    same = args.stock == args.ours
    slow = alone(stock, resolve(args.stock, None, None, given), time.time(), args.patience)
    goal = 0.99 * max(score for _, score in slow)
    fast = alone(ours, resolve(args.ours, None, None, given), time.time(), goal if same else 2)
    rows: list[dict[str, Any]] = []
    for name, curve in ((f"stock {args.stock}", slow), (args.ours, fast)):
        best = max(score for _, score in curve)
        reached = [(epoch, at) for epoch, (at, score) in enumerate(curve, 1) if score >= (goal if same else best)]
        epoch, at = reached[0] if reached else ("never", float("nan"))
        scores = " ".join(f"{score:.4f}" for _, score in curve)
        rows.append({"side": name, "epoch": epoch, "seconds": at, "validation NDCG@10": scores})
    show(rows)
    print(f"{rows[0]['seconds'] / rows[1]['seconds']:.1f} times sooner")


if __name__ == "__main__":
    main()
