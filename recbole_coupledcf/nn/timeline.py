"""The training events as a model reads them in a step, on its own device."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from recbole_coupledcf.data.history import Histories


class Block(NamedTuple):
    """A run of whole users: where their ``events`` lie in the timeline, and the user of each, ``owners [events]``."""

    events: slice
    owners: Tensor


class Timeline(nn.Module):
    """All the training events, user after user. An event is known by its position here.

    If it ``hides``, a user's own items are never among the candidates that their targets are ranked against.
    """

    items: Tensor
    """The item of each event, ``[events]``."""
    starts: Tensor
    """Where each user's events begin, ``[users + 1]``."""
    keys: Tensor
    """Every event's ``user * item_count + item``, ``[events]``, sorted so that a pair can be searched for."""
    places: Tensor
    """The event of each of the ``keys``."""

    def __init__(self, histories: Histories, item_count: int, hides: bool) -> None:
        super().__init__()
        self.item_count = item_count
        self.hides = hides
        self._spans = [(first_user, len(part), events) for first_user, events, part in histories.blocks()]

        event_count = len(histories.items)
        self.register_buffer("starts", torch.tensor(histories.offsets, dtype=torch.long), persistent=False)
        self.register_buffer("items", torch.empty(event_count, dtype=torch.long), persistent=False)
        self.register_buffer("keys", torch.empty(event_count, dtype=torch.long), persistent=False)
        self.register_buffer("places", torch.empty(event_count, dtype=torch.int32), persistent=False)
        for block in self.blocks():
            self.arrange(block, torch.tensor(histories.items[block.events]), known=True)

    def blocks(self) -> Iterator[Block]:
        """All the events, in blocks that are small enough to sort in little memory."""
        for first_user, user_count, events in self._spans:
            lengths = self.starts[first_user : first_user + user_count + 1].diff()
            event_count = events.stop - events.start
            yield Block(events, first_user + torch.repeat_interleave(lengths, output_size=event_count))

    def arrange(self, block: Block, items: Tensor, known: Tensor | bool) -> None:
        """Put a block's ``items`` in this order. Those outside the mask ``known`` are neither found nor hidden."""
        keys = block.owners * self.item_count + items * known
        keys, order = keys.sort(stable=True)
        self.items[block.events] = items
        self.keys[block.events] = keys
        self.places[block.events] = block.events.start + order

    def owners(self, events: Tensor) -> Tensor:
        """The user of each of the ``events``."""
        return torch.searchsorted(self.starts, events.contiguous(), right=True) - 1

    def _search(self, keys: Tensor) -> Tensor:
        """Where each key first occurs in ``self.keys``. One that is absent gets the position of some other key."""
        return torch.searchsorted(self.keys, keys).clamp_(max=len(self.keys) - 1)

    def find(self, users: Tensor, items: Tensor) -> Tensor:
        """The first event in which each user had that item."""
        keys = users * self.item_count + items
        return self.places[self._search(keys)].long()

    def before(self, users: Tensor, ends: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """The events ``[n, length]`` before each of the ``ends [n]``, newest first, and a mask of that user's own."""
        earlier = ends[:, None] - torch.arange(1, length + 1, device=ends.device)
        is_own = earlier >= self.starts[users, None]
        return earlier.clamp(min=0), is_own

    def without_own_items(self, window: Tensor, drawn: Tensor, bias: Tensor, compiled: bool) -> Tensor:
        """The ``bias [candidates]`` of the ``drawn`` items for each window, with -inf where its user has the item.

        Each row of ``window [windows, length]`` has events of one user, and the result is ``[windows, candidates]``.
        Unless the timeline ``hides``, the result is ``bias`` itself.
        """
        if not self.hides:
            return bias
        users = self.owners(window[:, 0])
        if compiled:
            from recbole_coupledcf.nn.kernel.softmax import hide_own_items

            bias = bias.repeat(len(users), 1)
            scratch = np.zeros(self.item_count, np.int32)
            hide_own_items(self.keys.numpy(), self.starts.numpy(), users.numpy(), drawn.numpy(), scratch, bias.numpy())
            return bias
        keys = users[:, None] * self.item_count + drawn
        is_own = self.keys[self._search(keys)] == keys
        return torch.where(is_own, -torch.inf, bias)
