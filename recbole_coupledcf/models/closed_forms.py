"""Baselines that are complete once they are built."""

from typing import Any

import numpy as np
import torch
from recbole.config import Config
from recbole.data import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType, ModelType
from scipy import sparse
from scipy.linalg import solve
from sklearn.preprocessing import normalize
from torch import Tensor, nn

from recbole_coupledcf.adapters.attributes import attribute_tables
from recbole_coupledcf.options.registry import entry_of
from recbole_coupledcf.scoring.contract import Items, Queries, Scorer, refuse_given


class ClosedForm(GeneralRecommender):
    """Subclasses give ``scores(queries) -> [n, items]``, and ``new_item_scores`` if they serve new items."""

    input_type = InputType.POINTWISE
    type = ModelType.TRADITIONAL

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.placeholder = nn.Parameter(torch.zeros(1))  # RecBole's trainer cannot build an optimiser without one
        self.interactions = dataset.inter_matrix(form="csr")
        self.spec, self.tables = entry_of(self), attribute_tables(dataset, entry_of(self))

    def scores(self, queries: Queries) -> np.ndarray:
        raise NotImplementedError

    def new_item_scores(self, queries: Queries, attributes: sparse.csr_matrix) -> np.ndarray:
        raise NotImplementedError

    def make_scorer(self) -> Scorer:
        return _ClosedFormScorer(self)

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        return self.make_scorer().scores(Queries(interaction[self.USER_ID])).reshape(-1)

    def predict(self, interaction: Interaction) -> Tensor:
        users, owners = interaction[self.USER_ID].unique(return_inverse=True)
        return self.make_scorer().pair_scores(Queries(users), owners, Items(interaction[self.ITEM_ID]))


class _ClosedFormScorer(Scorer):
    def __init__(self, model: ClosedForm) -> None:
        super().__init__(model.device)
        self.model, self.serves = model, model.spec.serves

    def scores(self, queries: Queries, items: Items | None = None) -> Tensor:
        refuse_given(
            history=None if "history" in self.model.spec.inputs else queries.history,
            attributes=None if "new_users" in self.serves else queries.attributes,
        )
        if items is None:
            scores = self.model.scores(queries)
        elif items.attributes is not None and "new_items" in self.serves:
            scores = self.model.new_item_scores(queries, items.attributes)
        else:
            refuse_given(attributes=items.attributes)
            scores = self.model.scores(queries)[:, items.rows.cpu().numpy()]
        return torch.tensor(scores, dtype=torch.float32).contiguous().to(self.device)


class Pop(ClosedForm):
    """The number of training interactions. RecBole's own counts an item once per batch, negatives included."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.counts = np.asarray(self.interactions.sum(0))

    def scores(self, queries: Queries) -> np.ndarray:
        return self.counts.repeat(len(queries.users), 0)


class AttributeRidge(ClosedForm):
    """Ridge regression, with an intercept, from a user's attributes to whether they have each item."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.x = self.tables["user"].matrix.astype(np.float64)
        trained = np.diff(self.interactions.indptr) > 0
        x, y = self.x[trained], self.interactions[trained]
        x_mean, y_mean = np.asarray(x.mean(0)), np.asarray(y.mean(0))
        gram = (x.T @ x).toarray() - x.shape[0] * x_mean.T @ x_mean + config["reg_weight"] * np.eye(x.shape[1])
        self.weights = solve(gram, (x.T @ y).toarray() - x.shape[0] * x_mean.T @ y_mean, assume_a="sym")
        self.intercept = y_mean - x_mean @ self.weights

    def scores(self, queries: Queries) -> np.ndarray:
        x = self.x[queries.users.cpu().numpy()] if queries.attributes is None else queries.attributes
        return x @ self.weights + self.intercept


class AttributeCosine(ClosedForm):
    """The cosine between an item's attributes and the sum of those of the user's items, each of unit length."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        x = self.tables["item"].matrix.astype(np.float64)
        trained = x[np.unique(self.interactions.indices)]
        idf = 1 + np.log((1 + trained.shape[0]) / (1 + trained.getnnz(0)))
        self.idf = sparse.diags(idf ** config["idf_exponent"])
        self.x = normalize(x @ self.idf)

    def _tastes(self, queries: Queries) -> np.ndarray:
        if queries.history is None:
            had = self.interactions[queries.users.cpu().numpy()]
        else:
            history = queries.history.cpu().numpy()
            entries = np.ones(np.count_nonzero(history)), (history.nonzero()[0], history[history > 0])
            had = sparse.csr_matrix(entries, shape=(len(history), self.n_items))
        return normalize(had @ self.x).toarray()

    def scores(self, queries: Queries) -> np.ndarray:
        return (self.x @ self._tastes(queries).T).T

    def new_item_scores(self, queries: Queries, attributes: sparse.csr_matrix) -> np.ndarray:
        return (normalize(attributes @ self.idf) @ self._tastes(queries).T).T
