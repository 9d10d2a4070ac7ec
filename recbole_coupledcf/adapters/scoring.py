"""The scorer of any RecBole model."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from recbole.data import Interaction
from torch import Tensor

from recbole_coupledcf.adapters.dataset import TaskDataset
from recbole_coupledcf.adapters.features import Joiner
from recbole_coupledcf.adapters.intercept import LastProduct, Tables, before_sigmoid, swapped
from recbole_coupledcf.adapters.sequences import Prefixes
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.runtime.devices import upload
from recbole_coupledcf.runtime.memory import bytes_per_pair, in_blocks, pairs_per_step
from recbole_coupledcf.scoring.contract import Factors, Items, Queries, Scorer, refuse_given

Batches = Callable[[Tensor, Tensor | None], Interaction]
"""From the numbers of some queries, and perhaps an item for each, to the model's input."""
_AT_TEST = ("inverse_itemseq",)


def depth(model: object, method: str) -> float:
    """How many steps up the model's classes the method is defined."""
    return next((steps for steps, kind in enumerate(type(model).__mro__) if method in vars(kind)), math.inf)


class RecBoleScorer(Scorer):
    """Through ``full_sort_predict``, unless the model has none or a subclass has changed ``predict`` since."""

    def __init__(self, model: Any, dataset: TaskDataset, options: Options, device: torch.device) -> None:
        super().__init__(device)
        self.model = model
        self.dataset = dataset
        self.join = Joiner(dataset, device)
        self.items = torch.arange(dataset.item_num, device=device)
        self.whole_rows = depth(model, "full_sort_predict") <= depth(model, "predict")
        self._fast_ranker = options.spec.fast_ranker if options.tuned else None
        self._step = 0
        fills = options.spec.history_tables if self.whole_rows else None
        self._tables: Tables | None = resolve_name(fills)(model, dataset) if fills else None
        self.reads_history = bool(self._tables)
        if self._tables and not options.spec.built_in and not self._tables_agree():
            self._tables = None
            self.reads_history = False

    def _tables_agree(self) -> bool:
        """Whether a subclass has left its parent's tables as they were, so that ours may stand in for them."""
        users = np.flatnonzero(self.dataset.histories.lengths)[:8]
        queries = Queries(torch.from_numpy(users).to(self.device))
        try:
            given = self.scores(replace(queries, history=self.dataset.histories.take(users)))
        except (AttributeError, LookupError, TypeError, ValueError, RuntimeError):
            return False
        return torch.allclose(given, self.scores(queries), rtol=1e-3, atol=1e-4)

    @cached_property
    def _ranker(self) -> Callable[[Tensor], Tensor] | None:
        return resolve_name(self._fast_ranker)(self.model, self.join, self.items) if self._fast_ranker else None

    def _batches(self, queries: Queries) -> Batches:
        return lambda owners, items: self.join(queries.users[owners], items)

    def _refuse_unread(self, queries: Queries, items: Items | None) -> None:
        refuse_given(history=None if self.reads_history else queries.history, attributes=queries.attributes)
        refuse_given(attributes=items and items.attributes)

    @torch.no_grad()
    def scores(self, queries: Queries, items: Items | None = None) -> Tensor:
        self._refuse_unread(queries, items)
        if items is not None:
            return self.scores(queries)[:, items.rows]
        if self._ranker:
            return self._ranker(queries.users)
        owners = torch.arange(len(queries.users), device=self.device)
        count = len(self.items)
        if self.whole_rows:
            with swapped(self.model, self._tables(queries.history) if self._tables and queries.history else {}):
                scores = self._call(self.model.full_sort_predict, self._batches(queries)(owners, None))
            scores = scores.to(self.device, copy=True)  # a model may return scores that it keeps
        else:
            scores = self._predict(queries, owners.repeat_interleave(count), self.items.repeat(len(owners)))
        return (scores if scores.is_floating_point() else scores.double()).view(len(owners), -1)

    @torch.no_grad()
    def pair_scores(self, queries: Queries, owners: Tensor, items: Items) -> Tensor:
        if self.whole_rows:  # a model that can score a whole row is often far slower pair by pair
            return super().pair_scores(queries, owners, items)
        self._refuse_unread(queries, items)
        return self._predict(queries, owners, items.rows)

    def _product(self, queries: Queries) -> tuple[Tensor, Tensor, Tensor] | None:
        """The two sides of the last product over all items that scoring computes, and what the scores add to it."""
        with LastProduct(len(queries.users), len(self.items)) as last:
            scores = self.scores(queries)
        return last.sides and (*last.sides, scores - last.sides[0] @ last.sides[1].T)

    @cached_property
    def _item_side(self) -> Tensor | None:
        """The items' vectors and biases, if those alone give the scores of two groups of users."""
        users = torch.from_numpy(np.flatnonzero(self.dataset.histories.lengths)).to(self.device)
        if not self.whole_rows or self.dataset.config.options.spec.closed_form or self._fast_ranker:
            return None
        if not ((one := self._product(Queries(users[:3]))) and (other := self._product(Queries(users[-5:])))):
            return None
        rest = torch.cat([one[2], other[2]])[:, 1:]
        size = (one[0] @ one[1].T).abs().max()
        if not torch.equal(one[1], other[1]) or not (rest - rest[0]).abs().max() <= 1e-4 * size:
            return None
        return torch.cat([one[1], one[2][0, :, None].nan_to_num(neginf=0)], 1)

    @torch.no_grad()
    def factors(self, queries: Queries, items: Items) -> Factors | None:
        if self._item_side is None or not (product := self._product(queries)):
            return None
        return Factors(F.pad(product[0], (0, 1), value=1.0), self._item_side[items.rows])

    @torch.no_grad()
    def item_vectors(self, items: Items) -> Tensor | None:
        return None if self._item_side is None else self._item_side[items.rows, :-1]

    def _call(self, predict: Callable[[Any], Tensor], batch: Interaction) -> Tensor:
        scores, self.gives_logits = before_sigmoid(predict, batch)
        return scores

    def _predict(self, queries: Queries, owners: Tensor, items: Tensor) -> Tensor:
        batches = self._batches(queries)

        def score(rows: slice) -> Tensor:
            return self._call(self.model.predict, batches(owners[rows], items[rows]))

        self._step = self._step or pairs_per_step(self.device, bytes_per_pair(score))
        return torch.cat(list(in_blocks(score, len(owners), self._step))).to(self.device)


class SequentialScorer(RecBoleScorer):
    """RecBole's sequential models cannot take an empty list, so someone without a history scores 0 for every item."""

    def __init__(self, model: Any, dataset: TaskDataset, options: Options, device: torch.device) -> None:
        super().__init__(model, dataset, options, device)
        self.reads_history = True
        self.config = dataset.config

    def _history(self, queries: Queries) -> Histories:
        return queries.history or self.dataset.histories.take(queries.users.cpu().numpy())

    def _prefixes(self, queries: Queries) -> Prefixes:
        key = (Prefixes, id(self.config))
        return queries.kept(key, lambda: Prefixes(self.config, self._history(queries), self.device))

    def _batches(self, queries: Queries) -> Batches:
        prefixes = self._prefixes(queries)
        lists = prefixes.before(torch.arange(len(queries.users), device=self.device), prefixes.offsets[1:])
        lists[prefixes.length_field].clamp_(min=1)
        lists[self.model.ITEM_SEQ][:, 0].clamp_(min=1)

        def batch(owners: Tensor, items: Tensor | None) -> Interaction:
            found = self.join(queries.users[owners], torch.zeros_like(owners) if items is None else items)
            found.update(Interaction({name: column[owners] for name, column in lists.items()}))
            # The other transforms only make training targets.
            return self.config.batch_transform(self.dataset, found) if self.config["transform"] in _AT_TEST else found

        return batch

    def _has_history(self, queries: Queries) -> Tensor:
        return upload(self._history(queries).lengths > 0, self.device)

    def scores(self, queries: Queries, items: Items | None = None) -> Tensor:
        return super().scores(queries, items).masked_fill_(~self._has_history(queries)[:, None], 0)

    def pair_scores(self, queries: Queries, owners: Tensor, items: Items) -> Tensor:
        return super().pair_scores(queries, owners, items).masked_fill_(~self._has_history(queries)[owners], 0)
