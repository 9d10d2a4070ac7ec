"""What only serves to open saved models of formats 1 and 2. ``formerly`` in the registry has their missing options."""

from pathlib import Path
from typing import Any

from torch import nn

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.parse import read_yaml

TASK_OF_FORMAT_1 = {
    "timed": False,
    "cold": None,
    "repeats": False,
    "labeled": False,
    "valid_in_history": True,
    "known_items": 0,
}
"""Format 1 does not describe its task, and its events are in no order."""


def histories_of_format_1(network: nn.Module) -> Histories:
    """Each user's latest items, which CoupledCFPlus kept among its weights."""
    newest_first = network.get_buffer("latest").cpu().numpy()
    return Histories.of_lists([row[row > 0][::-1] for row in newest_first])


def baseline_of_format_1(path: Path, name: str) -> UserError:
    """The error for a model that cannot be built again from its file."""
    return UserError(f"{path} holds the baseline {name} without its options, as release 0.1 saved it.")


def options_beside(path: Path, document: dict[str, Any]) -> dict[str, Any]:
    """For an update, the run's options of a model that was saved without them."""
    config = path.with_name("config.yaml")
    if "task" not in document:
        raise UserError(f"{path} is from release 0.1, which did not save the order of events. Train it anew.")
    if not config.is_file():
        raise UserError(f"{path} is from release 0.2. To update it, keep its run's {config.name} beside it.")
    return read_yaml(config)
