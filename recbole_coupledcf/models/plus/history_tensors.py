"""What CoupledCFPlus reads of some histories, as tensors on its device."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.models.plus.history_features import VIEWS, Views, repeats_of, views_of
from recbole_coupledcf.models.plus.mixer import marks_of
from recbole_coupledcf.nn.bags import Bags
from recbole_coupledcf.runtime.devices import upload


class HistoryTensors:
    """Each tensor is made when it is first needed. None depends on a learned weight, so they last through training.

    The network reads the latest ``length`` events. ``rating_edges`` are the mixer's, if it has one, and ``usual_gap``
    is that of the counts.
    """

    def __init__(
        self, history: Histories, length: int, rating_edges: np.ndarray | None, usual_gap: float, device: torch.device
    ) -> None:
        self.history = history
        self.length = length
        self.rating_edges = rating_edges
        self.usual_gap = usual_gap
        self.device = device

    @cached_property
    def lengths(self) -> Tensor:
        return upload(self.history.lengths.astype(np.float32), self.device)

    @cached_property
    def had(self) -> Bags:
        """Each user's items, with a weight of 1 for each event."""
        history = self.history
        return Bags.of(history.items, history.offsets, np.ones(len(history.items), np.float32), self.device)

    @cached_property
    def latest(self) -> tuple[Tensor, Tensor]:
        """The latest items ``[users, length]``, newest first, and the mixer's marks for them."""
        history = self.history
        length = self.length
        if self.rating_edges is not None:
            length = min(length, int(history.lengths.max(initial=1)))
        recent = history.keep(history.ages <= length)  # with one more, for the gap before the oldest
        items = upload(recent.latest(length), self.device)
        if self.rating_edges is None:
            return items, items
        return items, upload(recent.latest(length, marks_of(recent, self.rating_edges)), self.device)

    @cached_property
    def _views(self) -> Views:
        return views_of(self.history, self.usual_gap)

    @cached_property
    def _weighted_events(self) -> tuple[Bags, Tensor, Tensor]:
        """The events and dislikes, each one's user, and its weight under each view."""
        events, weights = self._views
        bags = Bags.of(events.items, events.offsets, weights[0], self.device)
        return bags, upload(events.owners, self.device), upload(weights.T, self.device)

    def mixed_views(self, shares: Tensor) -> Bags:
        """Each user's events, where the views count by that user's row of ``shares [users, VIEWS]``."""
        bags, owners, weights = self._weighted_events
        return bags._replace(values=(weights * shares.index_select(0, owners)).sum(1))

    @cached_property
    def each_view(self) -> Bags:
        """``VIEWS * users`` bags: every user's events under the first view, then under the second, and so on."""
        events, weights = self._views
        view, event = weights.nonzero()
        offsets = np.searchsorted(view * len(events) + events.owners[event], np.arange(VIEWS * len(events) + 1))
        return Bags.of(events.items[event], offsets, weights[view, event], self.device)

    @cached_property
    def repeats(self) -> tuple[Tensor, ...]:
        """The tensors of ``repeats_of``."""
        return tuple(upload(part, self.device) for part in repeats_of(self.history, self.usual_gap))
