"""How CoupledCFPlus scores a user it has never seen."""

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor, nn

from recbole_coupledcf.nn.entities import Entities

_DENSE_CELLS = 1 << 24  # up to this, one direct solve is far faster than conjugate gradients for each direction


class NewUserScorer(nn.Module):
    """The chance that someone with attributes ``a`` has an item: ``(a A + a0) . e``.

    ``e`` holds the item's share of users and its place along the main directions of the interaction matrix. Ridge
    regression places a user along the same directions, which leaves out the noise in all the others. A new item's
    ``e`` is regressed on its own attributes. With a few thousand users, solving this beats learning it by gradient.
    """

    user_weights: Tensor
    item_weights: Tensor
    item_vectors: Tensor

    def __init__(self, size: int, users: Entities, items: Entities) -> None:
        super().__init__()
        # The last row of each weight matrix is the intercept.
        self.register_buffer("user_weights", torch.zeros(users.profiles.width + 1, size + 1))
        self.register_buffer("item_weights", torch.zeros(items.profiles.width + 1, size + 1))
        self.register_buffer("item_vectors", torch.zeros(len(items), size + 1))

    def fit(self, interactions: csr_matrix, users: Entities, items: Entities, l2: float) -> None:
        from sklearn.utils.extmath import randomized_svd  # slow to import, and not needed to serve

        active = interactions.getnnz(1) > 0
        known = (items.ids > 0).numpy()
        rows = interactions[active].astype(np.float32)
        directions = np.zeros((self.item_vectors.shape[1] - 1, rows.shape[1]), np.float32)
        found = randomized_svd(rows, min(len(directions) + 1, *rows.shape), n_iter=4, random_state=0)[2][
            : len(directions)
        ]
        directions[: len(found)] = found
        positions = rows @ directions.T
        self.item_vectors.copy_(torch.from_numpy(np.c_[directions.T, np.asarray(rows.mean(0)).ravel()]))
        self.user_weights.copy_(
            _ridge(users.attributes()[active], np.c_[positions - positions.mean(0), np.ones(len(positions))], l2)
        )
        self.item_weights.copy_(_ridge(items.attributes()[known], self.item_vectors.numpy()[known], l2))

    def user_vectors(self, users: Entities) -> Tensor:
        return users.profiles.times(self.user_weights[:-1], users.profile) + self.user_weights[-1]

    def vectors_of(self, items: Entities) -> Tensor:
        regressed = items.profiles.times(self.item_weights[:-1], items.profile) + self.item_weights[-1]
        return torch.where(items.ids[:, None] > 0, self.item_vectors[items.ids], regressed)

    def forward(self, users: Entities, items: Entities) -> Tensor:
        return (self.user_vectors(users) * self.vectors_of(items)).sum(1)


def _ridge(x: csr_matrix, y: np.ndarray, l2: float) -> Tensor:
    from sklearn.linear_model import Ridge

    if not x.shape[1]:
        return torch.from_numpy(y.mean(0, keepdims=True))
    x = x.astype(np.float64)
    model = Ridge(l2, tol=1e-6).fit(x.toarray() if np.prod(x.shape) <= _DENSE_CELLS else x, y.astype(np.float64))
    return torch.from_numpy(np.vstack([model.coef_.reshape(y.shape[1], -1).T, model.intercept_]))
