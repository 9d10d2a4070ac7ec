"""CoupledCFPlus's score for a single query on a CPU. It is tested against the batch form in ``scorer.py``.

One request is a few hundred small operations, and NumPy starts each several times faster than torch does.
"""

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


def _cells(matrix: csr_matrix, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns and values of the ``rows``' entries, and how many each row has."""
    ends = matrix.indptr[rows + 1].astype(np.int64)
    lengths = ends - matrix.indptr[rows]
    if lengths.sum() > _LONG_ROW * len(rows):
        spans = [slice(end - length, end) for end, length in zip(ends.tolist(), lengths.tolist(), strict=True)]
        columns, values = (np.concatenate([part[span] for span in spans]) for part in (matrix.indices, matrix.data))
        return columns, values, lengths
    places = (ends - lengths.cumsum()).repeat(lengths)
    places += np.arange(len(places))
    return matrix.indices.take(places), matrix.data.take(places), lengths


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _add_curve(scores: np.ndarray, x: np.ndarray, line: float, log: float, scale: float) -> None:
    curved = np.abs(x)
    curved *= scale
    np.copysign(np.log1p(curved, curved), x, curved)
    curved *= log
    x *= line
    scores += curved
    scores += x


class SingleQuery:
    """For a network with a mixer and a blend. The arrays share the network's memory."""

    def __init__(
        self,
        network: PlusNetwork,
        history_features: HistoryFeatures,
        likeness: Likeness,
        history_vectors: Tensor,
        directions: Tensor,
    ) -> None:
        self.history_features = history_features
        self.likeness = likeness
        assert network.mixer and network.blend
        self.network = network
        self.w = {name.removeprefix("mixer."): tensor.numpy() for name, tensor in network.state_dict().items()}
        self.events = history_vectors.numpy()
        self.directions = directions.numpy()
        links = self.history_features.links
        self.links = links if isinstance(links, csr_matrix) else links.numpy()
        self.mean = np.full(network.size, 1 / network.size, np.float32)
        self.term_ends = np.cumsum(TERMS).tolist()

    def _linear(self, name: str, x: np.ndarray) -> np.ndarray:
        return self.w[f"{name}.weight"] @ x + self.w[f"{name}.bias"]

    def _norm(self, name: str, x: np.ndarray) -> np.ndarray:
        x = x - (x @ self.mean)[..., None]
        x *= ((x * x) @ self.mean + 1e-5)[..., None] ** -0.5
        return x * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def _state(self, history: Histories, offset: np.ndarray | float) -> np.ndarray:
        """``Mixer.last_state``."""
        w = self.w
        latest = slice(-1, -self.network.history_length - 1, -1)
        marks = marks_of(history, w["rating_edges"])[latest]
        table = w["marks.weight"]
        x = self.events[history.items[latest]] + offset + table[marks[:, 0]] + table[marks[:, 1]]
        normal = self._norm("mix_norm", x := self._norm("event_norm", x))
        logits = w["distance_logits"][:, : len(x)]
        shares = np.exp(logits - logits.max(1, keepdims=True))
        mixed = shares @ normal / shares.sum(1, keepdims=True)
        mixed = (w["values.weight"].reshape(len(mixed), -1, x.shape[1]) @ mixed[..., None]).ravel() + w["values.bias"]
        state = x[0] + self._linear("out", mixed * _sigmoid(self._linear("gate", normal[0])))
        wide = self._linear("widen", self._norm("mlp_norm", state))
        return self._norm("state_norm", state + self._linear("narrow", wide * _sigmoid(wide)))

    def _user(self, history: Histories, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        """``PlusNetwork.user_vectors`` and a 1, for a user with those cells of attributes."""
        w = self.w
        one = np.ones(1, np.float32)
        parts = [self._state(history, values @ w["user_offset"][columns] if "user_offset" in w else 0) + w["c"], one]
        if self.network.coupled:
            parts.append(
                np.maximum(values @ w["user_encoder.weight"][columns] + w["user_encoder.bias"], 0) @ w["coupling"]
            )
        return np.concatenate([*parts, one])

    def _linked(self, items: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if isinstance(self.links, np.ndarray):
            return weights @ self.links[items]
        columns, values, lengths = _cells(self.links, items)
        linked = np.zeros(self.history_features.count, np.float32)
        np.add.at(linked, columns, values * weights.repeat(lengths))
        return linked

    def _taste(self, items: np.ndarray, views: np.ndarray, shares: np.ndarray) -> np.ndarray:
        matrix = self.likeness.profiles.matrix()
        columns, values, lengths = _cells(matrix, self.likeness.profile[items])
        sums = np.array([np.bincount(columns, values * view, matrix.shape[1]) for view in views.repeat(lengths, 1)])
        return ((shares / np.maximum(np.sqrt((sums * sums).sum(1)), 1e-6)) @ sums).astype(np.float32)

    def __call__(self, user: Entities, history: Histories, cache: ItemCache) -> np.ndarray:
        """``[items]``, without the term for repeats."""
        w = self.w
        candidates = cache.candidates
        (seen, views) = views_of(history, self.history_features.usual_gap)
        assert candidates
        low, mean, high = w["blend.lengths"].tolist()
        terms = (
            w["blend.terms"][0]
            + np.float32(min(max(np.log1p(len(history.items)), low), high) - mean) * w["blend.terms"][1]
        )
        learned, links, neighbours, priors, tastes, popularity, curves = (
            terms[end - size : end] for size, end in zip(TERMS, self.term_ends, strict=True)
        )
        own = user.profiles.matrix()
        row = user.profile.item()
        columns, values = (part[own.indptr[row] : own.indptr[row + 1]] for part in (own.indices, own.data))
        scores = cache.vectors.numpy() @ np.concatenate([learned * self._user(history, columns, values), popularity])

        described = w["new_users.user_weights"]
        had = w["new_users.item_vectors"][history.items].sum(0)
        place = priors[0] * (values @ described[columns] + described[-1]) + priors[1] * self.directions[0]
        collaborative = cache.for_new_users.numpy() @ (place + had * (priors[2:] @ self.directions[1:]))
        linked = self._linked(seen.items, links @ views)
        collaborative += linked.take(candidates.items.ids.numpy())
        if candidates.imputes:
            np.add.at(linked, history.items, neighbours[0])
            collaborative[candidates.new.numpy()] += (candidates.neighbour_matrix @ linked)[candidates.kinds.numpy()]
        _add_curve(scores, collaborative, curves[0], curves[1], COLLABORATIVE_SCALE)
        if candidates.items.profiles.width:
            alike = candidates.items.profiles.times_vector(self._taste(seen.items, views, tastes))
            _add_curve(scores, alike.take(candidates.items.profile.numpy()), curves[2], curves[3], LIKENESS_SCALE)
        return scores
