"""A block of users as a ranking needs them, on the device."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.runtime.devices import upload
from recbole_coupledcf.scoring.contract import Items, Queries, Scorer
from recbole_coupledcf.scoring.lists import Hidden, cells, rankable


class SampledLists(NamedTuple):
    """Every user's sampled and held-out ``items``, with each one's row and its position in that row."""

    rows: Tensor
    items: Tensor
    positions: Tensor
    width: int


class UserBlock:
    """Some users' queries, what they hold out, and either their sampled ``candidates`` or what is ``hidden``.

    The held-out items lie at ``rows`` and ``columns`` of the scores, and at ``positions`` among their user's.
    """

    def __init__(
        self,
        queries: Queries,
        held_out: csr_matrix,
        candidates: csr_matrix | None,
        offered: np.ndarray,
        had: csr_matrix,
    ) -> None:
        device = queries.users.device
        self.queries = queries
        self.counts = upload(np.diff(held_out.indptr).astype(np.int64), device)
        self.most_held_out = int(np.diff(held_out.indptr).max())
        self.rows, self.columns, self.positions = cells(held_out, device)
        self.candidates: SampledLists | None = None
        if candidates is None:
            self.hidden = Hidden.of(offered, Histories.of_rows(had), device)
        else:
            lists = candidates.astype(np.int8) + 2 * held_out.astype(np.int8)
            self.candidates = SampledLists(*cells(lists, device), int(np.diff(lists.indptr).max()))
            self.columns = self.candidates.positions[upload(np.flatnonzero(lists.data > 1), device)]

    def scores(self, scorer: Scorer) -> tuple[Tensor, Tensor]:
        """The scores, with -inf for what is hidden, and the item in each cell."""
        if self.candidates is None:
            scores = self.hidden.apply(scorer.scores(self.queries))
            return scores, torch.arange(scores.shape[1], device=scores.device).expand_as(scores)
        rows, items, positions, width = self.candidates
        values = scorer.pair_scores(self.queries, rows, Items(items))
        scores = values.new_full((len(self.counts), width), -torch.inf)
        listed = torch.zeros_like(scores, dtype=torch.long)
        scores[rows, positions] = values
        listed[rows, positions] = items
        return rankable(scores), listed
