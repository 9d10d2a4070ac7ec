"""What CoupledCFPlus computes once for a set of items, and then uses for every user."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from recbole_coupledcf.models.plus.likeness import CandidateItems


@dataclass(frozen=True)
class ItemCache:
    """The items' side of every term of the score."""

    vectors: Tensor
    """A row for each item: its learned vector, then its prior, then its popularity features if there is a blend."""
    svd_vectors: Tensor
    """``[items, components + 1]``: the vectors ``e`` of ``NewUserScorer``."""
    candidates: CandidateItems | None
    """What the likeness and the imputation for new items need. None without a blend."""
    new: Tensor
    """``[new items]``: the positions of the items that have no id embedding."""
    first_duplicate: Tensor
    """``[new items]``: for each of those, the position of the first new item with the same attributes."""

    @cached_property
    def factors(self) -> Tensor:
        """The items' side of ``PlusScorer.factors``."""
        return torch.cat([self.vectors, self.svd_vectors], 1)
