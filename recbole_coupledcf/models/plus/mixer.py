"""The mixer, which reads a history: a transformer block whose attention depends only on how far back an event lies.

Besides its item, an event has two *marks*: the bucket of the time gap before it, and the bucket of its rating. Each is
a row of the embedding table ``Mixer.marks``. Row 0 stands for unknown, the gaps' rows come next, and the ratings' last.
"""

from types import ModuleType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.nn.layers import Dropout, Linear, id_embedding

_HEADS = 4
_DECAY_POWERS = (0.2, 2)  # the first head's attention starts as distance ** -0.2, and the last head's as distance ** -2
_GAP_BUCKETS = 48  # powers of two, which is enough for years in microseconds
_RATING_BUCKETS = 8
_MASKED_LOGIT = -1e9  # finite, so that a user with no events gets no NaN


def gap_marks(times: Any, owners: Any, library: ModuleType) -> Any:
    """The marks ``[events - 1]`` of the time gap before each event but the first, with 0 where a new user begins.

    ``library`` is NumPy or torch, whichever ``times [events]`` and ``owners [events]`` belong to.
    """
    gaps = (times[1:] - times[:-1]).clip(0)
    buckets = library.ceil(library.log2(1 + gaps)).clip(0, _GAP_BUCKETS - 1)
    same_user = owners[1:] == owners[:-1]
    return (1 + buckets) * same_user


def rating_marks(ratings: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The marks of ``ratings``, by the ``edges`` between their buckets, with 0 for a missing rating."""
    first_row = 1 + _GAP_BUCKETS
    return (first_row + np.searchsorted(edges, ratings)) * ~np.isnan(ratings)


def marks_of(histories: Histories, rating_edges: np.ndarray) -> np.ndarray:
    """The marks ``[events, 2]`` of each event's gap and rating, with 0 for one that is unknown."""
    marks = np.zeros((len(histories.items), 2), np.int8)
    if "time" in histories.values:
        marks[1:, 0] = gap_marks(histories.values["time"], histories.owners, np)
    if "rating" in histories.values:
        marks[:, 1] = rating_marks(histories.values["rating"], rating_edges)
    return marks


class Mixer(nn.Module):
    """A gated transformer block that turns a user's events into their state ``h``::

        x = event_norm(item vector + gap embedding + rating embedding)
        n = mix_norm(x)
        x = x + out(mix(values(n)) * sigmoid(gate(n)))
        h = state_norm(x + narrow(silu(widen(mlp_norm(x)))))

    In ``mix``, each head averages the events so far. Its weights are a softmax of ``distance_logits [heads, length]``,
    which start as a power law of the distance.
    """

    rating_edges: Tensor
    """The edges between the ratings' buckets."""

    def __init__(self, size: int, length: int, dropout: float) -> None:
        super().__init__()
        self.heads = _HEADS if size % _HEADS == 0 else 1
        powers = torch.linspace(*_DECAY_POWERS, self.heads)[:, None]
        log_distances = torch.arange(1.0, length + 1).log()
        self.distance_logits = nn.Parameter(-powers * log_distances)
        self.marks = id_embedding(1 + _GAP_BUCKETS + _RATING_BUCKETS, size)
        self.register_buffer("rating_edges", torch.zeros(_RATING_BUCKETS - 1))

        self.event_norm = nn.LayerNorm(size)
        self.mix_norm = nn.LayerNorm(size)
        self.mlp_norm = nn.LayerNorm(size)
        self.state_norm = nn.LayerNorm(size)

        self.values = Linear(size, size)
        self.gate = Linear(size, size)
        self.out = Linear(size, size)
        self.widen = Linear(size, 2 * size)
        self.narrow = Linear(2 * size, size)
        self.dropout = Dropout(dropout)

    def fit_ratings(self, histories: Histories) -> None:
        """Put the edges of the ratings' buckets at quantiles of their distinct values, so that any scale will do."""
        ratings = np.unique(histories.values.get("rating", np.zeros(0)))
        ratings = ratings[np.isfinite(ratings)]
        if len(ratings):
            quantiles = np.arange(1, _RATING_BUCKETS) / _RATING_BUCKETS
            self.rating_edges.copy_(torch.from_numpy(np.quantile(ratings, quantiles)))

    def _embed_events(self, vectors: Tensor, marks: Tensor) -> tuple[Tensor, Tensor]:
        """The block's inputs ``x`` and their normalised form, each ``[n * length, size]``."""
        x = vectors.flatten(0, 1) + self.marks.sum_bags(marks.flatten(0, 1), None)
        x = self.event_norm(x)
        x = self.dropout(x)
        return x, self.mix_norm(x)

    def _gate_and_mlp(self, x: Tensor, normalised: Tensor, mixed: Tensor) -> Tensor:
        """The states ``[m, size]`` after the events ``x [m, size]``, from the values that were ``mixed`` for each."""
        hidden = mixed.reshape(x.shape) * self.gate(normalised).sigmoid()
        x = x + self.dropout(self.out(hidden))

        hidden = F.silu(self.widen(self.mlp_norm(x)))
        x = x + self.dropout(self.narrow(hidden))
        return self.state_norm(x)

    def _causal_attention(self, length: int, device: torch.device) -> Tensor:
        """The weights ``[heads, length, length]`` that each position gives to itself and to those before it."""
        positions = torch.arange(length, device=device)
        distances = positions[:, None] - positions
        indices = distances.remainder(length).flatten()  # negative distances wrap round, and are masked below
        logits = self.distance_logits.index_select(1, indices).view(-1, length, length)
        return logits.masked_fill(distances < 0, -torch.inf).softmax(-1)

    def every_state(self, vectors: Tensor, marks: Tensor) -> Tensor:
        """The states ``[n, length, size]`` after each event.

        ``vectors [n, length, size]`` and ``marks [n, length, 2]`` are oldest first, with any padding last.
        """
        count, length, _ = vectors.shape
        attention = self._causal_attention(length, vectors.device)
        x, normalised = self._embed_events(vectors, marks)
        values = self.values(normalised).view(count, length, self.heads, -1)
        mixed = torch.einsum("hij,njhd->nihd", attention, values)
        return self._gate_and_mlp(x, normalised, mixed).view(vectors.shape)

    def last_state(self, vectors: Tensor, marks: Tensor, present: Tensor) -> Tensor:
        """The states ``[n, size]`` after the newest event, which are zero for a user with no events.

        ``vectors [n, length, size]`` and ``marks [n, length, 2]`` are newest first, and ``present [n, length]`` is
        False for padding.
        """
        _, length, size = vectors.shape
        x, normalised = self._embed_events(vectors, marks)
        attention = self.distance_logits[:, :length].masked_fill(~present[:, None], _MASKED_LOGIT).softmax(-1)

        # The weights add up to 1, so the values' layer can follow the mixing and run once, not for every event.
        mixed = (attention @ normalised.view(vectors.shape)).transpose(0, 1)  # [heads, n, size]
        head_weights = self.values.weight.view(self.heads, -1, size).mT  # [heads, size, size / heads]
        mixed = mixed @ head_weights
        mixed = mixed.transpose(0, 1).flatten(1) + self.values.bias  # [n, size]

        newest = slice(None, None, length)
        return self._gate_and_mlp(x[newest], normalised[newest], mixed) * present[:, :1]
