"""All that training needs to continue, as tensors and JSON."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from recbole_coupledcf.store import tensor_file
from recbole_coupledcf.training.training import Progress, Training


def save_checkpoint(training: Training, path: Path) -> None:
    assert training.epoch_runner
    tensors = tensor_file.prefixed("weights", training.built.weights(for_training=True)) | tensor_file.prefixed(
        "best", training.best_weights
    )
    for number, optimizer in enumerate(training.epoch_runner.optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= tensor_file.prefixed(f"optimizer.{number}.{index}", state)
    # Some baselines count their steps, to anneal a loss term.
    counters = {name: value for name, value in vars(training.model).items() if type(value) in (int, float)}
    tensor_file.save(
        path,
        "checkpoint",
        tensors,
        {"progress": asdict(training.progress), "counters": counters, "first_loss": training.epoch_runner.first_loss},
    )


def load_checkpoint(training: Training, path: Path) -> None:
    tensors, document = tensor_file.read(path, "checkpoint")
    with tensor_file.consistent(path):
        _restore(training, tensors, document)


def _restore(training: Training, tensors: dict[str, Tensor], document: dict[str, Any]) -> None:
    assert training.epoch_runner
    training.progress = Progress(**document["progress"])
    training.best_weights = tensor_file.section("best", tensors)
    if training.best_weights:
        training.built.load_weights(training.best_weights)  # to find out now whether they fit
    training.built.load_weights(tensor_file.section("weights", tensors))
    training.epoch_runner.first_loss = document.get("first_loss")
    counters = document["counters"].items()
    vars(training.model).update({name: value for name, value in counters if type(value) in (int, float)})
    for number, optimizer in enumerate(training.epoch_runner.optimizers):
        groups = optimizer.state_dict()["param_groups"]
        states = {index: tensor_file.section(f"optimizer.{number}.{index}", tensors) for index in groups[0]["params"]}
        optimizer.load_state_dict({"state": {k: state for k, state in states.items() if state}, "param_groups": groups})
