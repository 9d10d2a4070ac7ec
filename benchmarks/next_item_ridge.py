"""The cheapest rival that reads the order of events, as a user's own model.

python run.py --model=benchmarks/next_item_ridge.py:NextItemRidge --dataset=ml-1m
"""

from typing import Any, ClassVar

import numpy as np
import torch
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType, ModelType
from scipy.linalg import solve
from scipy.sparse import csr_matrix


class NextItemRidge(GeneralRecommender):
    """Ridge regression from a history to the next item. The k-th latest item has the weight ``k ** -decay``."""

    input_type, type = InputType.POINTWISE, ModelType.TRADITIONAL
    default_options: ClassVar = {"reg_weight": 300.0, "history_size": 20, "decay": 0.75}

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        users, items = (dataset.inter_feat[field].numpy() for field in (self.USER_ID, self.ITEM_ID))

        def before(rows: np.ndarray, owners: np.ndarray) -> csr_matrix:
            """The training set is grouped by user, oldest first."""
            earlier = rows[:, None] - np.arange(1, config["history_size"] + 1)
            row, back = np.nonzero((earlier >= 0) & (users[earlier] == owners[:, None]))
            weights = (back + 1).astype(np.float32) ** -config["decay"]
            return csr_matrix((weights, (row, items[earlier[row, back]])), shape=(len(rows), self.n_items))

        rows = np.arange(len(users))
        x, y = (
            before(rows, users),
            csr_matrix((np.ones(len(rows), np.float32), (rows, items)), (len(rows), self.n_items)),
        )
        gram = (x.T @ x).toarray() + config["reg_weight"] * np.eye(self.n_items, dtype=np.float32)
        self.weights = solve(gram, (x.T @ y).toarray(), assume_a="pos")
        self.latest = before(np.bincount(users, minlength=self.n_users).cumsum(), np.arange(self.n_users))

    def full_sort_predict(self, interaction: Any) -> torch.Tensor:
        return torch.from_numpy(self.latest[interaction[self.USER_ID].cpu().numpy()] @ self.weights)
