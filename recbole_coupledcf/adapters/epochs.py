"""An epoch's batches in two stages, so that a CUDA graph can hold the work of gathering them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from recbole.data import Interaction
from torch import Tensor

Draw = dict[str, Tensor]
"""The few tensors, on the model's device, that decide what is in a batch."""


class Epoch(NamedTuple):
    """A draw for each of the ``steps``, and the function that gathers a draw's batch."""

    steps: int
    draws: Iterable[Draw]
    gather: Callable[[Draw], Interaction] = Interaction

    def batches(self) -> Iterator[Interaction]:
        return map(self.gather, self.draws)


def epoch_of(loader: Any, device: torch.device) -> Epoch:
    """The next epoch of one of our loaders, or of anything else that yields batches."""
    if hasattr(loader, "epoch"):
        return loader.epoch()
    steps = len(loader)
    draws = (batch.to(device).interaction for batch in loader)  # each draw is a whole batch
    return Epoch(steps, draws)
