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
"""A mask of the users or items that the model was built on, and everyone's attributes."""


def _inner_rows(built_on: np.ndarray) -> np.ndarray:
    """Each one's row in a model that was ``built_on`` some, counted from 1. The others get 0."""
    return built_on.cumsum() * built_on


class WithUnseenIds(Scorer):
    """A scorer for all the ids, around an ``inner`` one that numbers only those that it was built on.

    The others reach ``inner`` as cold-start users or items. If it cannot serve new items, they score lowest.
    """

    def __init__(self, inner: Scorer, users: TrainedRows, items: TrainedRows) -> None:
        super().__init__(inner.device)
        self.inner = inner
        self.serves = inner.serves
        self.reads_history = inner.reads_history
        self.explains = inner.explains
        self.whole_rows = inner.whole_rows
        self.needs_user = inner.needs_user

        built_on_users, self.user_attributes = users
        built_on_items, self.item_attributes = items
        self.inner_user_rows = _inner_rows(built_on_users)
        self.inner_item_rows = _inner_rows(built_on_items)
        self._inner_columns = upload(self.inner_item_rows, self.device)

        self._unseen_rows = np.flatnonzero(~built_on_items)[1:]  # without the padding in row 0
        unknown_rows = upload(np.zeros_like(self._unseen_rows), self.device)
        self._unseen_items = Items(unknown_rows, self.item_attributes[self._unseen_rows])
        self._renumbered_items = WeakKeyDictionary[Items, Items]()

    def _inner_queries(self, queries: Queries) -> Queries:
        """The ``queries`` in the numbering of ``inner``."""
        return queries.cached(self._numbering, lambda: self._renumbered(queries))

    @cached_property
    def _numbering(self) -> tuple[object, ...]:
        """A key for this numbering, by which scorers of the same data share their renumbered queries."""
        return self.inner_user_rows.tobytes(), self.inner_item_rows.tobytes(), self.serves

    def _renumbered(self, queries: Queries) -> Queries:
        rows = queries.users.cpu().numpy()
        inner_rows = self.inner_user_rows[rows]
        attributes = queries.attributes
        if attributes is None and "new_users" in self.serves and not inner_rows.all():
            attributes = self.user_attributes[rows]
        history = queries.history
        if history:
            history = history.renumbered(self.inner_item_rows)
        return replace(queries, users=upload(inner_rows, self.device), history=history, attributes=attributes)

    def _inner_items(self, items: Items) -> Items:
        """The ``items`` in the numbering of ``inner``. The same object each time lets it keep what it computed."""
        if items not in self._renumbered_items:
            rows = items.rows.cpu().numpy()
            attributes = items.attributes
            if attributes is None and "new_items" in self.serves and not self.inner_item_rows[rows].all():
                attributes = self.item_attributes[rows]
            self._renumbered_items[items] = Items(self._inner_columns[items.rows], attributes)
        return self._renumbered_items[items]

    def scores(self, queries: Queries, items: Items | None = None) -> Tensor:
        queries = self._inner_queries(queries)
        if items is not None:
            return self.inner.scores(queries, self._inner_items(items))

        scores = self.inner.scores(queries).index_select(1, self._inner_columns)
        unseen = upload(self._unseen_rows, self.device)
        if len(unseen) and "new_items" in self.serves:
            return scores.index_copy_(1, unseen, self.inner.scores(queries, self._unseen_items))
        return scores.index_fill_(1, unseen, torch.finfo(scores.dtype).min)

    def pair_scores(self, queries: Queries, owners: Tensor, items: Items) -> Tensor:
        return self.inner.pair_scores(self._inner_queries(queries), owners, self._inner_items(items))

    def factors(self, queries: Queries, items: Items) -> Factors | None:
        return self.inner.factors(self._inner_queries(queries), self._inner_items(items))

    def item_vectors(self, items: Items) -> Tensor | None:
        return self.inner.item_vectors(self._inner_items(items))

    def attribute_vectors(self, queries: Queries, items: Items) -> tuple[Tensor, Tensor] | None:
        return self.inner.attribute_vectors(self._inner_queries(queries), self._inner_items(items))
