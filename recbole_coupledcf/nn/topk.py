"""The one definition of a top-k list, shared by the evaluator and by ``recommend``."""

import torch
from torch import Tensor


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
