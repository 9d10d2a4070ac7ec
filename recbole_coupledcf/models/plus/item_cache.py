"""What CoupledCFPlus computes once for a set of items, and then uses for every user."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from recbole_coupledcf.models.plus.likeness import CandidateItems


@dataclass(frozen=True)
class ItemCache:
    """What the scores of some items need. ``vectors`` are the learned ones, then the prior, then any popularity."""

    vectors: Tensor
    for_new_users: Tensor
    candidates: CandidateItems | None
    new: Tensor
    first_duplicate: Tensor

    @cached_property
    def factors(self) -> Tensor:
        return torch.cat([self.vectors, self.for_new_users], 1)
