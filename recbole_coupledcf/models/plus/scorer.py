"""The scorer of CoupledCFPlus: the learned score, blended with what the counts say about the whole history."""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.models.plus.blend import Blend, BlendExamples, Weights
from recbole_coupledcf.models.plus.counts import POPULARITIES
from recbole_coupledcf.models.plus.history_features import VIEWS, HistoryFeatures
from recbole_coupledcf.models.plus.history_tensors import HistoryTensors
from recbole_coupledcf.models.plus.item_cache import ItemCache
from recbole_coupledcf.models.plus.likeness import Likeness
from recbole_coupledcf.models.plus.network import PlusNetwork
from recbole_coupledcf.models.plus.single_query import SingleQuery
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.layers import linear
from recbole_coupledcf.runtime.devices import upload
from recbole_coupledcf.scoring.contract import Factors, Items, Queries
from recbole_coupledcf.scoring.network import NetworkScorer, TrainingHistories

_EVENTS_AT_ONCE = {True: 1 << 11, False: 1 << 18}  # on a CPU, what its cache holds


class PlusScorer(NetworkScorer):
    """A user with neither a known id nor a history that the model can read is scored by ``new_users`` alone."""

    network: PlusNetwork

    def __init__(
        self, network: PlusNetwork, users: Entities, items: Entities, histories: TrainingHistories, tuned: bool = True
    ) -> None:
        super().__init__(network, users, items, histories, tuned)
        self.serves = frozenset(["new_users", *["new_items"] * network.knows_new_items])
        self.whole_rows = network.blend is not None
        self.reads_history = bool(network.history_length or network.blend)
        self.needs_user = not (network.mixer or network.blend)
        self.new_users = network.new_users
        self.counts = network.counts

    @cached_property
    def history_features(self) -> HistoryFeatures:
        assert self.counts
        return HistoryFeatures(self.counts)

    @cached_property
    def likeness(self) -> Likeness:
        assert self.counts
        return Likeness(self.items, self.counts.column_weights.cpu().numpy())

    def _history(self, queries: Queries) -> Histories:
        if queries.history is not None:
            return queries.history
        return self.histories().take(queries.users.cpu().numpy())

    @cached_property
    def _rating_edges(self) -> np.ndarray | None:
        return self.network.mixer.rating_edges.cpu().numpy() if self.network.mixer else None

    def _read(self, queries: Queries) -> HistoryTensors:
        length = self.network.history_length
        edges = self._rating_edges
        usual_gap = self.history_features.usual_gap if self.counts else 0.0

        def read() -> HistoryTensors:
            return HistoryTensors(self._history(queries), length, edges, usual_gap, self.device)

        if queries.history is None:
            return read()
        return queries.kept((HistoryTensors, length, edges is None or edges.tobytes(), usual_gap), read)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)

    def _item_cache(self, items: Entities) -> ItemCache:
        vectors, prior = self.network.item_vectors(items)
        candidates = self.likeness.place(items) if self.counts else None
        popularity = [candidates.impute_new_items(self.history_features.popularity.T).T] if candidates else []
        new = (items.ids == 0).nonzero()[:, 0]
        _, first, kinds = np.unique(items.profile[new].cpu().numpy(), True, True)
        vectors = torch.cat([vectors, prior[:, None], *popularity], 1)
        first_duplicate = new[self._tensor(first[kinds])]
        return ItemCache(vectors, self.new_users.vectors_of(items), candidates, new, first_duplicate)

    @cached_property
    def history_vectors(self) -> Tensor:
        return self.network.item_vectors(self.items)[0][:, : self.network.size].contiguous()

    def _user_vectors(self, users: Entities, read: HistoryTensors) -> Tensor:
        """With a last entry of 1, for the prior."""
        latest, marks = read.latest
        step = _EVENTS_AT_ONCE[latest.is_cpu] // max(latest.shape[1], 1) + 1
        known = self.history_vectors if self.network.mixer else self.items
        blocks = [slice(start, start + step) for start in range(0, len(users), step)]
        parts = [self.network.user_vectors(users.part(rows), known, latest[rows], marks[rows]) for rows in blocks]
        return F.pad(torch.cat(parts), (0, 1), value=1.0)

    def _unread(self, queries: Queries, read: HistoryTensors) -> np.ndarray:
        """Marks the users whose history says nothing, unless their id is known."""
        return ((read.history.lengths == 0) | self.needs_user) & (not queries.ids_left_out)

    def _cold_users(self, queries: Queries, users: Entities, read: HistoryTensors) -> Tensor:
        return (users.ids == 0) & self._tensor(self._unread(queries, read))

    @torch.no_grad()
    def scores(self, queries: Queries, items: Items | None = None) -> Tensor:
        cache = self._prepared(items, self._item_cache)
        users = self._users(queries)
        read = self._read(queries)
        blend = self.network.blend
        if len(read.history) == 1 and len(read.history.items) and self._single:
            scores = self._with_repeats(torch.from_numpy(self._single(users, read.history, cache)[None]), read, cache)
        else:
            if blend:
                scores = self._with_repeats(self._blended(blend, users, read, cache), read, cache)
            else:
                scores = linear(self._user_vectors(users, read), cache.vectors, None)
            if self._unread(queries, read).any():
                cold_users = self._cold_users(queries, users, read).nonzero()[:, 0]
                scores[cold_users] = F.linear(self.new_users.user_vectors(users.take(cold_users)), cache.for_new_users)
        # Rounding depends on where an item stands, and new items with the same attributes must tie.
        return (
            scores.index_copy_(1, cache.new, scores.index_select(1, cache.first_duplicate))
            if cache.new.numel() > 1
            else scores
        )

    @cached_property
    def _single(self) -> SingleQuery | None:
        """Not while the blend is being fitted, which is when the counts are not the network's own."""
        fits = self.tuned and self.device.type == "cpu" and self.network.mixer and self.network.blend
        if not fits or self.counts is not self.network.counts:
            return None
        return SingleQuery(self.network, self.history_features, self.likeness, self.history_vectors, self.directions)

    @cached_property
    def directions(self) -> Tensor:
        """``[3, size]``: marks the last of the main directions, which is popularity, the first ones, and the rest."""
        number = torch.arange(self.new_users.item_vectors.shape[1], device=self.device)
        last = number == len(number) - 1
        first = number < len(number) // 3
        return torch.stack([last, first, ~(first | last)]).float()

    def _priors(self, users: Entities, read: HistoryTensors) -> Tensor:
        """``[users, 4, size]``: places along the main directions of the interactions.

        They are where the user's attributes put them, the average user, and where their history puts them along
        the first directions and along the rest.
        """
        place = read.had.times(self.new_users.item_vectors)[:, None]
        marks = self.directions
        return torch.cat(
            [self.new_users.user_vectors(users)[:, None], marks[:1].expand_as(place), place * marks[1:]], 1
        )

    def _weighted(self, weights: Weights, users: Entities, read: HistoryTensors) -> tuple[Tensor, Tensor]:
        """What multiplies an item's ``vectors``, and what multiplies its vector ``for_new_users``."""
        vectors = torch.cat([weights.learned * self._user_vectors(users, read), weights.popularity], 1)
        return vectors, (weights.priors[:, None] @ self._priors(users, read))[:, 0]

    def _blended(self, blend: Blend, users: Entities, read: HistoryTensors, cache: ItemCache) -> Tensor:
        """Each term is linear in its weights, so the views are summed before the large products."""
        history_features = self.history_features
        candidates = cache.candidates
        assert candidates
        weights = blend.weights(read.lengths)
        vectors, place = self._weighted(weights, users, read)
        linked = history_features.linked(read.mixed_views(weights.links))
        neighbour_values = (
            linked.addcmul(weights.neighbours, read.had.dense(history_features.count)) if candidates.imputes else None
        )
        collaborative = candidates.impute_new_items(linked, neighbour_values).add_(
            linear(place, cache.for_new_users, None)
        )
        alike = None
        if self.items.profiles.width:
            alike = candidates.alike((weights.tastes.T[..., None] * self.likeness.tastes(read.each_view)).sum(0))
        return blend.join(weights, linear(vectors, cache.vectors, None), collaborative, alike)

    def _with_repeats(self, scores: Tensor, read: HistoryTensors, cache: ItemCache) -> Tensor:
        # Only a CPU skips a term whose weights are zero. Asking a GPU for them would make the host wait.
        if (blend := self.network.blend) and cache.candidates and (not scores.is_cpu or blend.repeat_out.any()):
            history_features = self.history_features
            candidates = cache.candidates
            rows, items, logs = read.repeats
            features = history_features.repeat_features(items, logs)
            again = scores.new_zeros(len(scores), history_features.count).index_put_(
                (rows, items), blend.repeat(features)
            )
            scores += again.index_select(1, candidates.items.ids)
        return scores

    @torch.no_grad()
    def factors(self, queries: Queries, items: Items) -> Factors:
        cache = self._prepared(items, self._item_cache)
        users = self._users(queries)
        read = self._read(queries)
        left_out: tuple[str, ...] = ()
        if blend := self.network.blend:
            weights = blend.weights(read.lengths)
            vectors, place = self._weighted(weights, users, read)
            place = place * weights.curves[:, :1]
            if blend.weights(torch.zeros(1, device=self.device)).curves.any():  # a blend that is not fitted has none
                left_out = ("the links between items", "the blend's logarithms")
                left_out += ("the likeness of attributes",) * bool(self.counts and self.counts.column_weights.any())
            left_out += ("the term for repeats",) * bool(blend.repeat_out.any())
        else:
            vectors = self._user_vectors(users, read)
            place = vectors.new_zeros(len(users), cache.for_new_users.shape[1])
        cold_users = self._cold_users(queries, users, read)[:, None]
        parts = [vectors * ~cold_users, torch.where(cold_users, self.new_users.user_vectors(users), place)]
        return Factors(torch.cat(parts, 1), cache.factors, left_out)

    @torch.no_grad()
    def item_vectors(self, items: Items) -> Tensor:
        return self._prepared(items, self._item_cache).vectors[:, : self.network.size]

    @torch.no_grad()
    def terms(self, queries: Queries, columns: Tensor, targets: Tensor, rivals: Tensor) -> BlendExamples:
        """The terms of the scores of each query's ``columns [n, k]`` of the model's items, for fitting the blend."""
        cache = self._prepared(None, self._item_cache)
        users = self._users(queries)
        read = self._read(queries)
        history_features = self.history_features
        candidates = cache.candidates
        ids = self.items.ids[columns]
        chosen = cache.vectors[columns]
        links = list(candidates.impute_new_items(history_features.linked(read.each_view)).unflatten(0, (VIEWS, -1)))
        links.append(candidates.impute_new_items(torch.zeros_like(had := read.had.dense(history_features.count)), had))
        priors = self._priors(users, read) @ cache.for_new_users[columns].mT
        alike = [candidates.alike(taste).gather(1, columns) for taste in self.likeness.tastes(read.each_view)]
        learned = (chosen[..., :-POPULARITIES] @ self._user_vectors(users, read)[..., None])[..., 0]
        rows, items, logs = read.repeats
        features = history_features.repeat_features(items, logs)
        numbers = torch.arange(1, len(rows) + 1, device=self.device)
        pairs = (
            ids.new_zeros(len(ids), history_features.count).index_put_((rows, items), numbers).gather(1, ids).flatten()
        )
        repeated = (pairs * (rivals | (targets > 0)).flatten()).nonzero()[:, 0]
        return BlendExamples(
            read.lengths, learned,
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
        users = self._users(queries)
        read = self._read(queries)
        chosen = self._items(items)
        vectors = self._user_vectors(users, read)
        cold_users = self._cold_users(queries, users, read)

        def score(rows: slice) -> Tensor:
            own = owners[rows]
            part = chosen.take(numbers[rows])
            item_vectors, prior = self.network.item_vectors(part)
            learned = (vectors[own, :-1] * item_vectors).sum(1) + prior
            return torch.where(cold_users[own], self.new_users(users.take(own), part), learned)

        return self._in_steps(score, owners)
