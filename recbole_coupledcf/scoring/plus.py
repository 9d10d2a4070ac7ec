"""The scorer of CoupledCFPlus: the learned score, blended with what the counts say about the whole history."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.nn.bags import Bags, dense
from recbole_coupledcf.nn.blend import Blend, Examples, Weights
from recbole_coupledcf.nn.counts import POPULARITIES
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.layers import linear
from recbole_coupledcf.nn.likeness import Likeness, Placed
from recbole_coupledcf.nn.plus import PlusNetwork
from recbole_coupledcf.nn.signals import Signals
from recbole_coupledcf.scoring.contract import Factors, Items, Queries
from recbole_coupledcf.scoring.network import NetworkScorer, Pasts
from recbole_coupledcf.scoring.plus_single import SingleQuery

_EVENTS_AT_ONCE = {True: 1 << 11, False: 1 << 16}  # on a CPU, what its cache holds


@dataclass(frozen=True)
class Side:
    """What the scores of some items need. ``vectors`` are the learned ones, then the prior, then any popularity."""

    vectors: Tensor
    for_new_users: Tensor
    placed: Placed | None
    new: Tensor
    twins: Tensor

    @cached_property
    def factors(self) -> Tensor:
        return torch.cat([self.vectors, self.for_new_users], 1)


class PlusScorer(NetworkScorer):
    """A user with neither a known id nor a history that the model can read is scored by ``new_users`` alone."""

    network: PlusNetwork

    def __init__(
        self, network: PlusNetwork, users: Entities, items: Entities, histories: Pasts, tuned: bool = True
    ) -> None:
        super().__init__(network, users, items, histories, tuned)
        self.serves = frozenset(["new_users", *["new_items"] * network.knows_new_items])
        self.whole_rows = network.blend is not None
        self.reads_history = bool(network.history_length or network.blend)
        self.needs_user = not (network.mixer or network.blend)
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
        if (histories := self.histories()) is None:  # a file of format 1 has no events in order
            return Histories.of_lists([row[row > 0][::-1] for row in self.network.latest[queries.users].cpu().numpy()])
        return histories.take(queries.users.cpu().numpy())

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _side(self, items: Entities) -> Side:
        vectors, prior = self.network.item_vectors(items)
        placed = self.likeness.place(items) if self.counts else None
        popularity = [placed.borrowed(self.signals.popularity.T).T] if placed else []
        new = (items.ids == 0).nonzero()[:, 0]
        _, first, kinds = np.unique(items.profile[new].cpu().numpy(), True, True)
        vectors, twins = torch.cat([vectors, prior[:, None], *popularity], 1), new[self._tensor(first[kinds])]
        return Side(vectors, self.new_users.vectors_of(items), placed, new, twins)

    @cached_property
    def history_vectors(self) -> Tensor:
        return self.network.item_vectors(self.items)[0][:, : self.network.size].contiguous()

    def _user_vectors(self, users: Entities, history: Histories) -> Tensor:
        """With a last entry of 1, for the prior."""
        mixer, length = self.network.mixer, self.network.history_length
        length = min(length, int(history.lengths.max(initial=1))) if mixer else length
        recent = history.keep(history.ages <= length)  # with one more, for the gap before the oldest
        latest = self._tensor(recent.latest(length))
        marks = self._tensor(recent.latest(length, mixer.marks_of(recent))) if mixer else latest
        step, known = (
            _EVENTS_AT_ONCE[latest.is_cpu] // max(length, 1) + 1,
            self.history_vectors if mixer else self.items,
        )
        blocks = [slice(start, start + step) for start in range(0, len(users), step)]
        parts = [self.network.user_vectors(users.part(rows), known, latest[rows], marks[rows]) for rows in blocks]
        return F.pad(torch.cat(parts), (0, 1), value=1.0)

    def _strangers(self, queries: Queries, users: Entities, history: Histories) -> Tensor:
        unread = (history.lengths == 0) | self.needs_user
        return (users.ids == 0) & self._tensor(unread & (not queries.ids_left_out))

    @torch.no_grad()
    def scores(self, queries: Queries, items: Items | None = None) -> Tensor:
        side, users, history = self._prepared(items, self._side), self._users(queries), self._history(queries)
        blend = self.network.blend
        if len(history) == 1 and len(history.items) and self._single:
            scores = self._with_repeats(torch.from_numpy(self._single(users, history, side)[None]), history, side)
        else:
            if blend:
                scores = self._with_repeats(self._blended(blend, users, history, side), history, side)
            else:
                scores = linear(self._user_vectors(users, history), side.vectors, None)
            if len(strangers := self._strangers(queries, users, history).nonzero()[:, 0]):
                scores[strangers] = F.linear(self.new_users.user_vectors(users.take(strangers)), side.for_new_users)
        # Rounding depends on where an item stands, and new items with the same attributes must tie.
        return scores.index_copy_(1, side.new, scores.index_select(1, side.twins)) if side.new.numel() > 1 else scores

    @cached_property
    def _single(self) -> SingleQuery | None:
        """Not while the blend is being fitted, which is when the counts are not the network's own."""
        fits = self.tuned and self.device.type == "cpu" and self.network.mixer and self.network.blend
        return SingleQuery(self) if fits and self.counts is self.network.counts else None

    @cached_property
    def directions(self) -> Tensor:
        """``[3, size]``: marks the last of the main directions, which is popularity, the first ones, and the rest."""
        number = torch.arange(self.new_users.item_vectors.shape[1], device=self.device)
        last, first = number == len(number) - 1, number < len(number) // 3
        return torch.stack([last, first, ~(first | last)]).float()

    def _priors(self, users: Entities, history: Histories) -> Tensor:
        """``[users, 4, size]``: places along the main directions of the interactions.

        They are where the user's attributes put them, the average user, and where their history puts them along
        the first directions and along the rest.
        """
        had = Bags.of(history.items, history.offsets, np.ones(len(history.items), np.float32), self.device)
        place, marks = had.times(self.new_users.item_vectors)[:, None], self.directions
        return torch.cat(
            [self.new_users.user_vectors(users)[:, None], marks[:1].expand_as(place), place * marks[1:]], 1
        )

    def _weighted(self, weights: Weights, users: Entities, history: Histories) -> tuple[Tensor, Tensor]:
        """What multiplies an item's ``vectors``, and what multiplies its vector ``for_new_users``."""
        vectors = torch.cat([weights.learned * self._user_vectors(users, history), weights.popularity], 1)
        return vectors, (weights.priors[:, None] @ self._priors(users, history))[:, 0]

    def _counted(self, history: Histories) -> Tensor:
        return dense(history.matrix(self.signals.count), self.device)

    def _blended(self, blend: Blend, users: Entities, history: Histories, side: Side) -> Tensor:
        """Each term is linear in its weights, so the views are summed before the large products."""
        signals, placed = self.signals, side.placed
        assert placed
        weights, views = blend.weights(self._tensor(history.lengths).float()), signals.views(history)
        vectors, place = self._weighted(weights, users, history)
        linked = signals.linked(views.events, views.mixed(weights.links.cpu().numpy()))
        lent = linked.addcmul(weights.stand_ins, self._counted(history)) if placed.borrows else None
        chance = placed.borrowed(linked, lent).add_(linear(place, side.for_new_users, None))
        alike = None
        if self.items.profiles.width:
            alike = placed.alike((weights.tastes.T[..., None] * self.likeness.tastes(views)).sum(0))
        return blend.join(weights, linear(vectors, side.vectors, None), chance, alike)

    def _with_repeats(self, scores: Tensor, history: Histories, side: Side) -> Tensor:
        if (blend := self.network.blend) and side.placed and blend.repeat_out.any():
            signals, placed = self.signals, side.placed
            rows, items, features = signals.repeats(history)
            again = scores.new_zeros(len(scores), signals.count).index_put_((rows, items), blend.repeat(features))
            scores += again.index_select(1, placed.items.ids)
        return scores

    @torch.no_grad()
    def factors(self, queries: Queries, items: Items) -> Factors:
        side, users, history = self._prepared(items, self._side), self._users(queries), self._history(queries)
        left_out: tuple[str, ...] = ()
        if blend := self.network.blend:
            weights = blend.weights(self._tensor(history.lengths).float())
            vectors, place = self._weighted(weights, users, history)
            place = place * weights.curves[:, :1]
            left_out = ("the links between items", "the blend's logarithms")
            left_out += ("the likeness of attributes",) * bool(self.counts and self.counts.column_weights.any())
            left_out += ("the term for repeats",) * bool(blend.repeat_out.any())
        else:
            vectors = self._user_vectors(users, history)
            place = vectors.new_zeros(len(users), side.for_new_users.shape[1])
        strangers = self._strangers(queries, users, history)[:, None]
        parts = [vectors * ~strangers, torch.where(strangers, self.new_users.user_vectors(users), place)]
        return Factors(torch.cat(parts, 1), side.factors, left_out)

    @torch.no_grad()
    def item_vectors(self, items: Items) -> Tensor:
        return self._prepared(items, self._side).vectors[:, : self.network.size]

    @torch.no_grad()
    def terms(self, queries: Queries, columns: Tensor, targets: Tensor, rivals: Tensor) -> Examples:
        """The terms of the scores of each query's ``columns [n, k]`` of the model's items, for fitting the blend."""
        side, users, history = self._prepared(None, self._side), self._users(queries), self._history(queries)
        signals, placed, ids = self.signals, side.placed, self.items.ids[columns]
        views, chosen = signals.views(history), side.vectors[columns]
        used = [(views.events.keep(view != 0), view[view != 0]) for view in views.weights]
        links = [placed.borrowed(signals.linked(*view)) for view in used]
        links.append(placed.borrowed(torch.zeros_like(had := self._counted(history)), had))
        priors = self._priors(users, history) @ side.for_new_users[columns].mT
        alike = [placed.alike(taste).gather(1, columns) for taste in self.likeness.tastes(views)]
        learned = (chosen[..., :-POPULARITIES] @ self._user_vectors(users, history)[..., None])[..., 0]
        rows, items, features = signals.repeats(history)
        numbers = torch.arange(1, len(rows) + 1, device=self.device)
        pairs = ids.new_zeros(len(ids), signals.count).index_put_((rows, items), numbers).gather(1, ids).flatten()
        repeated = (pairs * (rivals | (targets > 0)).flatten()).nonzero()[:, 0]
        return Examples(
            self._tensor(history.lengths).float(), learned,
            torch.cat([torch.stack([each.gather(1, columns) for each in links], 1), priors], 1), torch.stack(alike, 1),
            chosen[..., -POPULARITIES:].mT.contiguous(), repeated, features[pairs[repeated] - 1], targets, rivals,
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
            learned = (vectors[own, :-1] * item_vectors).sum(1) + prior
            return torch.where(strangers[own], self.new_users(users.take(own), part), learned)

        return self._in_steps(score, owners)
