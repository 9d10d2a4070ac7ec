"""A task: the phase of every event, and what each held-out item is ranked against."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix

from recbole_coupledcf.data.events import Events
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.data.order import positions_from_end
from recbole_coupledcf.options.task_kind import TaskKind

TRAIN, VALID, TEST, UNUSED = range(4)
PHASES = {"train": TRAIN, "valid": VALID, "test": TEST}


@dataclass
class Task:
    """``events`` are grouped by user, and oldest first where ``timed``."""

    events: Events
    phase: np.ndarray
    timed: bool
    non_positive_pairs: csr_matrix
    """``[users, items]`` that have events but no positive, holding the first phase that hides them, or ``UNUSED``."""
    kind: TaskKind = field(default_factory=TaskKind)
    candidates: dict[int, csr_matrix] = field(default_factory=dict)
    description: str = ""
    valid_in_history: bool = True
    known_items: int = 0

    @property
    def kind_name(self) -> str:
        """The registry's name for this kind of task."""
        return self.kind.name(self.timed)

    @property
    def labels(self) -> np.ndarray:
        """Each event's label. In a ranking task, all are 1."""
        return np.broadcast_to(1.0, len(self.events)) if self.events.label is None else self.events.label

    @property
    def shape(self) -> tuple[int, int]:
        return self.events.shape

    def pairs(self, rows: np.ndarray) -> csr_matrix:
        """A boolean ``[users, items]`` matrix of the events that ``rows`` marks."""
        return pair_matrix(self.events.users[rows], self.events.items[rows], self.shape)

    def matrix(self, *phases: int) -> csr_matrix:
        return self.pairs(np.isin(np.arange(UNUSED + 1), phases)[self.phase])

    def of_users(self, users: np.ndarray) -> "Task":
        """With only those users' events. Everyone keeps their number, and is as warm as before."""
        chosen = np.zeros(self.shape[0], bool)
        chosen[users] = True
        rows = chosen[self.events.users]
        task = replace(self, events=self.events.take(rows), phase=self.phase[rows])
        task.warm_items = self.warm_items
        task.warm_users = self.warm_users
        return task

    @cached_property
    def given(self) -> np.ndarray:
        """Marks each held-out user's first ``known_items`` events, which a model is told of and not asked for."""
        given = np.zeros(len(self.phase), bool)
        if self.known_items and len(rows := np.flatnonzero(np.isin(self.phase, (VALID, TEST)))):
            from_end, sizes = positions_from_end(self.events.users[rows])
            given[rows] = sizes - from_end <= self.known_items
        return given

    def targets(self, phase: int, new: str | None = None) -> csr_matrix:
        """The pairs that a phase scores. After a cut in time, ``new`` picks those of new ``users`` or ``items``."""
        users = self.events.users
        items = self.events.items
        rows = (self.phase == phase) & ~self.given
        if self.kind.has_unseen_ids:
            rows &= (self.warm_users[users] != (new == "users")) & (self.warm_items[items] != (new == "items"))
        return self.pairs(rows)

    @property
    def positives(self) -> csr_matrix:
        return self.pairs(self.labels > 0)

    def _told_until(self, phase: int) -> int:
        return VALID if phase == TEST and not self.valid_in_history else phase

    def known(self, phase: int, trained: np.ndarray | None = None) -> np.ndarray:
        """Marks what users had before that phase, of the items that were ``trained``. Past ``UNUSED``, that is all."""
        trained = self.warm_items if trained is None else trained
        return ((self.phase < self._told_until(phase)) | self.given) & trained[self.events.items] & (self.labels > 0)

    def histories(self, phase: int, trained: np.ndarray | None = None) -> Histories:
        """The ``known`` events, with the dislikes of that time."""
        trained = self.warm_items if trained is None else trained
        events = self.events.take(self.known(phase, trained))
        disliked = self.disliked(min(self._told_until(phase), TEST))
        disliked.data &= trained[disliked.indices]
        disliked.eliminate_zeros()
        return Histories.of(events if self.timed else replace(events, time=None), disliked)

    def training(self) -> "Task":
        """The training events alone, with the dislikes that were known by their end."""
        events = self.events.take(self.phase == TRAIN)
        phase = np.full(len(events), TRAIN, np.int8)
        others = self.disliked(VALID) * np.int8(VALID)
        return Task(events, phase, self.timed, others, self.kind.holding_out("events"))

    def all_for_training(self) -> "Task":
        """The same events with nothing held out."""
        phase = np.full_like(self.phase, TRAIN)
        return replace(self, phase=phase, kind=self.kind.holding_out("events"), candidates={})

    def for_model(self) -> "Task":
        """After a cut in time, the training events with their own users and items renumbered; otherwise itself."""
        if not self.kind.has_unseen_ids:
            return self
        users, items = (np.r_[0, np.flatnonzero(warm)] for warm in (self.warm_users, self.warm_items))
        task = self.training()
        return replace(
            task, events=task.events.without_unused_ids(), non_positive_pairs=task.non_positive_pairs[users][:, items]
        )

    @cached_property
    def tied_share(self) -> float | None:
        """The share of the test's events that have the same time as their user's last earlier one."""
        if not self.timed or self.events.time is None or not self.kind.ranks_what_follows:
            return None
        earlier = self.phase < TEST
        tested = self.phase == TEST
        last = np.full(self.shape[0], -np.inf)
        np.maximum.at(last, self.events.users[earlier], self.events.time[earlier])
        return float((self.events.time[tested] == last[self.events.users[tested]]).mean()) if tested.any() else None

    def disliked(self, phase: int) -> csr_matrix:
        """What users are known to have disliked or returned by that phase."""
        known = self.non_positive_pairs.copy()
        known.data = known.data <= phase
        known.eliminate_zeros()
        return known

    def hidden(self, phase: int) -> csr_matrix:
        """What a ranking in that phase leaves out: dislikes and, unless repeats count, what the user had before."""
        if not self.kind.hides_history:
            return self.disliked(phase)
        return (self.pairs((self.phase < phase) | self.given) > self.targets(phase)) + self.disliked(phase)

    def excluded(self, exclude: str | None) -> csr_matrix:
        """What a served list leaves out: ``all`` of a user's items, the ``history`` that the test hid, or ``none``.

        The default is ``all``, or only the dislikes where repeats count.
        """
        if exclude == "none":
            return csr_matrix(self.shape)
        if exclude == "history":
            return self.hidden(TEST)
        if exclude is None and self.kind.offers_items_again:
            return self.disliked(UNUSED)
        return self.matrix(*range(UNUSED + 1)) + self.disliked(UNUSED)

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
        return np.arange(self.shape[1]) > 0 if self.kind.trains_on_every_item else self.item_counts(TRAIN) > 0

    def pool(self, phase: int) -> np.ndarray:
        """The items that are ranked in a phase."""
        return self.item_counts(phase) > 0 if self.kind.ranks_new_items else self.warm_items

    @cached_property
    def hash(self) -> str:
        """A digest of the split and of what it asks. Results with the same hash can be compared."""
        start = self.pairs_hash + self.kind.hash_suffix
        if self.known_items:
            start += f" {self.known_items} known"
        if self.events.label is not None:
            return _digest(start + hashlib.sha256(self.labels.astype("i1").tobytes()).hexdigest(), {})
        if start == self.pairs_hash and not self.disliked(TEST).nnz:
            return start
        return _digest(start, {name: self.disliked(PHASES[name]) for name in ("valid", "test")})

    @cached_property
    def pairs_hash(self) -> str:
        parts = {name: self.matrix(phase) for name, phase in PHASES.items()}
        parts |= {f"candidates {phase}": lists for phase, lists in sorted(self.candidates.items())}
        return _digest(json.dumps([self.events.user_ids.tolist(), self.events.item_ids.tolist()]), parts)


def _digest(start: str, matrices: dict[str, csr_matrix]) -> str:
    digest = hashlib.sha256(start.encode())
    for name, matrix in matrices.items():
        for part in (name.encode(), matrix.indptr.astype("<i8").data, np.ascontiguousarray(matrix.indices, "<i4").data):
            digest.update(part)
    return digest.hexdigest()[:16]


def pair_matrix(users: np.ndarray, items: np.ndarray, shape: tuple[int, int]) -> csr_matrix:
    return csr_matrix((np.ones(len(users), bool), (users, items)), shape=shape)
