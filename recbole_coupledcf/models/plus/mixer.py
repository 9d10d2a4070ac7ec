"""Reading a history: a transformer block whose attention depends only on how far back an event lies."""

from types import ModuleType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.nn.layers import Dropout, Linear, id_embedding

_HEADS = 4
_GAPS = 48  # powers of two, which is enough for years in microseconds
_RATINGS = 8


def gap_marks(times: Any, owners: Any, library: ModuleType) -> Any:
    """The row of ``Mixer.marks`` for the gap before each event but the first. The ``library`` is NumPy or torch."""
    gaps = (times[1:] - times[:-1]).clip(0)
    powers = library.ceil(library.log2(1 + gaps)).clip(0, _GAPS - 1)
    return (1 + powers) * (owners[1:] == owners[:-1])


def rating_marks(ratings: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return (1 + _GAPS + np.searchsorted(edges, ratings)) * ~np.isnan(ratings)


def marks_of(histories: Histories, rating_edges: np.ndarray) -> np.ndarray:
    """``[events, 2]``: the rows of ``Mixer.marks`` for each event's gap and rating, with 0 for one that is unknown."""
    marks = np.zeros((len(histories.items), 2), np.int8)
    if (times := histories.values.get("time")) is not None:
        marks[1:, 0] = gap_marks(times, histories.owners, np)
    if (ratings := histories.values.get("rating")) is not None:
        marks[:, 1] = rating_marks(ratings, rating_edges)
    return marks


class Mixer(nn.Module):
    """``x + out(mix(values) * sigmoid(gate))`` and then ``x + MLP(x)``, each on a normalised ``x``.

    An event is its item's vector, plus one for the gap in time before it and one for its rating. Each head mixes the
    events so far with weights that start as a power law of their distance.
    """

    rating_edges: Tensor

    def __init__(self, size: int, length: int, dropout: float) -> None:
        super().__init__()
        self.heads = _HEADS if size % _HEADS == 0 else 1
        powers = torch.linspace(0.2, 2, self.heads)[:, None]
        self.distance_logits = nn.Parameter(-powers * torch.arange(1.0, length + 1).log())
        self.marks = id_embedding(1 + _GAPS + _RATINGS, size)
        self.register_buffer("rating_edges", torch.zeros(_RATINGS - 1))
        self.event_norm, self.mix_norm, self.mlp_norm, self.state_norm = (nn.LayerNorm(size) for _ in range(4))
        self.values, self.gate, self.out = (Linear(size, size) for _ in range(3))
        self.widen = Linear(size, 2 * size)
        self.narrow = Linear(2 * size, size)
        self.dropout = Dropout(dropout)

    def fit_ratings(self, histories: Histories) -> None:
        """Part the ratings at quantiles of their distinct values, so that any scale will do."""
        ratings = np.unique(histories.values.get("rating", np.zeros(0)))
        if len(ratings := ratings[np.isfinite(ratings)]):
            self.rating_edges.copy_(torch.from_numpy(np.quantile(ratings, np.arange(1, _RATINGS) / _RATINGS)))

    def _events(self, vectors: Tensor, marks: Tensor) -> tuple[Tensor, Tensor]:
        """``[n * length, size]``: each event, and the same normalised."""
        x = self.dropout(self.event_norm(vectors.flatten(0, 1) + self.marks.sum_bags(marks.flatten(0, 1), None)))
        return x, self.mix_norm(x)

    def _states(self, x: Tensor, normal: Tensor, mixed: Tensor) -> Tensor:
        x = x + self.dropout(self.out(mixed.reshape(x.shape) * self.gate(normal).sigmoid()))
        return self.state_norm(x + self.dropout(self.narrow(F.silu(self.widen(self.mlp_norm(x))))))

    def every_state(self, vectors: Tensor, marks: Tensor) -> Tensor:
        """``[n, length, size]``, oldest first with any padding last ``-> [n, length, size]``, after each event."""
        positions = torch.arange(vectors.shape[1], device=vectors.device)
        back = positions[:, None] - positions
        logits = self.distance_logits.index_select(1, back.remainder(len(back)).flatten()).view(-1, *back.shape)
        attention = logits.masked_fill(back < 0, -torch.inf).softmax(-1)
        x, normal = self._events(vectors, marks)
        values = self.values(normal).view(*vectors.shape[:2], self.heads, -1)
        return self._states(x, normal, torch.einsum("hij,njhd->nihd", attention, values)).view(vectors.shape)

    def last_state(self, vectors: Tensor, marks: Tensor, present: Tensor) -> Tensor:
        """``[n, length, size]``, newest first ``-> [n, size]``, which is zero for someone with no event ``present``."""
        (x, normal) = self._events(vectors, marks)
        (_, length, size) = vectors.shape
        weights = self.distance_logits[:, :length].masked_fill(~present[:, None], -1e9).softmax(-1)
        # The weights add up to 1, so the values' layer can follow the mixing and run once, not for every event.
        mixed = (weights @ normal.view(vectors.shape)).transpose(0, 1) @ self.values.weight.view(
            self.heads, -1, size
        ).mT
        mixed = mixed.transpose(0, 1).flatten(1) + self.values.bias
        return self._states(x[::length], normal[::length], mixed) * present[:, :1]
