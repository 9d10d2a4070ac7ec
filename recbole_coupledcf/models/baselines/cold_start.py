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
    """Ridge regression, with an intercept, from a user's attributes to whether they have each item.

    ``X [users, attributes]`` and the binary ``Y [users, items]`` cover the users with training events. With ``Xc`` and
    ``Yc`` the same less their column means::

        W = (Xc' Xc + reg_weight I)^-1 Xc' Yc
        scores(x) = x W + (mean(Y) - mean(X) W)
    """

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.user_attributes = self.tables["user"].matrix.astype(np.float64)
        trained = np.diff(self.interactions.indptr) > 0
        x = self.user_attributes[trained]
        y = self.interactions[trained].sign().astype(np.float64)

        weights, intercept = _fit_ridge(x, y, config["reg_weight"])
        self.weights = torch.from_numpy(weights).contiguous().to(self.device)
        self.intercept = torch.from_numpy(intercept).contiguous().to(self.device)

    def scores(self, queries: Queries) -> Tensor:
        attributes = queries.attributes
        if attributes is None:
            attributes = self.user_attributes[queries.users.cpu().numpy()]
        return times(attributes, self.weights) + self.intercept


def _fit_ridge(x: sparse.csr_matrix, y: sparse.csr_matrix, l2: float) -> tuple[np.ndarray, np.ndarray]:
    """The weights ``[inputs, outputs]`` and the intercept ``[1, outputs]`` of a ridge regression.

    The means are taken off the products, so that ``x`` and ``y`` stay sparse.
    """
    rows, inputs = x.shape
    x_mean = np.asarray(x.mean(0))
    y_mean = np.asarray(y.mean(0))
    gram = (x.T @ x).toarray() - rows * x_mean.T @ x_mean + l2 * np.eye(inputs)
    cross_products = (x.T @ y).toarray() - rows * x_mean.T @ y_mean
    weights = solve(gram, cross_products, assume_a="sym")
    return weights, y_mean - x_mean @ weights


class AttributeCosine(ClosedForm):
    """The cosine between an item's attributes and the sum of those of the user's items, each of unit length.

    With ``a[i]`` an item's attributes, ``idf`` a weight for each of their columns, and ``unit(v) = v / |v|``::

        v[i] = unit(a[i] * idf)
        score(user, i) = v[i] . unit(sum of v[item] over the user's events)
    """

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        table = self.tables["item"]
        trained = np.unique(self.interactions.indices)
        column_weights = table.column_weights(trained, config["idf_exponent"], config["text_weight"])
        self.idf = sparse.diags(column_weights)
        self.item_vectors = normalize(table.matrix.astype(np.float64) @ self.idf)
        self.item_bags = Bags.of_matrix(self.item_vectors, self.device)  # the same, on the device

    def _profiles(self, queries: Queries) -> Tensor:
        """``[attributes, queries]``: the sum of each user's items' vectors, scaled to unit length."""
        counts = self.history(queries).matrix(self.n_items)
        profiles = normalize(counts @ self.item_vectors).T.tocsr()
        return dense(profiles, self.device).double()

    def scores(self, queries: Queries) -> Tensor:
        return self.item_bags.times(self._profiles(queries)).T

    def new_item_scores(self, queries: Queries, attributes: sparse.csr_matrix) -> Tensor:
        new_item_vectors = normalize(attributes @ self.idf)
        return times(new_item_vectors, self._profiles(queries)).T
