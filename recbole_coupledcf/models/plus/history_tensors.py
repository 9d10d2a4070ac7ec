"""The inputs that CoupledCFPlus derives from some users' histories, as tensors on its device."""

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
    """Some users' histories, in each of the forms that a term of the score reads.

    Each tensor is made when it is first needed. None depends on a learned weight, so they last through training.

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
        """Each user's number of events, as floats ``[users]``."""
        return upload(self.history.lengths.astype(np.float32), self.device)

    @cached_property
    def interactions(self) -> Bags:
        """Each user's items, with a weight of 1 for each event."""
        history = self.history
        ones = np.ones(len(history.items), np.float32)
        return Bags.of(history.items, history.offsets, ones, self.device)

    @cached_property
    def latest(self) -> tuple[Tensor, Tensor]:
        """The latest items ``[users, length]``, newest first, and the mixer's marks ``[users, length, 2]`` for them."""
        history = self.history
        length = self.length
        if self.rating_edges is not None:  # the mixer takes any length, but the sum takes only its own
            length = min(length, int(history.lengths.max(initial=1)))

        recent = history.keep(history.ages <= length)  # with one more, for the gap before the oldest
        items = upload(recent.latest(length), self.device)
        if self.rating_edges is None:
            return items, items  # without a mixer, nothing reads the marks
        marks = recent.latest(length, marks_of(recent, self.rating_edges))
        return items, upload(marks, self.device)

    @cached_property
    def _views(self) -> Views:
        return views_of(self.history, self.usual_gap)

    @cached_property
    def _weighted_events(self) -> tuple[Bags, Tensor, Tensor]:
        """The events and dislikes, each one's user ``[events]``, and its weight under each view ``[events, VIEWS]``."""
        events, weights = self._views
        bags = Bags.of(events.items, events.offsets, weights[0], self.device)
        return bags, upload(events.owners, self.device), upload(weights.T, self.device)

    def mixed_views(self, view_weights: Tensor) -> Bags:
        """Each user's events, weighted by the sum of the views under their row of ``view_weights [users, VIEWS]``."""
        bags, owners, event_weights = self._weighted_events
        values = (event_weights * view_weights.index_select(0, owners)).sum(1)
        return bags._replace(values=values)

    @cached_property
    def each_view(self) -> Bags:
        """``VIEWS * users`` bags: every user's events under the first view, then under the second, and so on."""
        events, weights = self._views
        user_count = len(events)
        view, event = weights.nonzero()
        bag = view * user_count + events.owners[event]
        offsets = np.searchsorted(bag, np.arange(VIEWS * user_count + 1))
        return Bags.of(events.items[event], offsets, weights[view, event], self.device)

    @cached_property
    def repeats(self) -> tuple[Tensor, ...]:
        """The users ``[pairs]``, items ``[pairs]`` and features ``[pairs, 10]`` that ``repeats_of`` finds."""
        return tuple(upload(part, self.device) for part in repeats_of(self.history, self.usual_gap))
