"""The one definition of a user's list, shared by the evaluator and by ``recommend``."""

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.scoring.contract import Items, Queries, Scorer


def cells(matrix: csr_matrix, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The row and column of each entry, and its position within the row."""
    rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    found = torch.from_numpy(np.stack([rows, matrix.indices, np.arange(matrix.nnz) - matrix.indptr[rows]])).to(device)
    return found[0], found[1], found[2]


def open_scores(scorer: Scorer, queries: Queries, items: Items | None, offered: np.ndarray, had: csr_matrix) -> Tensor:
    """``[queries, items]``, with -inf for the items that are not ``offered`` and for those that each user ``had``."""
    scores = scorer.scores(queries, items)
    scores.index_fill_(1, torch.from_numpy(np.flatnonzero(~offered)).to(scorer.device), -torch.inf)
    scores[cells(had, scorer.device)[:2]] = -torch.inf
    return rankable(scores)


def rankable(scores: Tensor) -> Tensor:
    if scores.amax(1).isnan().any():
        raise UserError("The model's scores hold NaN, so they cannot be ranked. Try a lower learning_rate.")
    return scores


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's ``k`` best scores and their columns. Equal scores come in column order, on any device."""
    if k >= scores.shape[1]:
        values, columns = scores.sort(dim=1, descending=True, stable=True)
        return values, columns
    values, columns = scores.topk(k + 1, dim=1)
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
