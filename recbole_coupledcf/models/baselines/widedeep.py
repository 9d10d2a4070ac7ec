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
        self.ids = [config[f"{side}_ID_FIELD"] for side in ("USER", "ITEM")]
        users, items = (table.matrix for table in attribute_tables(dataset, entry_of(self)).values())
        self.crosses = Crosses(users, items) if config["attribute_crosses"] and users.nnz and items.nnz else None

    def forward(self, interaction: Interaction) -> Tensor:
        logits = super().forward(interaction)
        if not self.crosses:
            return logits
        return logits + self.crosses(*(true_ids(interaction, field) for field in self.ids))
