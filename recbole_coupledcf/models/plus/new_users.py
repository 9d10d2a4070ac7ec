"""The closed-form model with which CoupledCFPlus scores a cold-start user from their attributes."""

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor, nn

from recbole_coupledcf.nn.entities import Entities

_DENSE_ENTRIES = 1 << 24  # up to this, one direct solve is far faster than conjugate gradients for each component
_POWER_ITERATIONS = 4


class NewUserScorer(nn.Module):
    """A reduced-rank regression for the probability that a user with attributes ``a`` has an item: ``(a A + a0) . e``.

    ``e`` holds the item's loadings on the first SVD components of the interaction matrix, and then the share of users
    who have it. Ridge regression predicts a user's coordinates on the same components, which leaves out the noise in
    all the others. A new item's ``e`` is regressed on its own attributes. With a few thousand users, solving this
    beats learning it by gradient.
    """

    user_weights: Tensor
    """``[user attributes + 1, size + 1]``: ``A``, with the intercept ``a0`` as the last row."""
    item_weights: Tensor
    """``[item attributes + 1, size + 1]``: the same for predicting a new item's ``e``."""
    item_vectors: Tensor
    """``[items, size + 1]``: each known item's ``e``."""

    def __init__(self, size: int, users: Entities, items: Entities) -> None:
        super().__init__()
        self.register_buffer("user_weights", torch.zeros(users.profiles.width + 1, size + 1))
        self.register_buffer("item_weights", torch.zeros(items.profiles.width + 1, size + 1))
        self.register_buffer("item_vectors", torch.zeros(len(items), size + 1))

    def fit(self, interactions: csr_matrix, users: Entities, items: Entities, l2: float) -> None:
        """Factorise ``interactions [users, items]``, and regress each side's vectors on its attributes."""
        active = interactions.getnnz(1) > 0
        rows = interactions[active].astype(np.float32)
        components = _svd_components(rows, self.item_vectors.shape[1] - 1)
        popularity = np.asarray(rows.mean(0)).ravel()
        self.item_vectors.copy_(torch.from_numpy(np.c_[components.T, popularity]))

        coordinates = rows @ components.T
        coordinates = np.c_[coordinates - coordinates.mean(0), np.ones(len(coordinates))]  # 1 for the popularity
        self.user_weights.copy_(_ridge(users.attributes()[active], coordinates, l2))

        known = (items.ids > 0).numpy()
        self.item_weights.copy_(_ridge(items.attributes()[known], self.item_vectors.numpy()[known], l2))

    def user_vectors(self, users: Entities) -> Tensor:
        """The users' vectors ``a A + a0``, of shape ``[n, size + 1]``."""
        return _predict(self.user_weights, users)

    def vectors_of(self, items: Entities) -> Tensor:
        """The items' vectors ``e [n, size + 1]``, which are predicted for new items."""
        predicted = _predict(self.item_weights, items)
        return torch.where(items.ids[:, None] > 0, self.item_vectors[items.ids], predicted)

    def forward(self, users: Entities, items: Entities) -> Tensor:
        """The scores ``[n]`` of pairs."""
        return (self.user_vectors(users) * self.vectors_of(items)).sum(1)


def _svd_components(matrix: csr_matrix, count: int) -> np.ndarray:
    """The first right singular vectors ``[count, columns]``, padded with zeros if the matrix is too small."""
    from sklearn.utils.extmath import randomized_svd  # slow to import, and not needed to serve

    rank = min(count + 1, *matrix.shape)
    right_vectors = randomized_svd(matrix, rank, n_iter=_POWER_ITERATIONS, random_state=0)[2]
    found = right_vectors[:count]
    components = np.zeros((count, matrix.shape[1]), np.float32)
    components[: len(found)] = found
    return components


def _ridge(x: csr_matrix, y: np.ndarray, l2: float) -> Tensor:
    """The weights ``[inputs + 1, outputs]`` of a ridge regression of ``y`` on ``x``, with the intercept last."""
    from sklearn.linear_model import Ridge

    if x.shape[1] == 0:
        return torch.from_numpy(y.mean(0, keepdims=True))
    inputs = x.astype(np.float64)
    if np.prod(inputs.shape) <= _DENSE_ENTRIES:
        inputs = inputs.toarray()
    model = Ridge(l2, tol=1e-6).fit(inputs, y.astype(np.float64))
    coefficients = model.coef_.reshape(y.shape[1], -1).T
    return torch.from_numpy(np.vstack([coefficients, model.intercept_]))


def _predict(weights: Tensor, entities: Entities) -> Tensor:
    """Apply the weights from ``_ridge`` to the attributes of some users or items."""
    return entities.profiles.times(weights[:-1], entities.profile) + weights[-1]
