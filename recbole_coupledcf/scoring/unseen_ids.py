"""Scoring for all of a data set's ids with a model that was built on some of them."""

from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.runtime.devices import upload
from recbole_coupledcf.scoring.contract import Factors, Items, Queries, Scorer

TrainedRows = tuple[np.ndarray, csr_matrix]
"""Which users or items the model was built on, and everyone's attributes."""


class WithUnseenIds(Scorer):
    """The others reach ``inner`` as newcomers. If it cannot serve new items, they score lowest."""

    def __init__(self, inner: Scorer, users: TrainedRows, items: TrainedRows) -> None:
        super().__init__(inner.device)
        self.inner = inner
        self.user_attributes = users[1]
        self.item_attributes = items[1]
        self.serves = inner.serves
        self.reads_history = inner.reads_history
        self.explains = inner.explains
        self.whole_rows = inner.whole_rows
        self.needs_user = inner.needs_user
        self.user_numbers, self.item_numbers = (built.cumsum() * built for built, _ in (users, items))
        self._columns = self._tensor(self.item_numbers)
        self._late = np.flatnonzero(~items[0])[1:]
        self._late_items = Items(self._tensor(0 * self._late), self.item_attributes[self._late])
        self._own_items = WeakKeyDictionary[Items, Items]()

    def _tensor(self, numbers: np.ndarray) -> Tensor:
        return upload(numbers, self.device)

    def _queries(self, queries: Queries) -> Queries:
        return queries.kept(self._numbering, lambda: self._renumbered(queries))

    @cached_property
    def _numbering(self) -> tuple[object, ...]:
        return self.user_numbers.tobytes(), self.item_numbers.tobytes(), self.serves

    def _renumbered(self, queries: Queries) -> Queries:
        rows = queries.users.cpu().numpy()
        attributes = queries.attributes
        if attributes is None and "new_users" in self.serves and not self.user_numbers[rows].all():
            attributes = self.user_attributes[rows]
        history = queries.history and queries.history.renumbered(self.item_numbers)
        return replace(queries, users=self._tensor(self.user_numbers[rows]), history=history, attributes=attributes)

    def _items(self, items: Items) -> Items:
        if items not in self._own_items:  # the same object lets ``inner`` keep what it computed
            rows = items.rows.cpu().numpy()
            attributes = items.attributes
            if attributes is None and "new_items" in self.serves and not self.item_numbers[rows].all():
                attributes = self.item_attributes[rows]
            self._own_items[items] = Items(self._columns[items.rows], attributes)
        return self._own_items[items]

    def scores(self, queries: Queries, items: Items | None = None) -> Tensor:
        queries = self._queries(queries)
        if items is not None:
            return self.inner.scores(queries, self._items(items))
        scores = self.inner.scores(queries).index_select(1, self._columns)
        late = self._tensor(self._late)
        if len(late) and "new_items" in self.serves:
            return scores.index_copy_(1, late, self.inner.scores(queries, self._late_items))
        return scores.index_fill_(1, late, torch.finfo(scores.dtype).min)

    def pair_scores(self, queries: Queries, owners: Tensor, items: Items) -> Tensor:
        return self.inner.pair_scores(self._queries(queries), owners, self._items(items))

    def factors(self, queries: Queries, items: Items) -> Factors | None:
        return self.inner.factors(self._queries(queries), self._items(items))

    def item_vectors(self, items: Items) -> Tensor | None:
        return self.inner.item_vectors(self._items(items))

    def attribute_vectors(self, queries: Queries, items: Items) -> tuple[Tensor, Tensor] | None:
        return self.inner.attribute_vectors(self._queries(queries), self._items(items))
