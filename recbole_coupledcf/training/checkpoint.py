"""All that training needs to continue, as tensors and JSON."""

from dataclasses import asdict
from pathlib import Path

from recbole_coupledcf.io import store
from recbole_coupledcf.training.training import Progress, Training


def save_checkpoint(training: Training, path: Path) -> None:
    assert training.trainer
    tensors = store.prefixed("weights", training.built.weights()) | store.prefixed("best", training.best_weights)
    for number, optimizer in enumerate(training.trainer.optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= store.prefixed(f"optimizer.{number}.{index}", state)
    # Some baselines count their steps, to anneal a loss term.
    counters = {name: value for name, value in vars(training.model).items() if type(value) in (int, float)}
    store.save(path, "checkpoint", tensors, {"progress": asdict(training.progress), "counters": counters})


def load_checkpoint(training: Training, path: Path) -> None:
    assert training.trainer
    tensors, document = store.read(path, "checkpoint")
    training.progress, training.best_weights = Progress(**document["progress"]), store.section("best", tensors)
    training.built.load_weights(store.section("weights", tensors))
    vars(training.model).update(document["counters"])
    for number, optimizer in enumerate(training.trainer.optimizers):
        groups = optimizer.state_dict()["param_groups"]
        states = {index: store.section(f"optimizer.{number}.{index}", tensors) for index in groups[0]["params"]}
        optimizer.load_state_dict({"state": {k: state for k, state in states.items() if state}, "param_groups": groups})
