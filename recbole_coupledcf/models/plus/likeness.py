"""Cosine similarity by attributes: of a history to a candidate, and of a new item to the known ones."""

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
_COSINE_POWER = 6  # a neighbour's weight, as a power of its cosine
_PAIRS_AT_ONCE = 1 << 22


def _unit_rows(matrix: csr_matrix) -> csr_matrix:
    norms = np.sqrt(np.asarray(matrix.power(2).sum(1)).ravel())
    return (diags(1 / norms.clip(1e-6)) @ matrix).astype(np.float32)


@dataclass(frozen=True)
class CandidateItems:
    """Some items to be scored, and the known neighbours that the new ones among them are imputed from."""

    items: Entities
    """The items, with their attributes scaled to length 1."""
    new: Tensor
    """``[new items]``: the positions of the new items."""
    neighbour_rows: Tensor
    """``[new items]``: each new item's row of ``neighbour_matrix``."""
    neighbour_matrix: csr_matrix
    """``[distinct profiles, known items]``: the weights of a mean over each profile's neighbours."""

    @cached_property
    def neighbours(self) -> Bags:
        return Bags.of_matrix(self.neighbour_matrix, self.new.device)

    @property
    def imputes(self) -> bool:
        """Whether any new item has a neighbour."""
        return len(self.neighbour_matrix.data) > 0

    def impute_new_items(self, values: Tensor, neighbour_values: Tensor | None = None) -> Tensor:
        """These items' columns ``[n, items]`` of ``values [n, known items]``.

        A new item gets the mean of its neighbours' ``neighbour_values``, which are by default the same ``values``.
        """
        result = values.index_select(1, self.items.ids)
        if not self.imputes:
            return result
        if neighbour_values is None:
            neighbour_values = values
        means = self.neighbours.times(neighbour_values.T.contiguous())
        return result.index_copy_(1, self.new, means.index_select(0, self.neighbour_rows).T)

    def likeness_to(self, tastes: Tensor) -> Tensor:
        """The dot products ``[users, items]`` of ``tastes [users, attributes]`` with each item's attributes."""
        return self.items.profiles.times(tastes.T.contiguous(), self.items.profile).T.contiguous()


class Likeness:
    """The cosine of two items' attributes, scaled by ``column_weights``. ``items`` are all that the model knows."""

    def __init__(self, items: Entities, column_weights: np.ndarray) -> None:
        self.scale = diags(column_weights)
        self.device = items.ids.device
        self.profiles = self._unit_profiles(items)
        self.profile_on_device = items.profile
        self.profile = items.profile.cpu().numpy()

        # [profiles, items], with a 1 for each known item in the row of its profile.
        known = np.flatnonzero(items.ids.cpu().numpy())
        shape = (len(self.profiles), len(items))
        self.members = csr_matrix((np.ones(len(known)), (self.profile[known], known)), shape)

    def _unit_profiles(self, items: Entities) -> Profiles:
        return Profiles.of(_unit_rows(items.profiles.matrix() @ self.scale)).to(self.device)

    def tastes(self, each_view: Bags) -> Tensor:
        """The users' tastes ``[VIEWS, users, attributes]``: the sum of their items' attributes, scaled to length 1."""
        sums = self.profiles.sums(each_view._replace(columns=self.profile_on_device[each_view.columns]))
        return F.normalize(sums, eps=1e-6).view(VIEWS, len(sums) // VIEWS, -1)

    def candidate_items(self, items: Entities) -> CandidateItems:
        """Prepare some ``items`` for scoring, and find the neighbours of the new ones."""
        profiles = self._unit_profiles(items)
        new = (items.ids == 0).nonzero()[:, 0]
        new_profiles, neighbour_rows = np.unique(items.profile[new].cpu().numpy(), return_inverse=True)

        neighbours = self._nearest_profiles(profiles.matrix()[new_profiles]) @ self.members
        totals = np.asarray(neighbours.sum(1)).ravel()
        neighbours = diags(1 / totals.clip(1e-30)) @ neighbours
        return CandidateItems(
            items=Entities(items.ids, items.profile, profiles),
            new=new,
            neighbour_rows=torch.from_numpy(neighbour_rows).to(self.device),
            neighbour_matrix=neighbours.astype(np.float32),
        )

    def _nearest_profiles(self, queries: csr_matrix) -> csr_matrix:
        """The weights ``[queries, profiles]`` of the known profiles nearest to each of some unit-length ``queries``.

        The last neighbour's weight is zero, so a tie for its place is harmless.
        """
        known = np.flatnonzero(self.members.getnnz(1))
        known_on_device = torch.from_numpy(known).to(self.device)
        count, width = queries.shape
        kept = min(_NEIGHBOURS, len(known))

        weights = np.zeros((count, kept))
        nearest = np.zeros((count, kept), np.int64)
        step = max(_PAIRS_AT_ONCE // max(len(known), width), 1)
        for start in range(0, count, step):
            block = slice(start, start + step)
            dense_queries = torch.from_numpy(queries[block].T.toarray("C")).to(self.device)
            cosines, best = self.profiles.times(dense_queries, known_on_device).T.topk(kept)
            weights[block] = cosines.cpu().numpy().clip(0) ** _COSINE_POWER
            nearest[block] = best.cpu().numpy()

        if kept < len(known):
            weights -= weights[:, -1:]
        weights *= weights > 1e-8
        offsets = np.arange(count + 1) * kept
        return csr_matrix((weights.ravel(), known[nearest].ravel(), offsets), (count, len(self.profiles)))
