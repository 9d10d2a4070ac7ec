"""How cost grows with the data: 1 and 10 times MovieLens-1M's rows, with repeated and all-distinct profiles.

python benchmarks/growth.py [--models=CoupledCF,CoupledCFPlus] [--scales=1,10] [any option of a run]

A row's cost is its share of a whole pass of the loader, plus that of 300 training steps. Ranking is timed on as many
users as make about ten million pairs. The smaller size is also run with one item that has 300 tags.
"""

import argparse
import statistics
import tempfile
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from harness import alone, parse, peak_gb, seconds, show
from synthetic import write_attributes, write_interactions

from recbole_coupledcf.experiment.run import load_dataset
from recbole_coupledcf.experiment.runtime import runtime
from recbole_coupledcf.experiment.training import Training
from recbole_coupledcf.options.resolve import resolve


def measure_model(training: Training) -> dict[str, float]:
    trainer, loader, task = training.trainer, training.loader, training.valid_task
    batches = list(islice(loader, 300))
    trainer._train_epoch(batches[:10], 0)
    # The median shrugs off a busy moment of the machine.
    step = statistics.median(seconds(partial(trainer._step, trainer.loss, batch)) for batch in batches)
    feed = seconds(lambda: sum(1 for _ in loader)) / len(loader)
    items = training.dataset.item_num
    task = replace(task, users=task.users[: 10_000_000 // items])
    ranking = seconds(lambda: trainer.score(training.dataset, task))
    return {"us a row": 1e6 * (step + feed) / len(batches[0]), "ns a pair": 1e9 * ranking / len(task.users) / items}


def measure(models: list[str], given: dict[str, Any]) -> list[dict[str, Any]]:
    everyone = [resolve(model, None, None, given) for model in models]
    with runtime(everyone[0], quiet=True):
        dataset = load_dataset(everyone[0])
        return [
            {"model": each["model"], **measure_model(Training(each, dataset)), "peak GB": peak_gb()}
            for each in everyone
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="CoupledCF,CoupledCFPlus")
    parser.add_argument("--scales", default="1,10")
    args, given = parse(parser)
    rows = []
    with tempfile.TemporaryDirectory() as parent:
        folder, given = Path(parent) / "grown", given | {"dataset": "grown", "data_path": parent}
        for scale in map(int, args.scales.split(",")):
            alone(write_interactions, folder, scale)
            for profiles in ("repeated", "300 tags", "distinct") if scale == 1 else ("repeated", "distinct"):
                write_attributes(folder, scale, profiles)
                rows += [
                    {"scale": scale, "profiles": profiles} | row
                    for row in alone(measure, args.models.split(","), given)
                ]
    show(sorted(rows, key=lambda row: row["model"]))


if __name__ == "__main__":
    main()
