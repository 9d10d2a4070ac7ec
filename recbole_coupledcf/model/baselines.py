"""Baselines that RecBole lacks, or gets wrong."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from recbole.config import Config
from recbole.data import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.model.context_aware_recommender import WideDeep as StockWideDeep
from recbole.utils import InputType, ModelType
from scipy import sparse
from scipy.linalg import solve
from sklearn.preprocessing import normalize
from torch import Tensor, nn

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.model.fields import read_side
from recbole_coupledcf.nn.layers import Embedding
from recbole_coupledcf.toolkit.features import ROW_SUFFIX, padded

_MAX_CROSSES = 20_000_000


class ClosedForm(GeneralRecommender):
    """A model that is complete once built. Subclasses give ``scores(user ids) -> [n, items]``."""

    input_type = InputType.POINTWISE
    type = ModelType.TRADITIONAL

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.placeholder = nn.Parameter(torch.zeros(1))  # RecBole's trainer cannot build an optimiser without one
        self.interactions = dataset.inter_matrix(form="csr")

    def scores(self, users: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        return torch.tensor(self.scores(interaction[self.USER_ID].cpu().numpy()), dtype=torch.float32).reshape(-1)

    def predict(self, interaction: Interaction) -> Tensor:
        items = interaction[self.ITEM_ID].cpu()
        return self.full_sort_predict(interaction).view(len(items), -1)[torch.arange(len(items)), items].to(self.device)


def _attributes(dataset: Any, side: str, model: str) -> sparse.csr_matrix:
    found = read_side(dataset, side)
    if not found.schema.attributes:
        raise UserError(f"{model} needs {side} attributes, but {found.absence}.")
    return found.matrix.astype(np.float64)


class Pop(ClosedForm):
    """The number of training interactions. RecBole's own counts an item once per batch, negatives included."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.counts = np.asarray(self.interactions.sum(0))

    def scores(self, users: np.ndarray) -> np.ndarray:
        return self.counts.repeat(len(users), 0)


class AttributeRidge(ClosedForm):
    """Ridge regression, with an intercept, from a user's attributes to whether they have each item."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.x = _attributes(dataset, "user", "AttributeRidge")
        trained = np.diff(self.interactions.indptr) > 0
        x, y = self.x[trained], self.interactions[trained]
        x_mean, y_mean = np.asarray(x.mean(0)), np.asarray(y.mean(0))
        gram = (x.T @ x).toarray() - x.shape[0] * x_mean.T @ x_mean + config["reg_weight"] * np.eye(x.shape[1])
        self.weights = solve(gram, (x.T @ y).toarray() - x.shape[0] * x_mean.T @ y_mean, assume_a="sym")
        self.intercept = y_mean - x_mean @ self.weights

    def scores(self, users: np.ndarray) -> np.ndarray:
        return self.x[users] @ self.weights + self.intercept


class AttributeCosine(ClosedForm):
    """The cosine between an item's attributes and the sum of those of the user's items, each of unit length."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        x = _attributes(dataset, "item", "AttributeCosine")
        trained = x[np.unique(self.interactions.indices)]
        idf = 1 + np.log((1 + trained.shape[0]) / (1 + trained.getnnz(0)))
        self.x = normalize(x @ sparse.diags(idf ** config["idf_exponent"]))

    def scores(self, users: np.ndarray) -> np.ndarray:
        return (self.x @ normalize(self.interactions[users] @ self.x).toarray().T).T


class Crosses(nn.Module):
    """A weight for every pair of a user's attribute column and an item's."""

    user_columns: Tensor
    user_values: Tensor
    item_columns: Tensor
    item_values: Tensor

    def __init__(self, users: sparse.csr_matrix, items: sparse.csr_matrix) -> None:
        super().__init__()
        if users.shape[1] * items.shape[1] > _MAX_CROSSES:
            raise UserError(f"WideDeep would need over {_MAX_CROSSES:,} crosses. Set attribute_crosses=false.")
        self.shape = users.shape[1] + 1, items.shape[1] + 1
        self.table = Embedding.from_pretrained(torch.zeros(self.shape[0] * self.shape[1], 1), freeze=False)
        for side, matrix in (("user", users), ("item", items)):
            for name, tensor in zip(("columns", "values"), padded(matrix), strict=True):
                self.register_buffer(f"{side}_{name}", tensor, persistent=False)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        cells = self.user_columns.index_select(0, users)[..., None] * self.shape[1]
        cells = cells + self.item_columns.index_select(0, items)[:, None]
        values = self.user_values.index_select(0, users)[..., None] * self.item_values.index_select(0, items)[:, None]
        return self.table.sum_bags(cells.flatten(1), values.flatten(1))[:, 0]

    def block(self, users: Tensor) -> Tensor:
        """``[len(users), items]``."""
        rows = F.embedding_bag(
            self.user_columns[users],
            self.table.weight.view(self.shape),
            mode="sum",
            per_sample_weights=self.user_values[users],
        )
        return F.embedding_bag(
            self.item_columns, rows.T.contiguous(), mode="sum", per_sample_weights=self.item_values
        ).T


class WideDeep(StockWideDeep):
    """RecBole's Wide&Deep, with the user x item attribute crosses that the CoupledCF paper gave its wide part."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.rows = [f"{config[f'{side}_ID_FIELD']}{ROW_SUFFIX}" for side in ("USER", "ITEM")]
        self.ids = [config[f"{side}_ID_FIELD"] for side in ("USER", "ITEM")]
        users, items = (read_side(dataset, side).matrix for side in ("user", "item"))
        self.crosses = Crosses(users, items) if config["attribute_crosses"] and users.nnz and items.nnz else None

    def forward(self, interaction: Interaction) -> Tensor:
        logits = super().forward(interaction)
        if not self.crosses:
            return logits
        fields = (row if row in interaction else field for row, field in zip(self.rows, self.ids, strict=True))
        return logits + self.crosses(*(interaction[field] for field in fields))
