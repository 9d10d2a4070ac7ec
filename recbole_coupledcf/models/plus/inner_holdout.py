"""Fitting CoupledCFPlus's blend on training events that its parts have not been shown."""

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
from recbole_coupledcf.scoring.lists import cells, hide

_CANDIDATES = 64
_TARGETS_THAT_COUNT = 10  # a user weighs as much as one target, until they have more than a top list can hold
_PAIRS_AT_ONCE = {True: 1 << 21, False: 1 << 24}  # on a CPU, and on a GPU
_FEWEST_FITS = 2
_MOST_FITS = 5
_SETTLED = 0.02  # a fit that ranks within this share of the best before it is the last


class _Top(NamedTuple):
    """Some users' first candidates ``[n, k]``, best first. ``BlendExamples`` describes the last two."""

    queries: Queries
    columns: Tensor
    targets: Tensor
    rivals: Tensor


class InnerHoldout:
    """It has its own counts, without the ``withheld`` events. The network must not have trained on those either."""

    def __init__(
        self,
        task: Task,
        asked: np.ndarray,
        users: Entities,
        items: Entities,
        table: AttributeTable,
        options: PlusOptions,
    ) -> None:
        self.task = task
        self.asked = asked
        self.withheld = task.phase != TRAIN
        device = users.ids.device
        self.users, self.items = (
            replace(side, ids=side.ids * torch.from_numpy(warm).to(device))
            for side, warm in ((users, task.warm_users), (items, task.warm_items))
        )
        self.table = table
        self.options = options
        theirs = task.of_users(asked)
        self.histories = theirs.histories(TEST)
        self.targets = theirs.targets(TEST)
        self.hidden = theirs.hidden(TEST)
        self.pool = task.pool(TEST)

    @cached_property
    def closed_forms(self) -> tuple[NewUserScorer, Counts]:
        unrated = replace(self.task, events=replace(self.task.events, rating=None))
        shown = unrated.training().histories(VALID)
        device = self.users.ids.device
        options = self.options
        users, items = (side.to(torch.device("cpu")) for side in (self.users, self.items))
        new_users = NewUserScorer(options.new_user_size, users, items)
        counts = Counts(items)
        new_users.fit(shown.matrix(len(items)), users, items, options.new_user_l2)
        counts.fit(shown, replace(self.table, warm=self.table.warm & self.task.warm_items), options, device)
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
        blend.cover(self.histories.lengths[self.asked])
        best = 0.0
        kept = blend.unfitted()
        parts = list[BlendExamples]()
        if not (present := blend.flat()).equal(kept):
            blend.assign(kept)
            best = _gain(self._tops(scorer))
            blend.assign(present)
        for fits in range(_MOST_FITS + 1):
            gain = _gain(tops := self._tops(scorer))
            settled = fits >= _FEWEST_FITS and abs(gain - best) <= _SETTLED * best
            if gain >= best:
                best = gain
                kept = blend.flat()
            if settled or fits == _MOST_FITS or not (tops or parts):
                break
            parts += [scorer.terms(*top) for top in tops]
            blend.fit(_joined(parts))
        blend.assign(kept)

    @cached_property
    def _blocks(self) -> list[tuple[np.ndarray, Queries]]:
        """The users that are asked, a block at a time, with their queries."""
        ids = self.users.ids
        count = min(len(self.asked), 1 + len(self.asked) * len(self.items) // _PAIRS_AT_ONCE[ids.is_cpu])
        blocks = np.array_split(self.asked, count)
        return [(users, Queries(upload(users, ids.device), self.histories.take(users))) for users in blocks]

    def _tops(self, scorer: PlusScorer) -> list[_Top]:
        return [top for block in self._blocks if (top := self._top(scorer, *block))]

    def _top(self, scorer: PlusScorer, users: np.ndarray, queries: Queries) -> _Top | None:
        """Of the users with a target among their candidates. The others say nothing about the top of a list."""
        rows = queries.users
        device = scorer.device
        scores = hide(scorer.scores(queries), self.pool, Histories.of_rows(self.hidden[users]))
        wanted = torch.zeros_like(scores, dtype=torch.bool)
        wanted[cells(targets := self.targets[users], device)[:2]] = True
        if TEST in self.task.candidates:
            listed = wanted.clone()
            listed[cells(self.task.candidates[TEST][users], device)[:2]] = True
            scores.masked_fill_(~listed, -torch.inf)
        values, columns = scores.topk(min(_CANDIDATES, scores.shape[1]))
        hits = wanted.gather(1, columns) & (values > -torch.inf)
        if not len(kept := hits.any(1).nonzero()[:, 0]):
            return None
        counts = upload(targets.getnnz(1).clip(1, _TARGETS_THAT_COUNT), device)
        rivals = ~hits & (values > -torch.inf)
        return _Top(Queries(rows[kept]), columns[kept], (hits / counts[:, None])[kept], rivals[kept])


def _gain(tops: list[_Top]) -> float:
    """The discounted cumulative gain of the lists, summed over their users."""
    by_place = (top.targets.sum(0).cpu() for top in tops)
    return sum(float(hits @ torch.arange(2, len(hits) + 2).log2().reciprocal()) for hits in by_place)


def _joined(parts: list[BlendExamples]) -> BlendExamples:
    starts = np.cumsum([0, *(part.targets.numel() for part in parts[:-1])])
    parts = [replace(part, repeated=part.repeated + int(start)) for part, start in zip(parts, starts, strict=True)]
    columns: list[list[Tensor]] = [[getattr(part, field.name) for part in parts] for field in fields(BlendExamples)]
    return BlendExamples(*map(torch.cat, columns))
