"""How cost grows with the data: 1 and 10 times MovieLens-1M's rows, with repeated and all-distinct profiles.

python benchmarks/growth.py [--models=CoupledCF,CoupledCFPlus] [--rounds=3] [any option of a run]

A row's cost is its share of a whole pass of the loader, plus that of a training step. Ranking is timed on about three
million pairs, or on a tenth of that where no profile repeats. The smaller size is also run with one item that has 300
tags. The cases take turns in one process, so that a busy moment touches all alike. The best turn counts.
"""

import argparse
import tempfile
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from harness import alone, own_process, parse, peak_gb, seconds, show
from synthetic import write_attributes, write_interactions

from recbole_coupledcf.adapters.windows import WindowLoader
from recbole_coupledcf.data.task import VALID
from recbole_coupledcf.evaluation.ranking import RankingTask
from recbole_coupledcf.experiment.run import load_data
from recbole_coupledcf.options.resolve import resolve
from recbole_coupledcf.training.training import Training

CASES = {1: ("repeated", "300 tags", "distinct"), 10: ("repeated", "distinct")}
STEPS = 20


class Case:
    def __init__(self, training: Training, pairs: int) -> None:
        self.training = training
        loader = training.loader
        self.batches = list(islice(loader, STEPS))
        self.rows = loader.targets / len(loader) if isinstance(loader, WindowLoader) else len(self.batches[0])
        self.feed = seconds(lambda: [None for _ in loader]) / len(loader)
        self.task = replace(
            ranking := RankingTask.of(training.data.task, VALID, training.options),
            users=ranking.users[: pairs // training.data.task.shape[1]],
        )
        self.steps: list[float] = []
        self.rankings: list[float] = []

    def take_turn(self) -> None:
        epoch_runner = self.training.epoch_runner
        assert epoch_runner
        epoch_runner.model.train()
        self.steps.append(
            seconds(lambda: [epoch_runner.step(epoch_runner.loss, batch) for batch in self.batches]) / STEPS
        )
        self.rankings.append(seconds(lambda: self.training.evaluate(self.task)))

    def costs(self) -> dict[str, float]:
        return {
            "us a row": 1e6 * (min(self.steps) + self.feed) / self.rows,
            "ns a pair": 1e9 * min(self.rankings) / len(self.task.users) / self.training.data.task.shape[1],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="CoupledCF,CoupledCFPlus")
    parser.add_argument("--rounds", type=int, default=3)
    args, given = parse(parser)
    cases: dict[tuple[str, int, str], Case] = {}
    with tempfile.TemporaryDirectory() as parent:
        folder = Path(parent) / "grown"
        folder.mkdir()
        everyone = [resolve(model, "grown", None, given | {"data_path": parent}) for model in args.models.split(",")]
        with own_process(everyone[0]):
            for scale, kinds in CASES.items():
                alone(write_interactions, folder, scale)
                for profiles in kinds:
                    write_attributes(folder, scale, profiles)
                    dataset = load_data(everyone[0])
                    for options in everyone:
                        slow = profiles == "distinct" and options.spec.loss == "pointwise"
                        cases[options.model, scale, profiles] = Case(
                            Training(options, dataset), 300_000 if slow else 3_000_000
                        )
            for case in list(cases.values()) * args.rounds:
                case.take_turn()  # refills the caches that the case before emptied
                case.take_turn()
    rows: list[dict[str, Any]] = [
        dict(zip(("model", "scale", "profiles"), key, strict=True)) | cases[key].costs() for key in sorted(cases)
    ]
    show(rows)
    print(f"Peak memory, with every case loaded at once: {peak_gb():.1f} GB")


if __name__ == "__main__":
    main()
