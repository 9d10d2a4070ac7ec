"""Wide&Deep as the CoupledCF paper ran it."""

from typing import Any

import torch
import torch.nn.functional as F
from recbole.config import Config
from recbole.data import Interaction
from recbole.model.context_aware_recommender import WideDeep as StockWideDeep
from scipy import sparse
from torch import Tensor, nn

from recbole_coupledcf.adapters.attributes import attribute_tables
from recbole_coupledcf.adapters.features import padded, true_ids
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.nn.layers import Embedding
from recbole_coupledcf.options.registry import entry_of

_MAX_CROSSES = 20_000_000


class Crosses(nn.Module):
    """A weight for every pair of a user's attribute column and an item's::

        crosses(u, i) = sum over the columns a and b of user[u, a] * W[a, b] * item[i, b]

    ``W`` has the shape ``shape``, with a first row and column for padding, and is stored flat in ``table``.
    """

    user_columns: Tensor
    user_values: Tensor
    item_columns: Tensor
    item_values: Tensor

    def __init__(self, users: sparse.csr_matrix, items: sparse.csr_matrix) -> None:
        super().__init__()
        if users.shape[1] * items.shape[1] > _MAX_CROSSES:
            raise UserError(f"WideDeep would need over {_MAX_CROSSES:,} crosses. Set attribute_crosses=false.")

        self.shape = (users.shape[1] + 1, items.shape[1] + 1)
        self.table = Embedding.from_pretrained(torch.zeros(self.shape[0] * self.shape[1], 1), freeze=False)
        for side, matrix in (("user", users), ("item", items)):
            columns, values = padded(matrix)
            self.register_buffer(f"{side}_columns", columns, persistent=False)
            self.register_buffer(f"{side}_values", values, persistent=False)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """``[n]``: the crosses of the pairs of ``users [n]`` and ``items [n]``."""
        user_columns = self.user_columns.index_select(0, users)
        user_values = self.user_values.index_select(0, users)
        item_columns = self.item_columns.index_select(0, items)
        item_values = self.item_values.index_select(0, items)

        # Both are `[n, the user's columns, the item's columns]`.
        table_rows = user_columns[..., None] * self.shape[1] + item_columns[:, None]
        values = user_values[..., None] * item_values[:, None]
        return self.table.sum_bags(table_rows.flatten(1), values.flatten(1))[:, 0]

    def block(self, users: Tensor) -> Tensor:
        """``[n, items]``: the crosses of ``users [n]`` with every item, as ``(user W) item'``."""
        weights = self.table.weight.view(self.shape)
        user_vectors = F.embedding_bag(
            self.user_columns[users], weights, mode="sum", per_sample_weights=self.user_values[users]
        )
        by_item = F.embedding_bag(
            self.item_columns, user_vectors.T.contiguous(), mode="sum", per_sample_weights=self.item_values
        )
        return by_item.T


class WideDeep(StockWideDeep):
    """RecBole's Wide&Deep, with the user x item attribute crosses that the CoupledCF paper gave its wide part."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.user_field = config["USER_ID_FIELD"]
        self.item_field = config["ITEM_ID_FIELD"]

        tables = attribute_tables(dataset, entry_of(self))
        users = tables["user"].matrix
        items = tables["item"].matrix
        has_crosses = config["attribute_crosses"] and users.nnz and items.nnz
        self.crosses = Crosses(users, items) if has_crosses else None

    def forward(self, interaction: Interaction) -> Tensor:
        logits = super().forward(interaction)
        if self.crosses is None:
            return logits
        users = true_ids(interaction, self.user_field)
        items = true_ids(interaction, self.item_field)
        return logits + self.crosses(users, items)
