"""A block of users as a ranking needs them, on the device."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.runtime.devices import upload
from recbole_coupledcf.scoring.contract import Items, Queries, Scorer
from recbole_coupledcf.scoring.lists import Hidden, entry_positions, rankable


class SampledLists(NamedTuple):
    """Every user's sampled and held-out items, as the entries of a padded matrix ``[users, width]``."""

    rows: Tensor  # [entries] the user's row
    items: Tensor  # [entries]
    positions: Tensor  # [entries] within that row
    width: int  # of the longest row


class UserBlock:
    """Some users' queries, what they hold out, and either their sampled ``candidates`` or what is ``hidden``.

    The held-out items lie at ``rows`` and ``columns`` of the scores, and at ``positions`` among their user's. All three
    are ``[held-out pairs]``, and ``counts [users]`` is the number of each user's.

    A full ranking hides the items that are not ``offered [items]``, and each user's ``seen [users, items]``.
    """

    def __init__(
        self,
        queries: Queries,
        held_out: csr_matrix,
        candidates: csr_matrix | None,
        offered: np.ndarray,
        seen: csr_matrix,
    ) -> None:
        device = queries.users.device
        self.queries = queries

        counts = np.diff(held_out.indptr)
        self.counts = upload(counts.astype(np.int64), device)
        self.most_held_out = int(counts.max())
        self.rows, self.columns, self.positions = entry_positions(held_out, device)

        self.candidates: SampledLists | None = None
        if candidates is None:
            self.hidden = Hidden.of(offered, Histories.of_rows(seen), device)
        else:
            # One list for each user, whose entries are 1 for a sampled item and at least 2 for a held-out one.
            lists = candidates.astype(np.int8) + 2 * held_out.astype(np.int8)
            rows, items, positions = entry_positions(lists, device)
            width = int(np.diff(lists.indptr).max())
            self.candidates = SampledLists(rows, items, positions, width)
            held_out_entries = upload(np.flatnonzero(lists.data > 1), device)
            self.columns = positions[held_out_entries]

    def scores(self, scorer: Scorer) -> tuple[Tensor, Tensor]:
        """The scores, with -inf for what is hidden or padding, and the item that each is for.

        Both are ``[users, items]`` in a full ranking, and ``[users, width]`` with sampled candidates.
        """
        if self.candidates is None:
            scores = self.hidden.apply(scorer.scores(self.queries))
            all_items = torch.arange(scores.shape[1], device=scores.device)
            return scores, all_items.expand_as(scores)

        rows, items, positions, width = self.candidates
        pair_scores = scorer.pair_scores(self.queries, rows, Items(items))
        scores = pair_scores.new_full((len(self.counts), width), -torch.inf)
        padded_items = torch.zeros_like(scores, dtype=torch.long)
        scores[rows, positions] = pair_scores
        padded_items[rows, positions] = items
        return rankable(scores), padded_items
