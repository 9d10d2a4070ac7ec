"""Comparing items by their attributes: a history's with a candidate's, and a new item's with the known ones'."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_matrix, diags
from torch import Tensor

from recbole_coupledcf.models.plus.history_features import VIEWS
from recbole_coupledcf.nn.bags import Bags
from recbole_coupledcf.nn.entities import Entities, Profiles

_NEIGHBOURS = 64
_SHARPNESS = 6
_PAIRS_AT_ONCE = 1 << 22


def _unit_rows(matrix: csr_matrix) -> csr_matrix:
    lengths = np.sqrt(np.asarray(matrix.power(2).sum(1)).ravel())
    return (diags(1 / lengths.clip(1e-6)) @ matrix).astype(np.float32)


@dataclass(frozen=True)
class CandidateItems:
    """Some items, with attributes of length 1. Each of those that are ``new`` is a mean of known items."""

    items: Entities
    new: Tensor
    kinds: Tensor
    """Each new item's row of ``neighbour_matrix [distinct profiles, known]``."""
    neighbour_matrix: csr_matrix

    @cached_property
    def neighbours(self) -> Bags:
        return Bags.of_matrix(self.neighbour_matrix, self.new.device)

    @property
    def imputes(self) -> bool:
        return len(self.neighbour_matrix.data) > 0

    def impute_new_items(self, values: Tensor, neighbour_values: Tensor | None = None) -> Tensor:
        """``[n, known] -> [n, items]``: each new item gets the mean of its stand-ins' values, or of those
        ``neighbour_values``.
        """
        own = values.index_select(1, self.items.ids)
        if not self.imputes:
            return own
        means = self.neighbours.times((values if neighbour_values is None else neighbour_values).T.contiguous())
        return own.index_copy_(1, self.new, means.index_select(0, self.kinds).T)

    def alike(self, tastes: Tensor) -> Tensor:
        """``[users, items]``: the coupling of a history's attributes with an item's."""
        return self.items.profiles.times(tastes.T.contiguous(), self.items.profile).T.contiguous()


class Likeness:
    """The cosine of two items' attributes, scaled by ``column_weights``. ``items`` are all that the model knows."""

    def __init__(self, items: Entities, column_weights: np.ndarray) -> None:
        self.scale = diags(column_weights)
        self.device = items.ids.device
        self.profiles = self._directions(items)
        self.profile_on_device = items.profile
        self.profile = profile = items.profile.cpu().numpy()
        known = np.flatnonzero(items.ids.cpu().numpy())
        self.members = csr_matrix((np.ones(len(known)), (profile[known], known)), (len(self.profiles), len(items)))

    def _directions(self, items: Entities) -> Profiles:
        return Profiles.of(_unit_rows(items.profiles.matrix() @ self.scale)).to(self.device)

    def tastes(self, each_view: Bags) -> Tensor:
        """``[views, users, attributes]``: the direction of the sum of each user's items."""
        sums = self.profiles.sums(each_view._replace(columns=self.profile_on_device[each_view.columns]))
        return F.normalize(sums, eps=1e-6).view(VIEWS, len(sums) // VIEWS, -1)

    def place(self, items: Entities) -> CandidateItems:
        profiles = self._directions(items)
        new = (items.ids == 0).nonzero()[:, 0]
        distinct, kinds = np.unique(items.profile[new].cpu().numpy(), return_inverse=True)
        neighbours = self._nearest(profiles.matrix()[distinct]) @ self.members
        neighbours = diags(1 / np.asarray(neighbours.sum(1)).ravel().clip(1e-30)) @ neighbours
        directions = Entities(items.ids, items.profile, profiles)
        return CandidateItems(directions, new, torch.from_numpy(kinds).to(self.device), neighbours.astype(np.float32))

    def _nearest(self, directions: csr_matrix) -> csr_matrix:
        """``[directions, profiles]``. The last neighbour's weight is zero, so a tie for its place is harmless."""
        known = np.flatnonzero(self.members.getnnz(1))
        count = directions.shape[0]
        rows = torch.from_numpy(known).to(self.device)
        kept = min(_NEIGHBOURS, len(known))
        weights = np.zeros((count, kept))
        nearest = np.zeros((count, kept), np.int64)
        step = max(_PAIRS_AT_ONCE // max(len(known), directions.shape[1]), 1)
        for block in (slice(start, start + step) for start in range(0, count, step)):
            asked = torch.from_numpy(directions[block].T.toarray("C")).to(self.device)
            cosines, best = self.profiles.times(asked, rows).T.topk(kept)
            weights[block] = cosines.cpu().numpy().clip(0) ** _SHARPNESS
            nearest[block] = best.cpu().numpy()
        weights -= weights[:, -1:] * (kept < len(known))
        cells = (weights * (weights > 1e-8)).ravel(), known[nearest].ravel(), np.arange(count + 1) * kept
        return csr_matrix(cells, (count, len(self.profiles)))
