"""Comparing items by their attributes: a history's with a candidate's, and a new item's with the known ones'."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_matrix, diags
from torch import Tensor

from recbole_coupledcf.nn.bags import Bags
from recbole_coupledcf.nn.entities import Entities, Profiles
from recbole_coupledcf.nn.signals import VIEWS

_NEIGHBOURS, _SHARPNESS = 64, 6
_PAIRS_AT_ONCE = 1 << 22


def _unit_rows(matrix: csr_matrix) -> csr_matrix:
    lengths = np.sqrt(np.asarray(matrix.power(2).sum(1)).ravel())
    return (diags(1 / lengths.clip(1e-6)) @ matrix).astype(np.float32)


@dataclass(frozen=True)
class Placed:
    """Some items, with attributes of length 1. Each of those that are ``new`` is a mean of known items."""

    items: Entities
    new: Tensor
    kinds: Tensor
    """Each new item's row of ``stand_in_matrix [distinct profiles, known]``."""
    stand_in_matrix: csr_matrix

    @cached_property
    def stand_ins(self) -> Bags:
        return Bags.of_matrix(self.stand_in_matrix, self.new.device)

    @property
    def borrows(self) -> bool:
        return len(self.stand_in_matrix.data) > 0

    def borrowed(self, values: Tensor, lent: Tensor | None = None) -> Tensor:
        """``[n, known] -> [n, items]``: each new item gets the mean of its stand-ins' values, or of those ``lent``."""
        own = values.index_select(1, self.items.ids)
        if not self.borrows:
            return own
        means = self.stand_ins.times((values if lent is None else lent).T.contiguous())
        return own.index_copy_(1, self.new, means.index_select(0, self.kinds).T)

    def alike(self, tastes: Tensor) -> Tensor:
        """``[users, items]``: the coupling of a history's attributes with an item's."""
        return self.items.profiles.times(tastes.T.contiguous(), self.items.profile).T.contiguous()


class Likeness:
    """The cosine of two items' attributes, scaled by ``column_weights``. ``items`` are all that the model knows."""

    def __init__(self, items: Entities, column_weights: np.ndarray) -> None:
        self.scale, self.device = diags(column_weights), items.ids.device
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

    def place(self, items: Entities) -> Placed:
        profiles, new = self._directions(items), (items.ids == 0).nonzero()[:, 0]
        distinct, kinds = np.unique(items.profile[new].cpu().numpy(), return_inverse=True)
        stand_ins = self._nearest(profiles.matrix()[distinct]) @ self.members
        stand_ins = diags(1 / np.asarray(stand_ins.sum(1)).ravel().clip(1e-30)) @ stand_ins
        directions = Entities(items.ids, items.profile, profiles)
        return Placed(directions, new, torch.from_numpy(kinds).to(self.device), stand_ins.astype(np.float32))

    def _nearest(self, directions: csr_matrix) -> csr_matrix:
        """``[directions, profiles]``. The last neighbour's weight is zero, so a tie for its place is harmless."""
        known, count = np.flatnonzero(self.members.getnnz(1)), directions.shape[0]
        rows, kept = torch.from_numpy(known).to(self.device), min(_NEIGHBOURS, len(known))
        weights, nearest = np.zeros((count, kept)), np.zeros((count, kept), np.int64)
        step = max(_PAIRS_AT_ONCE // max(len(known), directions.shape[1]), 1)
        for block in (slice(start, start + step) for start in range(0, count, step)):
            asked = torch.from_numpy(directions[block].T.toarray("C")).to(self.device)
            cosines, best = self.profiles.times(asked, rows).T.topk(kept)
            weights[block], nearest[block] = cosines.cpu().numpy().clip(0) ** _SHARPNESS, best.cpu().numpy()
        weights -= weights[:, -1:] * (kept < len(known))
        cells = (weights * (weights > 1e-8)).ravel(), known[nearest].ravel(), np.arange(count + 1) * kept
        return csr_matrix(cells, (count, len(self.profiles)))
