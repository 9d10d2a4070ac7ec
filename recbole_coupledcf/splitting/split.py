"""A split: the phase of every interaction, and what each held-out item is ranked against."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

TRAIN, VALID, TEST, UNUSED = range(4)
PHASES = {"train": TRAIN, "valid": VALID, "test": TEST}


@dataclass
class Split:
    """Distinct pairs, grouped by user and oldest first where ``timed``.

    ``users`` and ``items`` index ``user_ids`` and ``item_ids``, which hold RecBole's padding and then the ids sorted.
    """

    user_ids: pd.Index
    item_ids: pd.Index
    users: np.ndarray
    items: np.ndarray
    phase: np.ndarray
    timed: bool
    cold: str | None = None  # "users" or "items"
    candidates: dict[int, csr_matrix] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_ids), len(self.item_ids)

    def matrix(self, *phases: int) -> csr_matrix:
        """A boolean ``[users, items]`` matrix of the pairs in those phases."""
        rows = np.isin(self.phase, phases)
        return pair_matrix(self.users[rows], self.items[rows], self.shape)

    def user_counts(self, phase: int) -> np.ndarray:
        return np.bincount(self.users[self.phase == phase], minlength=len(self.user_ids))

    def item_counts(self, phase: int) -> np.ndarray:
        return np.bincount(self.items[self.phase == phase], minlength=len(self.item_ids))

    @cached_property
    def warm_users(self) -> np.ndarray:
        return self.user_counts(TRAIN) > 0

    @cached_property
    def warm_items(self) -> np.ndarray:
        """The items that training may see, as positives or negatives."""
        return self.item_counts(TRAIN) > 0 if self.cold else np.arange(self.shape[1]) > 0

    def pool(self, phase: int) -> np.ndarray:
        """The items that are ranked in a phase."""
        return self.item_counts(phase) > 0 if self.cold == "items" else self.warm_items

    @cached_property
    def hash(self) -> str:
        digest = hashlib.sha256(json.dumps([self.user_ids.tolist(), self.item_ids.tolist()]).encode())
        parts = {name: self.matrix(phase) for name, phase in PHASES.items()}
        parts |= {f"candidates {phase}": lists for phase, lists in sorted(self.candidates.items())}
        for name, matrix in parts.items():
            digest.update(
                name.encode() + matrix.indptr.astype("<i8").tobytes() + matrix.indices.astype("<i4").tobytes()
            )
        return digest.hexdigest()[:16]


def pair_matrix(users: np.ndarray, items: np.ndarray, shape: tuple[int, int]) -> csr_matrix:
    return csr_matrix((np.ones(len(users), bool), (users, items)), shape=shape)
