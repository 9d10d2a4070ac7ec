"""The one definition of a user's list, shared by the evaluator and by ``recommend``."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.runtime.devices import upload

_SMALLEST_GROUP = 8


def cells(matrix: csr_matrix, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The row and column of each entry, and its position within the row."""
    rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    found = upload(np.stack([rows, matrix.indices, np.arange(matrix.nnz) - matrix.indptr[rows]]), device)
    return found[0], found[1], found[2]


class Hidden(NamedTuple):
    """What some users' lists leave out: whole ``columns`` of their scores, and single ``places`` in the flat scores."""

    columns: Tensor
    places: Tensor

    @classmethod
    def of(cls, offered: np.ndarray, had: Histories, device: torch.device) -> "Hidden":
        """The items that are not ``offered``, and those that each user ``had``."""
        return cls(upload(np.flatnonzero(~offered), device), upload(had.owners * len(offered) + had.items, device))

    def apply(self, scores: Tensor) -> Tensor:
        """The ``scores [users, items]`` with -inf for these, ready to be ranked."""
        scores = scores.contiguous().index_fill_(1, self.columns, -torch.inf)
        scores.view(-1).index_fill_(0, self.places, -torch.inf)
        return rankable(scores)


def hide(scores: Tensor, offered: np.ndarray, had: Histories) -> Tensor:
    """The ``scores``, with -inf for the items that are not ``offered`` and for those that each user ``had``."""
    return Hidden.of(offered, had, scores.device).apply(scores)


def rankable(scores: Tensor) -> Tensor:
    if scores.numel() and math.isnan(scores.amax()):
        raise UserError("The model's scores hold NaN, so they cannot be ranked. Try a lower learning_rate.")
    return scores


def _largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``topk`` on a CPU. It is several times faster to search only the ``k`` groups of columns with the best maxima."""
    size = round((scores.shape[1] / k) ** 0.5)
    if size < _SMALLEST_GROUP:
        return scores.topk(k, dim=1)
    groups = scores.shape[1] // size  # group g has every column that leaves g when divided by this
    size = scores.shape[1] // groups
    best = scores[:, : size * groups].unflatten(1, (size, groups)).amax(1).topk(k, dim=1, sorted=False).indices
    rest = torch.arange(size * groups, scores.shape[1]).expand(len(scores), -1)
    columns = torch.cat([(best[:, None] + groups * torch.arange(size)[:, None]).flatten(1), rest], 1)
    values, places = scores.gather(1, columns).topk(k, dim=1)
    return values, columns.gather(1, places)


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's ``k`` best scores and their columns. Equal scores come in column order, on any device."""
    if k >= scores.shape[1]:
        values, columns = scores.sort(dim=1, descending=True, stable=True)
        return values, columns
    if not scores.is_cpu:  # finding the rows that have ties would make the host wait
        return _in_column_order(scores, scores.topk(k, dim=1).values)
    values, columns = _largest(scores, k + 1)
    tied = (values[:, 1:] == values[:, :-1]).any(1).nonzero()[:, 0]
    values = values[:, :k]
    columns = columns[:, :k]
    if len(tied):
        columns[tied] = _in_column_order(scores[tied], values[tied])[1]
    return values, columns


def _in_column_order(scores: Tensor, best: Tensor) -> tuple[Tensor, Tensor]:
    """``top_k``, given each row's ``best`` scores. ``topk`` picks among equal scores arbitrarily.

    It takes the columns above the last of the best, and then the first of those that equal it.
    """
    width = scores.shape[1]
    last = best[:, -1:]
    earliness = torch.arange(width, 0, -1, dtype=torch.int32, device=scores.device)
    priority = (earliness * (scores >= last)).add_(scores > last, alpha=width)
    columns = priority.topk(best.shape[1], dim=1).indices
    order = scores.gather(1, columns).argsort(dim=1, descending=True, stable=True)
    return best, columns.gather(1, order)
