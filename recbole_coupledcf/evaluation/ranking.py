"""Ranking each user's held-out items among their candidates."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_matrix
from torch import Tensor
from tqdm import tqdm

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.data.order import id_hashes, pair_hashes
from recbole_coupledcf.data.task import TRAIN, VALID, Task
from recbole_coupledcf.evaluation.blocks import UserBlock
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.runtime import distributed
from recbole_coupledcf.runtime.devices import upload
from recbole_coupledcf.runtime.memory import in_blocks
from recbole_coupledcf.scoring.contract import Queries, Scorer
from recbole_coupledcf.scoring.lists import top_k

_VALID_PAIRS_PER_ROW = 50  # a full validation may score this many pairs for each training interaction...
_VALID_USERS_AT_LEAST = 2000  # ...but never fewer users than this


class Ranked(NamedTuple):
    """A row per user."""

    items: Tensor  # [n, k] the best items, with 0 past the end of a short list
    hits: Tensor  # [n, k] which of them are held out
    ranks: Tensor  # [n, 3] the held-out items' total rank (if asked for), the number of candidates, and of held-out


@dataclass
class RankingTask:
    """The users of one phase, what they hold out, and either sampled ``candidates`` or what to hide."""

    task: Task
    users: np.ndarray
    held_out: csr_matrix
    hidden: csr_matrix
    histories: Histories
    pool: np.ndarray
    candidates: csr_matrix | None
    tie_seed: int | None
    """With one, equal scores are in a fixed random order; without, the held-out items go last among them."""
    kept: dict[tuple[object, ...], UserBlock] | None = field(default=None, init=False)
    """For a task that is ranked after every epoch, the blocks that stay on a GPU."""

    @classmethod
    def of(cls, task: Task, phase: int, options: Options, full: bool = False, new: str | None = None) -> "RankingTask":
        """After a cut in time, ``new`` asks for the ``users`` or ``items`` that are reported apart."""
        held_out = task.targets(phase, new)
        candidates = None if full or new else task.candidates.get(phase)
        pool = held_out.getnnz(0) > 0 if new == "items" else task.pool(phase)
        users = np.flatnonzero(np.diff(held_out.indptr))
        size = options.valid_users
        if size == "auto" and candidates is None:
            size = max(_VALID_USERS_AT_LEAST, _VALID_PAIRS_PER_ROW * int((task.phase == TRAIN).sum()) // task.shape[1])
        if phase == VALID and isinstance(size, int):
            users = np.sort(users[id_hashes(task.events.user_ids, options.split_seed + 2)[users].argsort()[:size]])
        tie_seed = options.split_seed + 1 if options.ties == "random" or new == "items" else None
        theirs = task.of_users(users) if 2 * len(users) < task.shape[0] else task
        ranking = cls(task, users, held_out, theirs.hidden(phase), theirs.histories(phase), pool, candidates, tie_seed)
        if phase == VALID:
            ranking.kept = {}
        return ranking

    def rank(self, scorer: Scorer, k: int, pairs: int, total_rank: bool = False, progress: bool = False) -> Ranked:
        """Rank about ``pairs`` user-item pairs at a time. Under torchrun, processes share the blocks."""
        width = (
            len(self.pool)
            if self.candidates is None or scorer.whole_rows
            else self.candidates.nnz // len(self.users) + 1
        )
        step = max(1, pairs // width)
        blocks = [self.users[start : start + step] for start in range(0, len(self.users), step)]
        tie_hashes = None
        if self.tie_seed is not None:
            tie_hashes = [
                id_hashes(ids, self.tie_seed) for ids in (self.task.events.user_ids, self.task.events.item_ids)
            ]

        def rank_in_parts(users: np.ndarray) -> list[Tensor]:
            return list(
                in_blocks(
                    lambda rows: self._rank_block(scorer, users[rows], k, total_rank, tie_hashes), len(users), step
                )
            )

        mine = tqdm(distributed.share(blocks), "Ranking", leave=False, disable=not progress)
        done = [torch.cat(rank_in_parts(users)) for users in mine]
        if distributed.size() > 1:
            done = distributed.collect([block.cpu() for block in done])
        items, hits, ranks = torch.cat(done).cpu().split([k, k, 3], 1)
        return Ranked(items.long(), hits.bool(), ranks)

    def _block(self, scorer: Scorer, users: np.ndarray) -> UserBlock:
        key = (scorer.device, scorer.reads_history, users.tobytes())
        if self.kept and key in self.kept:
            return self.kept[key]
        queries = Queries(upload(users, scorer.device), self.histories.take(users) if scorer.reads_history else None)
        candidates = None if self.candidates is None else self.candidates[users]
        block = UserBlock(queries, self.held_out[users], candidates, self.pool, self.hidden[users])
        if self.kept is not None and scorer.device.type != "cpu":
            self.kept[key] = block
        return block

    def _rank_block(
        self,
        scorer: Scorer,
        users: np.ndarray,
        k: int,
        total_rank: bool,
        tie_hashes: list[np.ndarray] | None,
    ) -> Tensor:
        """The three parts of ``Ranked`` side by side, so that they leave the device in one piece."""
        block = self._block(scorer, users)
        scores, items = block.scores(scorer)
        # Move the held-out items to columns after all others, so that every tie goes against them.
        own_scores = scores.new_full((len(users), block.most_held_out), -torch.inf)
        own_items = torch.zeros_like(own_scores, dtype=torch.long)
        own_scores[block.rows, block.positions] = scores[block.rows, block.columns]
        own_items[block.rows, block.positions] = items[block.rows, block.columns]
        scores[block.rows, block.columns] = scores.new_full((), -torch.inf)

        counts = block.counts.double()
        ranks = torch.stack([0 * counts, 0 * counts, counts], 1)
        if total_rank:  # as in RecBole's GAUC, a tie counts half
            ordered = scores.sort(1).values
            below = torch.searchsorted(ordered, own_scores) + torch.searchsorted(ordered, own_scores, right=True)
            above = ((scores.shape[1] - below / 2) * (own_items > 0)).double().sum(1)
            ranks[:, 0] = above + counts * (counts + 1) / 2
            ranks[:, 1] = (scores > -torch.inf).sum(1) + counts

        if tie_hashes is None:
            scores, best = top_k(scores, k)
            items = items.gather(1, best)
        others = scores.shape[1]
        scores = torch.cat([scores, own_scores], 1)
        items = torch.cat([items, own_items], 1)
        order = torch.arange(scores.shape[1], device=scores.device).expand_as(scores)
        if tie_hashes is not None:
            drawn = pair_hashes(
                tie_hashes[0][users].repeat(items.shape[1]), tie_hashes[1][items.flatten().cpu().numpy()]
            )
            order = upload(drawn.reshape(items.shape).argsort(1), scores.device)
        values, best = top_k(scores.gather(1, order), k)
        best = order.gather(1, best)
        real = values > -torch.inf
        lists = (items.gather(1, best) * real, (best >= others) & real)
        return torch.cat([*(F.pad(part.double(), (0, k - best.shape[1])) for part in lists), ranks], 1)
