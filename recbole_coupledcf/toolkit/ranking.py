"""Ranking each user's held-out items among their candidates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor
from tqdm import tqdm

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.nn.topk import top_k
from recbole_coupledcf.splitting.order import lots, pair_lots
from recbole_coupledcf.splitting.split import TEST, TRAIN, VALID, Split
from recbole_coupledcf.toolkit import distributed
from recbole_coupledcf.toolkit.scoring import Scorer


class Ranked(NamedTuple):
    """A row per user."""

    items: Tensor  # [n, k] the best items, with 0 past the end of a short list
    hits: Tensor  # [n, k] which of them are held out
    ranks: Tensor  # [n, 3] the held-out items' total rank (if asked for), the number of candidates, and of held-out


def _cells(matrix: csr_matrix, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The row and column of each entry, and its place within the row."""
    rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    cells = torch.from_numpy(np.stack([rows, matrix.indices, np.arange(matrix.nnz) - matrix.indptr[rows]])).to(device)
    return cells[0], cells[1], cells[2]


@dataclass
class RankingTask:
    """The users of one phase, what they hold out, and either sampled ``candidates`` or a ``history`` to hide."""

    split: Split
    users: np.ndarray
    held_out: csr_matrix
    history: csr_matrix
    pool: np.ndarray
    candidates: csr_matrix | None
    tie_seed: int | None

    @classmethod
    def of(cls, split: Split, phase: int, tie_seed: int | None = None, full: bool = False) -> "RankingTask":
        """With a ``tie_seed``, equal scores are ordered by lot; without, the held-out items go last among them."""
        held_out = split.matrix(phase)
        history = split.matrix(TRAIN, VALID) if phase == TEST else split.matrix(TRAIN)
        candidates = None if full else split.candidates.get(phase)
        users = np.flatnonzero(np.diff(held_out.indptr))
        return cls(split, users, held_out, history, split.pool(phase), candidates, tie_seed)

    def rank(self, scorer: Scorer, k: int, pairs: int, total_rank: bool = False, progress: bool = False) -> Ranked:
        """Rank about ``pairs`` user-item pairs at a time. Under torchrun, processes share the blocks."""
        width = (
            len(self.pool) if self.candidates is None or scorer.sorts else self.candidates.nnz // len(self.users) + 1
        )
        step = max(1, pairs // width)
        blocks = [self.users[start : start + step] for start in range(0, len(self.users), step)]
        tie_lots = None
        if self.tie_seed is not None:
            tie_lots = lots(self.split.user_ids, self.tie_seed + 1), lots(self.split.item_ids, self.tie_seed + 1)
        mine = tqdm(distributed.share(blocks), "Ranking", leave=False, disable=not progress)
        done = distributed.collect([self._rank_block(scorer, users, k, total_rank, tie_lots) for users in mine])
        return Ranked(*(torch.cat(parts) for parts in zip(*done, strict=True)))

    def _scores(self, scorer: Scorer, users: np.ndarray) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Scores with -inf for what is hidden, the item in each cell, and the rows and columns of the held-out."""
        device, held_out = scorer.device, self.held_out[users]
        on_device = torch.from_numpy(users).to(device)
        if self.candidates is None:
            scores = scorer.block(on_device)
            scores[:, torch.from_numpy(np.flatnonzero(~self.pool)).to(device)] = -torch.inf
            scores[_cells(self.history[users], device)[:2]] = -torch.inf
            return scores, scorer.items.expand_as(scores), *_cells(held_out, device)[:2]
        lists = self.candidates[users].astype(np.int8) + 2 * held_out.astype(np.int8)
        rows, items, places = _cells(lists, device)
        values = scorer.pairs(on_device, rows, items)
        scores = values.new_full((len(users), np.diff(lists.indptr).max()), -torch.inf)
        cells = torch.zeros_like(scores, dtype=torch.long)
        scores[rows, places], cells[rows, places] = values, items
        real = torch.from_numpy(np.flatnonzero(lists.data > 1)).to(device)
        return scores, cells, rows[real], places[real]

    def _rank_block(
        self,
        scorer: Scorer,
        users: np.ndarray,
        k: int,
        total_rank: bool,
        tie_lots: tuple[np.ndarray, np.ndarray] | None,
    ) -> Ranked:
        scores, items, rows, columns = self._scores(scorer, users)
        if scores.amax(1).isnan().any():
            raise UserError("The model's scores hold NaN, so they cannot be ranked. Try a lower learning_rate.")
        held_out = self.held_out[users]
        counts = torch.from_numpy(np.diff(held_out.indptr))
        # Move the held-out items to columns after all others, so that every tie goes against them.
        places = _cells(held_out, scores.device)[2]
        own_scores = scores.new_full((len(users), int(counts.max())), -torch.inf)
        own_items = torch.zeros_like(own_scores, dtype=torch.long)
        own_scores[rows, places], own_items[rows, places] = scores[rows, columns], items[rows, columns]
        scores[rows, columns] = -torch.inf

        ranks = torch.stack([torch.zeros(len(users)), torch.zeros(len(users)), counts], 1).double()
        if total_rank:  # as in RecBole's GAUC, a tie counts half
            ordered = scores.sort(1).values
            below = torch.searchsorted(ordered, own_scores) + torch.searchsorted(ordered, own_scores, right=True)
            above = ((scores.shape[1] - below / 2) * (own_items > 0)).double().sum(1).cpu()
            ranks[:, 0] = above + counts * (counts + 1) / 2
            ranks[:, 1] = (scores > -torch.inf).sum(1).cpu() + counts

        if tie_lots is None:
            scores, best = top_k(scores, k)
            items = items.gather(1, best)
        others = scores.shape[1]
        scores, items = torch.cat([scores, own_scores], 1), torch.cat([items, own_items], 1)
        order = torch.arange(scores.shape[1], device=scores.device).expand_as(scores)
        if tie_lots is not None:
            drawn = pair_lots(tie_lots[0][users].repeat(items.shape[1]), tie_lots[1][items.flatten().cpu().numpy()])
            order = torch.from_numpy(drawn.reshape(items.shape).argsort(1)).to(scores.device)
        values, best = top_k(scores.gather(1, order), k)
        best, real = order.gather(1, best), values > -torch.inf
        pad = (0, k - best.shape[1])
        top_items, hits = (
            torch.nn.functional.pad(part, pad).cpu() for part in (items.gather(1, best) * real, (best >= others) & real)
        )
        return Ranked(top_items, hits, ranks)
