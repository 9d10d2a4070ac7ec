"""The one definition of a user's list, shared by the evaluator and by ``recommend``."""

import math

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.scoring.contract import Items, Queries, Scorer

_SMALLEST_GROUP = 8


def cells(matrix: csr_matrix, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The row and column of each entry, and its position within the row."""
    rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    found = torch.from_numpy(np.stack([rows, matrix.indices, np.arange(matrix.nnz) - matrix.indptr[rows]])).to(device)
    return found[0], found[1], found[2]


def open_scores(scorer: Scorer, queries: Queries, items: Items | None, offered: np.ndarray, had: csr_matrix) -> Tensor:
    """``[queries, items]``, with -inf for the items that are not ``offered`` and for those that each user ``had``."""
    return hide(scorer.scores(queries, items), offered, Histories.of_rows(had))


def hide(scores: Tensor, offered: np.ndarray, had: Histories) -> Tensor:
    """The part of ``open_scores`` that does not depend on what gave the ``scores``."""
    closed, places = np.flatnonzero(~offered), had.owners * scores.shape[1] + had.items
    scores = scores.contiguous().index_fill_(1, torch.from_numpy(closed).to(scores.device), -torch.inf)
    scores.view(-1).index_fill_(0, torch.from_numpy(places).to(scores.device), -torch.inf)
    return rankable(scores)


def rankable(scores: Tensor) -> Tensor:
    if scores.numel() and math.isnan(scores.amax()):
        raise UserError("The model's scores hold NaN, so they cannot be ranked. Try a lower learning_rate.")
    return scores


def _largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``topk``. On a CPU it is several times faster to search only the ``k`` groups of columns with the best maxima."""
    size = round((scores.shape[1] / k) ** 0.5)
    if size < _SMALLEST_GROUP or not scores.is_cpu:
        return scores.topk(k, dim=1)
    groups = scores.shape[1] // size  # group g has every column that leaves g when divided by this
    size = scores.shape[1] // groups
    best = scores[:, : size * groups].unflatten(1, (size, groups)).amax(1).topk(k, dim=1, sorted=False).indices
    rest = torch.arange(size * groups, scores.shape[1]).expand(len(scores), -1)
    columns = torch.cat([(best[:, None] + groups * torch.arange(size)[:, None]).flatten(1), rest], 1)
    values, places = scores.gather(1, columns).topk(k, dim=1)
    return values, columns.gather(1, places)


def _top_of_one(row: np.ndarray, k: int) -> tuple[Tensor, Tensor]:
    """The ``k``-th best of a sample is a floor for the row's, and few columns lie above it."""
    sample = row[:: max(int((len(row) / k) ** 0.5 / 4), 1)]
    floor = np.partition(sample, -k)[-k]
    above = np.flatnonzero(row > floor)
    best = above[np.argsort(-row[above], kind="stable")[:k]]
    if len(best) < k:
        best = np.concatenate([best, np.flatnonzero(row == floor)[: k - len(best)]])
    return torch.from_numpy(row[best][None]), torch.from_numpy(best[None])


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's ``k`` best scores and their columns. Equal scores come in column order, on any device."""
    if k >= scores.shape[1]:
        values, columns = scores.sort(dim=1, descending=True, stable=True)
        return values, columns
    if len(scores) == 1 and scores.is_cpu:
        return _top_of_one(scores.numpy()[0], k)
    values, columns = _largest(scores, k + 1)
    tied = (values[:, 1:] == values[:, :-1]).any(1).nonzero()[:, 0]
    values, columns = values[:, :k], columns[:, :k]
    if len(tied):
        # `topk` picks among equal scores arbitrarily: take those above the last one, then its first occurrences.
        rows, last = scores[tied], values[tied, -1:]
        above, level = rows > last, rows == last
        keep = above | (level & (level.cumsum(1, dtype=torch.int32) <= k - above.sum(1, keepdim=True)))
        kept = keep.nonzero()[:, 1].view(-1, k)
        columns[tied] = kept.gather(1, rows.gather(1, kept).argsort(dim=1, descending=True, stable=True))
    return values, columns
