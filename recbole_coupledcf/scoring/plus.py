"""The scorer of CoupledCFPlus: the learned score, blended with what the counts say about the whole history."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.nn.blend import Blend, Examples
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.item_weights import times
from recbole_coupledcf.nn.likeness import Likeness, Placed
from recbole_coupledcf.nn.plus import PlusNetwork
from recbole_coupledcf.nn.signals import Signals, weighted_sum
from recbole_coupledcf.scoring.contract import Items, Queries
from recbole_coupledcf.scoring.network import NetworkScorer

_EVENTS_AT_ONCE = 1 << 16


class _Side(NamedTuple):
    """What the scores of some items need. Double precision gives equal items equal scores, wherever they stand."""

    vectors: Tensor
    prior: Tensor
    for_new_users: Tensor
    placed: Placed | None
    popularity: Tensor | None


class PlusScorer(NetworkScorer):
    """A user with neither a known id nor a history that the model can read is scored by ``new_users`` alone."""

    network: PlusNetwork
    reads_history = True

    def __init__(
        self, network: PlusNetwork, users: Entities, items: Entities, histories: Histories | None, tuned: bool = True
    ) -> None:
        super().__init__(network, users, items, histories, tuned)
        self.serves = frozenset(["new_users", *["new_items"] * network.knows_new_items])
        self.whole_rows = network.blend is not None
        self.new_users, self.counts = network.new_users, network.counts

    @cached_property
    def signals(self) -> Signals:
        assert self.counts
        return Signals(self.counts)

    @cached_property
    def likeness(self) -> Likeness:
        assert self.counts
        return Likeness(self.items, self.counts.column_weights.cpu().numpy())

    def _history(self, queries: Queries) -> Histories:
        if queries.history is not None:
            return queries.history
        if self.histories is None:  # a file of format 1 has no events in order
            return Histories.of_lists([row[row > 0][::-1] for row in self.network.latest[queries.users].cpu().numpy()])
        return self.histories.take(queries.users.cpu().numpy())

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _side(self, items: Entities) -> _Side:
        vectors, prior = self.network.item_vectors(items)
        placed = self.likeness.place(items) if self.counts else None
        popularity = placed.borrowed(self.signals.popularity.T) if placed else None
        return _Side(vectors.double(), prior.double(), self.new_users.vectors_of(items).double(), placed, popularity)

    def _user_vectors(self, users: Entities, history: Histories) -> Tensor:
        mixer, length = self.network.mixer, self.network.history_length
        length = min(length, int(history.lengths.max(initial=1))) if mixer else length
        latest = self._tensor(history.latest(length))
        marks = self._tensor(history.latest(length, mixer.marks_of(history))) if mixer else latest
        rows = torch.arange(len(users), device=self.device).split(_EVENTS_AT_ONCE // max(length, 1) + 1)
        return torch.cat([self.network.user_vectors(users.take(r), self.items, latest[r], marks[r]) for r in rows])

    def _learned(self, users: Entities, history: Histories, side: _Side) -> Tensor:
        return F.linear(self._user_vectors(users, history).double(), side.vectors, side.prior).float()

    def _strangers(self, queries: Queries, users: Entities, history: Histories) -> Tensor:
        read = self._tensor(history.lengths > 0) & bool(self.network.mixer or self.network.blend)
        return (users.ids == 0) & ~read & (not queries.ids_left_out)

    @torch.no_grad()
    def scores(self, queries: Queries, items: Items | None = None) -> Tensor:
        side, users, history = self._prepared(items, self._side), self._users(queries), self._history(queries)
        scores = self._learned(users, history, side)
        if self.network.blend:
            scores = self._blended(self.network.blend, scores, users, history, side)
        strangers = self._strangers(queries, users, history).nonzero()[:, 0]
        chances = self.new_users.user_vectors(users.take(strangers)).double() @ side.for_new_users.T
        return scores.index_copy_(0, strangers, chances.float())

    def _priors(self, users: Entities, had: csr_matrix) -> Tensor:
        """``[users, 4, size]``: places along the main directions of the interactions, whose last is popularity.

        They are where the user's attributes put them, the average user, and where what they ``had`` puts them along
        the first directions and along the rest.
        """
        described, place = self.new_users.user_vectors(users), times(had, self.new_users.item_vectors)
        number = torch.arange(place.shape[1], device=self.device)
        last, first = number == len(number) - 1, number < len(number) // 3
        return torch.stack([described, last.expand_as(place).float(), place * first, place * ~(first | last)], 1)

    def _blended(self, blend: Blend, learned: Tensor, users: Entities, history: Histories, side: _Side) -> Tensor:
        """Each term is linear in its weights, so the views are summed before the large products."""
        signals, placed = self.signals, side.placed
        assert placed and side.popularity is not None
        weights, views = blend.weights(self._tensor(history.lengths).float()), signals.views(history)
        chance = placed.borrowed(signals.linked(weighted_sum(views, weights.links.cpu().numpy())))
        place = (weights.priors[:, None] @ self._priors(users, views[0]))[:, 0]
        chance += (place.double() @ side.for_new_users.T).float()
        if placed.stand_ins.nnz:
            chance.index_add_(1, placed.new, weights.stand_ins * placed.stand_ins_had(views[0]))
        alike = None
        if self.items.profiles.width:
            tastes = [self.likeness.taste(view) for view in views]
            alike = placed.alike(weighted_sum(tastes, weights.tastes.cpu().numpy()))
        scores = blend.join(weights, learned, chance, alike, weights.popularity @ side.popularity)
        if blend.repeat_out.any():
            rows, items, features = signals.repeats(history)
            again = scores.new_zeros(len(scores), signals.count).index_put_((rows, items), blend.repeat(features))
            scores += again.index_select(1, placed.items.ids)
        return scores

    @torch.no_grad()
    def terms(self, queries: Queries, columns: Tensor, targets: Tensor, rivals: Tensor) -> Examples:
        """The terms of the scores of each query's ``columns [n, k]`` of the model's items, for fitting the blend."""
        side, users, history = self._prepared(None, self._side), self._users(queries), self._history(queries)
        signals, placed, ids = self.signals, side.placed, self.items.ids[columns]
        views, zero = signals.views(history), torch.zeros_like(targets)
        links = [placed.borrowed(signals.linked(view)).gather(1, columns) if view.nnz else zero for view in views]
        had = zero.new_zeros(len(zero), signals.count).index_copy_(1, placed.new, placed.stand_ins_had(views[0]))
        links.append(had.gather(1, columns))
        priors = side.for_new_users[columns].float() @ self._priors(users, views[0]).mT
        tastes = [self.likeness.taste(view) for view in views]
        alike = [placed.alike(taste).gather(1, columns) if taste.nnz else zero for taste in tastes]
        rows, items, features = signals.repeats(history)
        numbers = torch.arange(1, len(rows) + 1, device=self.device)
        pairs = ids.new_zeros(len(ids), signals.count).index_put_((rows, items), numbers).gather(1, ids).flatten()
        repeated = (pairs * (rivals | (targets > 0)).flatten()).nonzero()[:, 0]
        return Examples(
            self._tensor(history.lengths).float(), self._learned(users, history, side).gather(1, columns),
            torch.cat([torch.stack(links, 2), priors], 2), torch.stack(alike, 2), side.popularity.T[columns],
            repeated, features[pairs[repeated] - 1], targets, rivals,
        )  # fmt: skip

    @torch.no_grad()
    def pair_scores(self, queries: Queries, owners: Tensor, items: Items) -> Tensor:
        if self.whole_rows and items.attributes is None:
            return self.scores(queries)[owners, items.rows]
        numbers = torch.arange(len(owners), device=self.device)
        if self.whole_rows:
            return self.scores(queries, items)[owners, numbers]
        users, history, chosen = self._users(queries), self._history(queries), self._items(items)
        vectors, strangers = self._user_vectors(users, history), self._strangers(queries, users, history)

        def score(rows: slice) -> Tensor:
            own, part = owners[rows], chosen.take(numbers[rows])
            item_vectors, prior = self.network.item_vectors(part)
            learned = (vectors[own] * item_vectors).sum(1) + prior
            return torch.where(strangers[own], self.new_users(users.take(own), part), learned)

        return self._in_steps(score, owners)
