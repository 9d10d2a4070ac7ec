"""The one definition of a user's list, shared by the evaluator and by ``recommend``: what it hides, and its order."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.runtime.devices import upload


def entry_positions(matrix: csr_matrix, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The row and column of each entry of a sparse matrix, and its position within the row. Each is ``[entries]``."""
    rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    positions = np.arange(matrix.nnz) - matrix.indptr[rows]
    stacked = upload(np.stack([rows, matrix.indices, positions]), device)
    return stacked[0], stacked[1], stacked[2]


class Hidden(NamedTuple):
    """The items left out of some lists: whole ``columns`` of the scores, and single ``places`` in the flat scores."""

    columns: Tensor
    places: Tensor

    @classmethod
    def of(cls, offered: np.ndarray, had: Histories, device: torch.device) -> "Hidden":
        """The items outside the mask ``offered [items]``, and those that each user ``had``."""
        columns = upload(np.flatnonzero(~offered), device)
        places = upload(had.owners * len(offered) + had.items, device)
        return cls(columns, places)

    def apply(self, scores: Tensor) -> Tensor:
        """The ``scores [users, items]`` with -inf for these, ready to be ranked. They may be changed in place."""
        scores = scores.contiguous()
        scores.index_fill_(1, self.columns, -torch.inf)
        scores.view(-1).index_fill_(0, self.places, -torch.inf)
        return rankable(scores)


def hide(scores: Tensor, offered: np.ndarray, had: Histories) -> Tensor:
    """The ``scores``, with -inf for the items that are not ``offered`` and for those that each user ``had``."""
    return Hidden.of(offered, had, scores.device).apply(scores)


def rankable(scores: Tensor) -> Tensor:
    """The same ``scores``, after checking that none is NaN."""
    if scores.numel() and math.isnan(scores.amax()):
        raise UserError("The model's scores hold NaN, so they cannot be ranked. Try a lower learning_rate.")
    return scores


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's ``k`` best scores and their columns: ``[users, items] -> [users, k]`` twice.

    Equal scores come in column order, on any device.
    """
    if k >= scores.shape[1]:
        values, columns = scores.sort(dim=1, descending=True, stable=True)
        return values, columns
    if not scores.is_cpu:  # finding the rows that have ties would make the host wait
        values = scores.topk(k, dim=1).values
        return values, _columns_of_best(scores, values)

    # The one extra score shows a tie at the end of the list.
    values, columns = scores.topk(k + 1, dim=1)
    has_ties = (values[:, 1:] == values[:, :-1]).any(1)
    tied_rows = has_ties.nonzero()[:, 0]
    values = values[:, :k]
    columns = columns[:, :k]
    if len(tied_rows):
        columns[tied_rows] = _columns_of_best(scores[tied_rows], values[tied_rows])
    return values, columns


def _columns_of_best(scores: Tensor, best: Tensor) -> Tensor:
    """The columns of each row's ``best [users, k]`` scores, with ties in column order. ``topk`` picks arbitrarily.

    It takes the columns above the last of the best, and then the first of those that equal it.
    """
    width = scores.shape[1]
    last = best[:, -1:]
    earliness = torch.arange(width, 0, -1, dtype=torch.int32, device=scores.device)
    priority = earliness * (scores >= last)
    priority.add_(scores > last, alpha=width)
    columns = priority.topk(best.shape[1], dim=1).indices

    order = scores.gather(1, columns).argsort(dim=1, descending=True, stable=True)
    return columns.gather(1, order)
