"""Negative sampling for training, on the device and without rejection."""

import numpy as np
import torch
from recbole.sampler.sampler import AbstractSampler
from torch import Tensor

from recbole_coupledcf.data.task import TRAIN, Task


class DirectSampler(AbstractSampler):
    """Draws from the warm items that a user does not have in training.

    Lay the items end to end, each as long as its weight, and cut out the user's own. One random point on what is
    left, moved past the pieces cut out before it, lands on the negative. So nothing is redrawn and nothing can loop.
    A user who has every item gets the padding id.
    """

    def __init__(self, task: Task, distribution: str, alpha: float, device: torch.device) -> None:
        self.distribution = distribution
        self.alpha = alpha
        self.phase = "train"
        self.device = device
        seen = task.matrix(TRAIN)
        weights = task.warm_items.astype(np.int64)
        if distribution == "popularity":
            counts = task.item_counts(TRAIN)
            shares = np.where(counts > 0, np.maximum(counts, 1.0) ** alpha, 0)
            weights = np.ceil(shares / shares.sum() * 2**32).astype(np.int64)
        ends = weights.cumsum()
        self.length = int(ends[-1]) + 1
        cut = np.r_[0, weights[seen.indices].cumsum()]  # the total cut out before each seen pair, over all users
        users = np.arange(seen.shape[0]).repeat(np.diff(seen.indptr))
        # Where each cut lies on its user's shortened line. Users' lines are laid end to end too.
        cut_points = users * self.length + (ends - weights)[seen.indices] - (cut[:-1] - cut[seen.indptr[users]])
        arrays = (
            cut_points,
            cut,
            cut[seen.indptr[:-1]],
            ends[-1] - np.diff(cut[seen.indptr]),
            ends,
            np.flatnonzero(weights),
        )
        self.cut_points, self.cut, self.cut_before, self.free, self.ends, self.pool = (
            torch.from_numpy(array).to(device) for array in arrays
        )

    def draw(self, users: Tensor, count: int) -> Tensor:
        """``[len(users), count]`` negatives. Fastest when ``users`` is sorted."""
        free = self.free[users, None]
        points = (torch.rand(len(users), count, dtype=torch.float64, device=self.device) * free).long()
        passed = torch.searchsorted(self.cut_points, points + users[:, None] * self.length, right=True)
        points += self.cut[passed] - self.cut_before[users, None]
        if self.distribution == "uniform":
            items = self.pool[points.clamp_(max=len(self.pool) - 1)]
        else:
            items = torch.searchsorted(self.ends, points, right=True)
        return items * (free > 0)

    def sample_by_user_ids(self, user_ids: np.ndarray, item_ids: np.ndarray, num: int) -> Tensor:
        """RecBole's interface: the first negative of every user, then the second, and so on."""
        return self.draw(torch.as_tensor(user_ids, device=self.device), num).T.flatten().cpu()
