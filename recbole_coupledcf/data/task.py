"""A task: the phase of every event, and what each held-out item is ranked against."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix

from recbole_coupledcf.data.events import Events

TRAIN, VALID, TEST, UNUSED = range(4)
PHASES = {"train": TRAIN, "valid": VALID, "test": TEST}


@dataclass
class Task:
    """``events`` are grouped by user, and oldest first where ``timed``."""

    events: Events
    phase: np.ndarray
    timed: bool
    others: csr_matrix
    """``[users, items]`` that have events but no positive, holding the first phase that hides them, or ``UNUSED``."""
    cold: str | None = None  # "users" or "items"
    candidates: dict[int, csr_matrix] = field(default_factory=dict)
    description: str = ""

    @property
    def shape(self) -> tuple[int, int]:
        return self.events.shape

    def matrix(self, *phases: int) -> csr_matrix:
        """A boolean ``[users, items]`` matrix of the pairs in those phases."""
        rows = np.isin(self.phase, phases)
        return pair_matrix(self.events.users[rows], self.events.items[rows], self.shape)

    @cached_property
    def positives(self) -> csr_matrix:
        return pair_matrix(self.events.users, self.events.items, self.shape)

    def disliked(self, phase: int) -> csr_matrix:
        """What users are known to have disliked or returned by that phase."""
        known = self.others.copy()
        known.data = known.data <= phase
        known.eliminate_zeros()
        return known

    def hidden(self, phase: int) -> csr_matrix:
        """What a ranking in that phase leaves out: all that the user had before, unless they have it again."""
        return (self.matrix(*range(phase)) > self.matrix(phase)) + self.disliked(phase)

    def user_counts(self, phase: int) -> np.ndarray:
        return np.bincount(self.events.users[self.phase == phase], minlength=self.shape[0])

    def item_counts(self, phase: int) -> np.ndarray:
        return np.bincount(self.events.items[self.phase == phase], minlength=self.shape[1])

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
        if not self.disliked(TEST).nnz:
            return self.pairs_hash
        return _digest(self.pairs_hash, {name: self.disliked(PHASES[name]) for name in ("valid", "test")})

    @cached_property
    def pairs_hash(self) -> str:
        parts = {name: self.matrix(phase) for name, phase in PHASES.items()}
        parts |= {f"candidates {phase}": lists for phase, lists in sorted(self.candidates.items())}
        return _digest(json.dumps([self.events.user_ids.tolist(), self.events.item_ids.tolist()]), parts)


def _digest(start: str, matrices: dict[str, csr_matrix]) -> str:
    digest = hashlib.sha256(start.encode())
    for name, matrix in matrices.items():
        digest.update(name.encode() + matrix.indptr.astype("<i8").tobytes() + matrix.indices.astype("<i4").tobytes())
    return digest.hexdigest()[:16]


def pair_matrix(users: np.ndarray, items: np.ndarray, shape: tuple[int, int]) -> csr_matrix:
    return csr_matrix((np.ones(len(users), bool), (users, items)), shape=shape)
