"""Fitting CoupledCFPlus's blend on training events that its parts have not been shown."""

from dataclasses import fields, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recbole_coupledcf.data.attributes.table import AttributeTable
from recbole_coupledcf.data.task import TEST, TRAIN, VALID, Task
from recbole_coupledcf.nn.blend import Examples
from recbole_coupledcf.nn.counts import Counts
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.new_users import NewUserScorer
from recbole_coupledcf.nn.plus import PlusNetwork
from recbole_coupledcf.options.networks import PlusOptions
from recbole_coupledcf.scoring.contract import Queries
from recbole_coupledcf.scoring.lists import cells, open_scores
from recbole_coupledcf.scoring.plus import PlusScorer

_CANDIDATES = 64
_TARGETS_THAT_COUNT = 10  # a user weighs as much as one target, until they have more than a top list can hold
_PAIRS_AT_ONCE = 1 << 21


class Rehearsal:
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
        self.task, self.asked, self.withheld, device = task, asked, task.phase != TRAIN, users.ids.device
        self.users, self.items = (
            replace(side, ids=side.ids * torch.from_numpy(warm).to(device))
            for side, warm in ((users, task.warm_users), (items, task.warm_items))
        )
        self.table, self.options = table, options
        theirs = task.of_users(asked)
        self.histories, self.targets, self.hidden = theirs.histories(TEST), theirs.targets(TEST), theirs.hidden(TEST)
        self.pool = task.pool(TEST)

    @cached_property
    def closed_forms(self) -> tuple[NewUserScorer, Counts]:
        unrated = replace(self.task, events=replace(self.task.events, rating=None))
        shown, device, options = unrated.training().histories(VALID), self.users.ids.device, self.options
        users, items = (side.to(torch.device("cpu")) for side in (self.users, self.items))
        new_users, counts = NewUserScorer(options.new_user_size, users, items), Counts(items)
        new_users.fit(shown.matrix(len(items)), users, items, options.new_user_l2)
        counts.fit(shown, replace(self.table, warm=self.table.warm & self.task.warm_items), options, device)
        return new_users.to(device), counts.to(device)

    def fit(self, network: PlusNetwork, rounds: int = 2) -> None:
        """Fit the blend on the items that it ranks first, and again on those that it then ranks first."""
        assert network.blend
        scorer = PlusScorer(network, self.users, self.items, lambda: self.histories)
        scorer.new_users, scorer.counts = self.closed_forms
        network.blend.cover(self.histories.lengths[self.asked])
        blocks = np.array_split(
            self.asked, min(len(self.asked), 1 + len(self.asked) * len(self.items) // _PAIRS_AT_ONCE)
        )
        for _ in range(rounds):
            if parts := [part for users in blocks if (part := self._examples(scorer, users))]:
                network.blend.fit(_joined(parts))

    def _examples(self, scorer: PlusScorer, users: np.ndarray) -> Examples | None:
        """Of the users with a target among their candidates. The others say nothing about the top of a list."""
        rows, device = torch.from_numpy(users).to(scorer.device), scorer.device
        scores = open_scores(scorer, Queries(rows), None, self.pool, self.hidden[users])
        wanted = torch.zeros_like(scores, dtype=torch.bool)
        wanted[cells(self.targets[users], device)[:2]] = True
        if TEST in self.task.candidates:
            listed = wanted.clone()
            listed[cells(self.task.candidates[TEST][users], device)[:2]] = True
            scores.masked_fill_(~listed, -torch.inf)
        values, columns = scores.topk(min(_CANDIDATES, scores.shape[1]))
        hits = wanted.gather(1, columns) & (values > -torch.inf)
        if not len(kept := hits.any(1).nonzero()[:, 0]):
            return None
        targets, rivals = (
            hits / wanted.sum(1, keepdim=True).clamp(1, _TARGETS_THAT_COUNT),
            ~hits & (values > -torch.inf),
        )
        return scorer.terms(Queries(rows[kept]), columns[kept], targets[kept], rivals[kept])


def _joined(parts: list[Examples]) -> Examples:
    starts = np.cumsum([0, *(part.targets.numel() for part in parts[:-1])])
    parts = [replace(part, repeated=part.repeated + int(start)) for part, start in zip(parts, starts, strict=True)]
    columns: list[list[Tensor]] = [[getattr(part, field.name) for part in parts] for field in fields(Examples)]
    return Examples(*map(torch.cat, columns))
