"""The inner hold-out: training events that the rest of CoupledCFPlus has not seen, on which its blend is fitted."""

from dataclasses import fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recbole_coupledcf.data.attributes.table import AttributeTable
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.data.task import TEST, TRAIN, VALID, Task
from recbole_coupledcf.models.plus.blend import BlendExamples
from recbole_coupledcf.models.plus.counts import Counts
from recbole_coupledcf.models.plus.network import PlusNetwork
from recbole_coupledcf.models.plus.new_users import NewUserScorer
from recbole_coupledcf.models.plus.options import PlusOptions
from recbole_coupledcf.models.plus.scorer import PlusScorer
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.runtime.devices import upload
from recbole_coupledcf.scoring.contract import Queries
from recbole_coupledcf.scoring.lists import entry_positions, hide

_CANDIDATES = 64
_TARGETS_THAT_COUNT = 10  # a user weighs as much as one target, until they have more than a top list can hold
_PAIRS_AT_ONCE_ON_CPU = 1 << 21
_PAIRS_AT_ONCE_ON_GPU = 1 << 24
_FEWEST_FITS = 2
_MOST_FITS = 5
_TOLERANCE = 0.02  # a fit that ranks within this share of the best before it is the last


class _TopLists(NamedTuple):
    """Some users' first candidates ``[n, k]``, best first. ``BlendExamples`` describes the last two fields."""

    queries: Queries
    columns: Tensor
    targets: Tensor
    negatives: Tensor


class InnerHoldout:
    """Training events held out to fit the blend. ``task`` and ``test_users`` come from ``inner_split``.

    It has its own counts, without the ``held_out`` events. The network must not have trained on those either.
    """

    def __init__(
        self,
        task: Task,
        test_users: np.ndarray,
        users: Entities,
        items: Entities,
        table: AttributeTable,
        options: PlusOptions,
    ) -> None:
        self.task = task
        self.test_users = test_users
        self.held_out = task.phase != TRAIN
        self.users = _without_cold_ids(users, task.warm_users)
        self.items = _without_cold_ids(items, task.warm_items)
        self.table = table
        self.options = options

        tested = task.of_users(test_users)
        self.histories = tested.histories(TEST)
        self.targets = tested.targets(TEST)
        self.hidden = tested.hidden(TEST)
        self.pool = task.pool(TEST)

    @cached_property
    def closed_forms(self) -> tuple[NewUserScorer, Counts]:
        """The network's ``new_users`` and ``counts``, fitted without the held-out events."""
        unrated = replace(self.task, events=replace(self.task.events, rating=None))
        histories = unrated.training().histories(VALID)
        table = replace(self.table, warm=self.table.warm & self.task.warm_items)
        device = self.users.ids.device
        options = self.options
        users = self.users.to(torch.device("cpu"))
        items = self.items.to(torch.device("cpu"))

        new_users = NewUserScorer(options.new_user_size, users, items)
        counts = Counts(items)
        new_users.fit(histories.matrix(len(items)), users, items, options.new_user_l2)
        counts.fit(histories, table, options, device)
        return new_users.to(device), counts.to(device)

    def fit(self, network: PlusNetwork) -> None:
        """Fit the blend on the items that it ranks first, and again with those added that it then ranks first.

        A fit knows nothing of the other items, and may lift the wrong ones. So each is judged by ranking them all, and
        the best weights stay. Those that give the network's own score take part, so the blend never ranks below it.
        """
        blend = network.blend
        assert blend
        scorer = PlusScorer(network, self.users, self.items, lambda: self.histories)
        scorer.new_users, scorer.counts = self.closed_forms
        blend.set_length_range(self.histories.lengths[self.test_users])

        best_dcg = 0.0
        best_weights = blend.unfitted()
        current_weights = blend.flat()
        if not current_weights.equal(best_weights):  # otherwise the first round below judges the unfitted blend
            blend.assign(best_weights)
            best_dcg = _dcg(self._top_lists(scorer))
            blend.assign(current_weights)

        examples: list[BlendExamples] = []
        for fits in range(_MOST_FITS + 1):
            top_lists = self._top_lists(scorer)
            dcg = _dcg(top_lists)
            converged = fits >= _FEWEST_FITS and abs(dcg - best_dcg) <= _TOLERANCE * best_dcg
            if dcg >= best_dcg:
                best_dcg = dcg
                best_weights = blend.flat()
            if converged or fits == _MOST_FITS or not (top_lists or examples):
                break
            examples += [scorer.blend_examples(*block) for block in top_lists]
            blend.fit(_concatenated(examples))
        blend.assign(best_weights)

    @cached_property
    def _blocks(self) -> list[tuple[np.ndarray, Queries]]:
        """The test users, a block at a time, with their queries."""
        ids = self.users.ids
        pairs_at_once = _PAIRS_AT_ONCE_ON_CPU if ids.is_cpu else _PAIRS_AT_ONCE_ON_GPU
        pair_count = len(self.test_users) * len(self.items)
        block_count = min(len(self.test_users), 1 + pair_count // pairs_at_once)
        blocks = np.array_split(self.test_users, block_count)
        return [(users, Queries(upload(users, ids.device), self.histories.take(users))) for users in blocks]

    def _top_lists(self, scorer: PlusScorer) -> list[_TopLists]:
        """Rank the whole catalogue for every block of test users."""
        blocks = [self._rank_block(scorer, users, queries) for users, queries in self._blocks]
        return [block for block in blocks if block is not None]

    def _rank_block(self, scorer: PlusScorer, users: np.ndarray, queries: Queries) -> _TopLists | None:
        """The top lists of the ``users`` who have a target in theirs. The others say nothing about a list's top."""
        device = scorer.device
        scores = hide(scorer.scores(queries), self.pool, Histories.of_rows(self.hidden[users]))
        targets = self.targets[users]
        is_target = torch.zeros_like(scores, dtype=torch.bool)
        rows, columns, _ = entry_positions(targets, device)
        is_target[rows, columns] = True
        if TEST in self.task.candidates:  # the protocol ranks the targets among sampled items only
            is_candidate = is_target.clone()
            rows, columns, _ = entry_positions(self.task.candidates[TEST][users], device)
            is_candidate[rows, columns] = True
            scores.masked_fill_(~is_candidate, -torch.inf)

        top_scores, top_columns = scores.topk(min(_CANDIDATES, scores.shape[1]))
        is_ranked = top_scores > -torch.inf
        hits = is_target.gather(1, top_columns) & is_ranked
        kept = hits.any(1).nonzero()[:, 0]
        if len(kept) == 0:
            return None

        target_counts = upload(targets.getnnz(1).clip(1, _TARGETS_THAT_COUNT), device)
        target_weights = hits / target_counts[:, None]
        negatives = ~hits & is_ranked
        return _TopLists(Queries(queries.users[kept]), top_columns[kept], target_weights[kept], negatives[kept])


def _without_cold_ids(entities: Entities, warm: np.ndarray) -> Entities:
    """The users or items, with an id of 0 for those that are not ``warm``."""
    return replace(entities, ids=entities.ids * torch.from_numpy(warm).to(entities.ids.device))


def _dcg(top_lists: list[_TopLists]) -> float:
    """The discounted cumulative gain of the lists, summed over their users."""
    gains = []
    for block in top_lists:
        hits_by_rank = block.targets.sum(0).cpu()
        discounts = torch.arange(2, len(hits_by_rank) + 2).log2().reciprocal()
        gains.append(float(hits_by_rank @ discounts))
    return sum(gains)


def _concatenated(parts: list[BlendExamples]) -> BlendExamples:
    """All the examples as one batch, in which ``repeated`` counts positions from the start of the whole."""
    shifted = []
    start = 0
    for part in parts:
        shifted.append(replace(part, repeated=part.repeated + start))
        start += part.targets.numel()

    columns = {}
    for field in fields(BlendExamples):
        columns[field.name] = torch.cat([getattr(part, field.name) for part in shifted])
    return BlendExamples(**columns)
