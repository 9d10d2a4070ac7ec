"""Checkpoints: all that training needs to continue, as tensors and JSON."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from recbole_coupledcf.store import tensor_file
from recbole_coupledcf.training.training import Progress, Training


def save_checkpoint(training: Training, path: Path) -> None:
    """Write the current and best weights, the optimisers' states and the progress so far."""
    assert training.epoch_runner
    tensors = tensor_file.prefixed("weights", training.built.weights(for_training=True))
    tensors |= tensor_file.prefixed("best", training.best_weights)
    for number, optimizer in enumerate(training.epoch_runner.optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= tensor_file.prefixed(f"optimizer.{number}.{index}", state)

    document = {
        "progress": asdict(training.progress),
        "counters": _counters(vars(training.model)),
        "first_loss": training.epoch_runner.first_loss,
    }
    tensor_file.save(path, "checkpoint", tensors, document)


def load_checkpoint(training: Training, path: Path) -> None:
    """Put ``training`` back in the state that the file holds."""
    tensors, document = tensor_file.read(path, "checkpoint")
    with tensor_file.reporting_damage(path):
        _restore(training, tensors, document)


def _counters(attributes: dict[str, Any]) -> dict[str, Any]:
    """The plain numbers among a model's attributes. Some baselines count their steps, to anneal a loss term."""
    return {name: value for name, value in attributes.items() if type(value) in (int, float)}


def _restore(training: Training, tensors: dict[str, Tensor], document: dict[str, Any]) -> None:
    assert training.epoch_runner
    training.progress = Progress(**document["progress"])

    training.best_weights = tensor_file.section("best", tensors)
    if training.best_weights:
        training.built.load_weights(training.best_weights)  # to find out now whether they fit
    training.built.load_weights(tensor_file.section("weights", tensors))

    training.epoch_runner.first_loss = document.get("first_loss")
    vars(training.model).update(_counters(document["counters"]))

    for number, optimizer in enumerate(training.epoch_runner.optimizers):
        groups = optimizer.state_dict()["param_groups"]
        states = {}
        for index in groups[0]["params"]:
            if state := tensor_file.section(f"optimizer.{number}.{index}", tensors):
                states[index] = state
        optimizer.load_state_dict({"state": states, "param_groups": groups})
