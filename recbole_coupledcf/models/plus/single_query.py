"""CoupledCFPlus's score for a single query on a CPU. It is tested against the batch form in ``scorer.py``.

One request is a few hundred small operations, and NumPy starts each several times faster than torch does.

For an item ``j``, it computes all of the score but the repeat term::

    score[j]         = a * learned[j] + w . popularity[j] + f(collaborative[j]) + g(likeness[j])
    learned[j]       = (h + c) . (q[j] + B b[j]) + u' W v[j] + bias[j] + prior[j]
    collaborative[j] = sum_t (l . views[t]) * links[item[t], j] + (r . Z) . e[j]
    likeness[j]      = sum_k s[k] * unit(sum_t views[t, k] * x[item[t]]) . x[j]
    f(y)             = f1 * y + f2 * sign(y) * log(1 + COLLABORATIVE_SCALE * |y|)
    g(y)             = g1 * y + g2 * sign(y) * log(1 + LIKENESS_SCALE * |y|)

``t`` runs over the user's events and dislikes, and ``views[t, k]`` is the weight of each under view ``k``. The rows of
``Z`` are the four estimates of the user's SVD vector, ``e`` is an item's SVD vector, and ``x`` holds its attributes,
scaled to length 1. ``PlusNetwork`` describes the learned score. The blend's ``Weights`` are ``a`` (learned), ``w``
(popularity), ``l`` (links), ``r`` (low_rank), ``s`` (tastes) and ``f1, f2, g1, g2`` (curves).

A new item's sum of links is the mean of its neighbours' sums, plus a multiple of the share of them that the user has
had.
"""

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.models.plus.blend import COLLABORATIVE_SCALE, LIKENESS_SCALE, TERMS
from recbole_coupledcf.models.plus.history_features import HistoryFeatures, views_of
from recbole_coupledcf.models.plus.item_cache import ItemCache
from recbole_coupledcf.models.plus.likeness import Likeness
from recbole_coupledcf.models.plus.mixer import marks_of
from recbole_coupledcf.models.plus.network import PlusNetwork
from recbole_coupledcf.nn.entities import Entities

_LONG_ROW = 100  # from here on, rows are copied faster whole than entry by entry
_LAYER_NORM_EPS = 1e-5  # torch's default


def _row_entries(matrix: csr_matrix, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns and values of the ``rows``' entries, and how many each row has."""
    ends = matrix.indptr[rows + 1].astype(np.int64)
    lengths = ends - matrix.indptr[rows]
    if lengths.sum() > _LONG_ROW * len(rows):
        spans = [slice(end - length, end) for end, length in zip(ends.tolist(), lengths.tolist(), strict=True)]
        columns = np.concatenate([matrix.indices[span] for span in spans])
        values = np.concatenate([matrix.data[span] for span in spans])
        return columns, values, lengths
    positions = (ends - lengths.cumsum()).repeat(lengths)
    positions += np.arange(len(positions))
    return matrix.indices.take(positions), matrix.data.take(positions), lengths


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _add_curve(scores: np.ndarray, x: np.ndarray, linear_weight: float, log_weight: float, scale: float) -> None:
    """Add ``linear_weight * x + log_weight * sign(x) * log(1 + scale * |x|)`` to ``scores``, and overwrite ``x``."""
    logs = np.abs(x)
    logs *= scale
    np.log1p(logs, logs)
    np.copysign(logs, x, logs)
    logs *= log_weight
    x *= linear_weight
    scores += logs
    scores += x


class SingleQuery:
    """The NumPy form of the score, for a network with a mixer and a blend. The arrays share the network's memory."""

    def __init__(
        self,
        network: PlusNetwork,
        history_features: HistoryFeatures,
        likeness: Likeness,
        item_embeddings: Tensor,
        component_masks: Tensor,
    ) -> None:
        assert network.mixer and network.blend
        self.network = network
        self.history_features = history_features
        self.likeness = likeness
        self.item_embeddings = item_embeddings.numpy()
        self.component_masks = component_masks.numpy()
        self.arrays = {name.removeprefix("mixer."): tensor.numpy() for name, tensor in network.state_dict().items()}

        links = history_features.links
        self.links = links if isinstance(links, csr_matrix) else links.numpy()
        self.averaging = np.full(network.size, 1 / network.size, np.float32)  # x @ averaging is the mean of x
        self.term_slices = [slice(start, end) for start, end in pairwise([0, *np.cumsum(TERMS).tolist()])]

    def __call__(self, user: Entities, history: Histories, cache: ItemCache) -> np.ndarray:
        """The scores ``[items]``, without the repeat term."""
        candidates = cache.candidates
        assert candidates
        events, views = views_of(history, self.history_features.usual_gap)
        learned, links, neighbours, low_rank, tastes, popularity, curves = self._blend_weights(len(history.items))
        columns, values = self._attributes(user)

        user_vector = self._user_vector(history, columns, values)
        scores = cache.vectors.numpy() @ np.concatenate([learned * user_vector, popularity])

        collaborative = cache.svd_vectors.numpy() @ self._svd_vector(history, columns, values, low_rank)
        link_scores = self._link_scores(events.items, links @ views)
        collaborative += link_scores.take(candidates.items.ids.numpy())
        if candidates.imputes:
            np.add.at(link_scores, history.items, neighbours[0])
            imputed = candidates.neighbour_matrix @ link_scores
            collaborative[candidates.new.numpy()] += imputed[candidates.neighbour_rows.numpy()]
        _add_curve(scores, collaborative, curves[0], curves[1], COLLABORATIVE_SCALE)

        if candidates.items.profiles.width:
            by_profile = candidates.items.profiles.times_vector(self._taste(events.items, views, tastes))
            likeness = by_profile.take(candidates.items.profile.numpy())
            _add_curve(scores, likeness, curves[2], curves[3], LIKENESS_SCALE)
        return scores

    def _blend_weights(self, history_length: int) -> list[np.ndarray]:
        """``Blend.weights`` for one user, in the order of the fields of ``Weights``."""
        low, mean, high = self.arrays["blend.lengths"].tolist()
        log_length = min(max(np.log1p(history_length), low), high)
        terms = self.arrays["blend.terms"]
        weights = terms[0] + np.float32(log_length - mean) * terms[1]
        return [weights[part] for part in self.term_slices]

    @staticmethod
    def _attributes(user: Entities) -> tuple[np.ndarray, np.ndarray]:
        """The columns and values of one user's encoded attributes."""
        matrix = user.profiles.matrix()
        row = user.profile.item()
        entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
        return matrix.indices[entries], matrix.data[entries]

    def _linear(self, name: str, x: np.ndarray) -> np.ndarray:
        return self.arrays[f"{name}.weight"] @ x + self.arrays[f"{name}.bias"]

    def _layer_norm(self, name: str, x: np.ndarray) -> np.ndarray:
        x = x - (x @ self.averaging)[..., None]
        variance = (x * x) @ self.averaging
        x *= (variance + _LAYER_NORM_EPS)[..., None] ** -0.5
        return x * self.arrays[f"{name}.weight"] + self.arrays[f"{name}.bias"]

    def _state(self, history: Histories, user_offset: np.ndarray | float) -> np.ndarray:
        """The state ``h [size]``, as ``Mixer.last_state`` computes it."""
        arrays = self.arrays
        latest = slice(-1, -self.network.history_length - 1, -1)  # newest first
        marks = marks_of(history, arrays["rating_edges"])[latest]
        mark_vectors = arrays["marks.weight"]
        x = self.item_embeddings[history.items[latest]] + user_offset
        x = x + mark_vectors[marks[:, 0]] + mark_vectors[marks[:, 1]]
        x = self._layer_norm("event_norm", x)
        normalised = self._layer_norm("mix_norm", x)

        logits = arrays["distance_logits"][:, : len(x)]
        attention = np.exp(logits - logits.max(1, keepdims=True))
        mixed = attention @ normalised / attention.sum(1, keepdims=True)  # [heads, size]
        head_weights = arrays["values.weight"].reshape(len(mixed), -1, x.shape[1])
        mixed = (head_weights @ mixed[..., None]).ravel() + arrays["values.bias"]

        gate = _sigmoid(self._linear("gate", normalised[0]))
        state = x[0] + self._linear("out", mixed * gate)
        hidden = self._linear("widen", self._layer_norm("mlp_norm", state))
        state = state + self._linear("narrow", hidden * _sigmoid(hidden))
        return self._layer_norm("state_norm", state)

    def _user_vector(self, history: Histories, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        """``[h + c, 1, u' W, 1]``: the result of ``PlusNetwork.user_vectors``, and a 1 that multiplies the prior.

        The user's encoded attributes have those ``values`` in those ``columns``.
        """
        arrays = self.arrays
        one = np.ones(1, np.float32)
        user_offset = values @ arrays["user_offset"][columns] if "user_offset" in arrays else 0
        parts = [self._state(history, user_offset) + arrays["c"], one]
        if self.network.coupled:
            u = np.maximum(values @ arrays["user_encoder.weight"][columns] + arrays["user_encoder.bias"], 0)
            parts.append(u @ arrays["coupling"])
        return np.concatenate([*parts, one])

    def _svd_vector(
        self, history: Histories, columns: np.ndarray, values: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """``r . Z``: the sum of the four estimates of the user's SVD vector, with those ``weights``."""
        masks = self.component_masks
        regression = self.arrays["new_users.user_weights"]
        from_attributes = values @ regression[columns] + regression[-1]
        projection = self.arrays["new_users.item_vectors"][history.items].sum(0)
        return weights[0] * from_attributes + weights[1] * masks[0] + projection * (weights[2:] @ masks[1:])

    def _link_scores(self, items: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weighted sum ``[known items]`` of the links from some ``items``."""
        if isinstance(self.links, np.ndarray):
            return weights @ self.links[items]
        columns, values, lengths = _row_entries(self.links, items)
        scores = np.zeros(self.history_features.item_count, np.float32)
        np.add.at(scores, columns, values * weights.repeat(lengths))
        return scores

    def _taste(self, items: np.ndarray, views: np.ndarray, view_weights: np.ndarray) -> np.ndarray:
        """The sum ``[attributes]`` of the user's ``Likeness.tastes`` under the views, with those ``view_weights``."""
        matrix = self.likeness.profiles.matrix()
        columns, values, lengths = _row_entries(matrix, self.likeness.profile[items])
        sums = np.array([np.bincount(columns, values * view, matrix.shape[1]) for view in views.repeat(lengths, 1)])
        norms = np.maximum(np.sqrt((sums * sums).sum(1)), 1e-6)
        return ((view_weights / norms) @ sums).astype(np.float32)
