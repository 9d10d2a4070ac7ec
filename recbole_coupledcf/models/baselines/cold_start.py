"""The closed forms for new users and for new items."""

from typing import Any

import numpy as np
import torch
from recbole.config import Config
from scipy import sparse
from scipy.linalg import solve
from sklearn.preprocessing import normalize
from torch import Tensor

from recbole_coupledcf.models.baselines.closed_form import ClosedForm
from recbole_coupledcf.nn.bags import Bags, dense, times
from recbole_coupledcf.scoring.contract import Queries


class AttributeRidge(ClosedForm):
    """Ridge regression, with an intercept, from a user's attributes to whether they have each item."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.x = self.tables["user"].matrix.astype(np.float64)
        trained = np.diff(self.interactions.indptr) > 0
        x = self.x[trained]
        y = self.interactions[trained].sign().astype(np.float64)
        x_mean = np.asarray(x.mean(0))
        y_mean = np.asarray(y.mean(0))
        gram = (x.T @ x).toarray() - x.shape[0] * x_mean.T @ x_mean + config["reg_weight"] * np.eye(x.shape[1])
        weights = solve(gram, (x.T @ y).toarray() - x.shape[0] * x_mean.T @ y_mean, assume_a="sym")
        self.weights, self.intercept = (
            torch.from_numpy(part).contiguous().to(self.device) for part in (weights, y_mean - x_mean @ weights)
        )

    def scores(self, queries: Queries) -> Tensor:
        x = self.x[queries.users.cpu().numpy()] if queries.attributes is None else queries.attributes
        return times(x, self.weights) + self.intercept


class AttributeCosine(ClosedForm):
    """The cosine between an item's attributes and the sum of those of the user's items, each of unit length."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        table = self.tables["item"]
        trained = np.unique(self.interactions.indices)
        self.idf = sparse.diags(table.column_weights(trained, config["idf_exponent"], config["text_weight"]))
        self.x = normalize(table.matrix.astype(np.float64) @ self.idf)
        self.known = Bags.of_matrix(self.x, self.device)

    def _tastes(self, queries: Queries) -> Tensor:
        """``[attributes, users]``."""
        return dense(normalize(self.history(queries).matrix(self.n_items) @ self.x).T.tocsr(), self.device).double()

    def scores(self, queries: Queries) -> Tensor:
        return self.known.times(self._tastes(queries)).T

    def new_item_scores(self, queries: Queries, attributes: sparse.csr_matrix) -> Tensor:
        return times(normalize(attributes @ self.idf), self._tastes(queries)).T
