"""Baselines that are a matrix of item-to-item weights."""

from typing import Any

import numpy as np
from recbole.config import Config
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.models.baselines.closed_form import ClosedForm
from recbole_coupledcf.models.baselines.item_weights import ItemWeights
from recbole_coupledcf.scoring.contract import Queries


class EASE(ClosedForm):
    """Steck, WWW 2019. It gives the scores of RecBole's, from any history, and has a form for large catalogues."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.config = config
        self.weights = ItemWeights(*self.examples(), config["reg_weight"], config["max_dense_items"], self.device)

    def examples(self) -> tuple[csr_matrix, csr_matrix | None]:
        return self.interactions.sign(), None

    def inputs(self, histories: Histories) -> csr_matrix:
        return histories.matrix(self.n_items).sign()

    def scores(self, queries: Queries) -> Tensor:
        return self.weights(self.inputs(self.history(queries)))


class RecentEASE(EASE):
    """EASE's weights, on a history in which each later event fades an item by ``recency_decay``."""

    def inputs(self, histories: Histories) -> csr_matrix:
        weights = (self.config["recency_decay"] ** histories.ages).astype(np.float32)
        return histories.keep(weights > 1e-12).matrix(self.n_items, weights[weights > 1e-12])


class NextItemRidge(EASE):
    """Ridge regression from a history to the next item. The k-th latest item has the weight ``k ** -recency_power``."""

    def _before(self, histories: Histories, owners: np.ndarray, ends: np.ndarray) -> csr_matrix:
        lengths = np.minimum(ends - histories.offsets[owners], self.config["history_length"])
        offsets = np.r_[0, lengths.cumsum()]
        back = np.arange(1, offsets[-1] + 1) - offsets[:-1].repeat(lengths)
        weights = np.arange(1, self.config["history_length"] + 1, dtype=np.float32) ** -self.config["recency_power"]
        return Histories(offsets, histories.items[ends.repeat(lengths) - back]).matrix(self.n_items, weights[back - 1])

    def examples(self) -> tuple[csr_matrix, csr_matrix | None]:
        items = self.histories.items
        next_items = Histories(np.arange(len(items) + 1), items).matrix(self.n_items)
        return self._before(self.histories, self.histories.owners, np.arange(len(items))), next_items

    def inputs(self, histories: Histories) -> csr_matrix:
        return self._before(histories, np.arange(len(histories)), histories.offsets[1:])
