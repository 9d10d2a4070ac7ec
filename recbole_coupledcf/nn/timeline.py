"""The training events as a model reads them in a step, on its own device."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from recbole_coupledcf.data.history import Histories


class Block(NamedTuple):
    """A run of whole users: where their ``events`` lie, and whose each one is."""

    events: slice
    owners: Tensor


class Timeline(nn.Module):
    """``items`` has an entry for each event, user after user. ``starts`` is where each user's begin.

    If it ``hides``, a user's own items are never among the candidates that their targets are ranked against.
    """

    items: Tensor
    starts: Tensor
    keys: Tensor
    places: Tensor

    def __init__(self, histories: Histories, item_count: int, hides: bool) -> None:
        super().__init__()
        self.item_count = item_count
        self.hides = hides
        self._spans = [(first, len(part), events) for first, events, part in histories.blocks()]
        self.register_buffer("starts", torch.tensor(histories.offsets, dtype=torch.long), persistent=False)
        for name, kind in {"items": torch.long, "keys": torch.long, "places": torch.int32}.items():
            self.register_buffer(name, torch.empty(len(histories.items), dtype=kind), persistent=False)
        for block in self.blocks():
            self.arrange(block, torch.tensor(histories.items[block.events]), known=True)

    def blocks(self) -> Iterator[Block]:
        """All the events, in blocks that are small enough to sort in little memory."""
        for first, users, events in self._spans:
            lengths = self.starts[first : first + users + 1].diff()
            yield Block(events, first + torch.repeat_interleave(lengths, output_size=events.stop - events.start))

    def arrange(self, block: Block, items: Tensor, known: Tensor | bool) -> None:
        """Put a block's ``items`` in this order. Those that are not ``known`` are neither found nor hidden."""
        keys, places = (block.owners * self.item_count + items * known).sort(stable=True)
        self.items[block.events] = items
        self.keys[block.events] = keys
        self.places[block.events] = block.events.start + places

    def owners(self, events: Tensor) -> Tensor:
        return torch.searchsorted(self.starts, events.contiguous(), right=True) - 1

    def _search(self, keys: Tensor) -> Tensor:
        return torch.searchsorted(self.keys, keys).clamp_(max=len(self.keys) - 1)

    def find(self, users: Tensor, items: Tensor) -> Tensor:
        """The first event in which each user had that item."""
        return self.places[self._search(users * self.item_count + items)].long()

    def before(self, users: Tensor, ends: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """``[n, length]``: the events before each of the ``ends``, newest first, and which of them are that user's."""
        earlier = ends[:, None] - torch.arange(1, length + 1, device=ends.device)
        return earlier.clamp(min=0), earlier >= self.starts[users, None]

    def without_own_items(self, window: Tensor, drawn: Tensor, bias: Tensor, compiled: bool) -> Tensor:
        """The candidates' ``bias``, for each window with -inf where its user has the item."""
        if not self.hides:
            return bias
        users = self.owners(window[:, 0])
        if compiled:
            from recbole_coupledcf.nn.kernel.softmax import hide_own_items

            bias = bias.repeat(len(users), 1)
            known = self.keys.numpy(), self.starts.numpy(), users.numpy(), drawn.numpy()
            hide_own_items(*known, np.zeros(self.item_count, np.int32), bias.numpy())
            return bias
        keys = users[:, None] * self.item_count + drawn
        return torch.where(self.keys[self._search(keys)] == keys, -torch.inf, bias)
