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
    """Events with the ``phase`` of each. They are grouped by user, and oldest first where ``timed``."""

    events: Events
    phase: np.ndarray
    timed: bool
    non_positive_pairs: csr_matrix
    """``[users, items]`` that have events but no positive, holding the first phase that hides them, or ``UNUSED``."""
    kind: TaskKind = field(default_factory=TaskKind)
    candidates: dict[int, csr_matrix] = field(default_factory=dict)
    """For each phase that ranks against sampled candidates, a boolean ``[users, items]`` matrix of them."""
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
        """The numbers of users and of items, each with the padding."""
        return self.events.shape

    def pairs(self, rows: np.ndarray) -> csr_matrix:
        """A boolean ``[users, items]`` matrix of the events that ``rows`` marks."""
        return pair_matrix(self.events.users[rows], self.events.items[rows], self.shape)

    def matrix(self, *phases: int) -> csr_matrix:
        """A boolean ``[users, items]`` matrix of the events in those phases."""
        is_wanted = np.isin(np.arange(UNUSED + 1), phases)
        return self.pairs(is_wanted[self.phase])

    def of_users(self, users: np.ndarray) -> "Task":
        """The task with only those users' events. Everyone keeps their number, and is as warm as before."""
        chosen = np.zeros(self.shape[0], bool)
        chosen[users] = True
        rows = chosen[self.events.users]
        task = replace(self, events=self.events.take(rows), phase=self.phase[rows])
        task.warm_items = self.warm_items
        task.warm_users = self.warm_users
        return task

    @cached_property
    def known_history(self) -> np.ndarray:
        """A mask of each held-out user's first ``known_items`` events, which are history and not targets."""
        known = np.zeros(len(self.phase), bool)
        if not self.known_items:
            return known
        held_out = np.flatnonzero(np.isin(self.phase, (VALID, TEST)))
        if len(held_out):
            from_end, sizes = positions_from_end(self.events.users[held_out])
            known[held_out] = sizes - from_end <= self.known_items
        return known

    def targets(self, phase: int, new: str | None = None) -> csr_matrix:
        """The pairs that a phase scores. After a cut in time, ``new`` picks those of new ``users`` or ``items``."""
        rows = (self.phase == phase) & ~self.known_history
        if self.kind.has_unseen_ids:
            users = ~self.warm_users if new == "users" else self.warm_users
            items = ~self.warm_items if new == "items" else self.warm_items
            rows &= users[self.events.users] & items[self.events.items]
        return self.pairs(rows)

    @property
    def positives(self) -> csr_matrix:
        """A boolean ``[users, items]`` matrix of the positives of all phases."""
        return self.pairs(self.labels > 0)

    def _history_end(self, phase: int) -> int:
        """The first phase whose events are not in the histories that a model gets in that phase."""
        if phase == TEST and not self.valid_in_history:
            return VALID
        return phase

    def known(self, phase: int, trained: np.ndarray | None = None) -> np.ndarray:
        """A mask of the positives before that phase, on the items that were ``trained``. Past ``UNUSED``, it is all."""
        if trained is None:
            trained = self.warm_items
        in_history = (self.phase < self._history_end(phase)) | self.known_history
        return in_history & trained[self.events.items] & (self.labels > 0)

    def histories(self, phase: int, trained: np.ndarray | None = None) -> Histories:
        """Each user's ``known`` events, with the dislikes of that time."""
        if trained is None:
            trained = self.warm_items
        events = self.events.take(self.known(phase, trained))
        if not self.timed:
            events = replace(events, time=None)

        disliked = self.disliked(min(self._history_end(phase), TEST))
        disliked.data &= trained[disliked.indices]
        disliked.eliminate_zeros()
        return Histories.of(events, disliked)

    def training(self) -> "Task":
        """The training events alone, with the dislikes that were known by their end."""
        events = self.events.take(self.phase == TRAIN)
        phase = np.full(len(events), TRAIN, np.int8)
        dislikes = self.disliked(VALID) * np.int8(VALID)
        return Task(events, phase, self.timed, dislikes, self.kind.holding_out("events"))

    def all_for_training(self) -> "Task":
        """The same events with nothing held out."""
        phase = np.full_like(self.phase, TRAIN)
        return replace(self, phase=phase, kind=self.kind.holding_out("events"), candidates={})

    def for_model(self) -> "Task":
        """The task that a model is built on.

        After a cut in time, that is the training events with their own users and items renumbered.
        """
        if not self.kind.has_unseen_ids:
            return self
        users = np.r_[0, np.flatnonzero(self.warm_users)]
        items = np.r_[0, np.flatnonzero(self.warm_items)]
        task = self.training()
        events = task.events.without_unused_ids()
        return replace(task, events=events, non_positive_pairs=task.non_positive_pairs[users][:, items])

    @cached_property
    def tied_share(self) -> float | None:
        """The share of the test's events that have the same time as their user's last earlier one."""
        times = self.events.time
        if not self.timed or times is None or not self.kind.ranks_what_follows:
            return None
        tested = self.phase == TEST
        if not tested.any():
            return None

        users = self.events.users
        earlier = self.phase < TEST
        last_time = np.full(self.shape[0], -np.inf)
        np.maximum.at(last_time, users[earlier], times[earlier])
        is_tied = times[tested] == last_time[users[tested]]
        return float(is_tied.mean())

    def disliked(self, phase: int) -> csr_matrix:
        """``[users, items]``: what users are known to have disliked or returned by that phase."""
        known = self.non_positive_pairs.copy()
        known.data = known.data <= phase
        known.eliminate_zeros()
        return known

    def hidden(self, phase: int) -> csr_matrix:
        """What a ranking in that phase leaves out: dislikes and, unless repeats count, what the user had before."""
        if not self.kind.hides_history:
            return self.disliked(phase)
        history = self.pairs((self.phase < phase) | self.known_history)
        history = history > self.targets(phase)  # a set difference, so that no target is hidden
        return history + self.disliked(phase)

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
        """``[users]``: each user's number of events in a phase."""
        return np.bincount(self.events.users[self.phase == phase], minlength=self.shape[0])

    def item_counts(self, phase: int) -> np.ndarray:
        """``[items]``: each item's number of events in a phase."""
        return np.bincount(self.events.items[self.phase == phase], minlength=self.shape[1])

    @cached_property
    def warm_users(self) -> np.ndarray:
        """A mask of the users that training sees."""
        return self.user_counts(TRAIN) > 0

    @cached_property
    def warm_items(self) -> np.ndarray:
        """A mask of the items that training may see, as positives or negatives."""
        if self.kind.ranks_for_each_user:
            return np.arange(self.shape[1]) > 0
        return self.item_counts(TRAIN) > 0

    def pool(self, phase: int) -> np.ndarray:
        """A mask of the items that are ranked in a phase."""
        if self.kind.ranks_new_items:
            return self.item_counts(phase) > 0
        return self.warm_items

    @cached_property
    def hash(self) -> str:
        """A digest of the split and of what it asks. Results with the same hash can be compared."""
        suffix = self.kind.hash_suffix
        if self.known_items:
            suffix += f" {self.known_items} known"

        if self.events.label is not None:
            labels_hash = hashlib.sha256(self.labels.astype("i1").tobytes()).hexdigest()
            return _digest(self.pairs_hash + suffix + labels_hash, {})
        if not suffix and not self.disliked(TEST).nnz:
            return self.pairs_hash
        return _digest(self.pairs_hash + suffix, {"valid": self.disliked(VALID), "test": self.disliked(TEST)})

    @cached_property
    def pairs_hash(self) -> str:
        """A digest of the ids, of each phase's pairs and of the candidates."""
        matrices = {name: self.matrix(phase) for name, phase in PHASES.items()}
        for phase in sorted(self.candidates):
            matrices[f"candidates {phase}"] = self.candidates[phase]
        ids = json.dumps([self.events.user_ids.tolist(), self.events.item_ids.tolist()])
        return _digest(ids, matrices)


def _digest(text: str, matrices: dict[str, csr_matrix]) -> str:
    """A digest of a text, and of the names and the positions of entries of some matrices."""
    digest = hashlib.sha256(text.encode())
    for name, matrix in matrices.items():
        digest.update(name.encode())
        digest.update(matrix.indptr.astype("<i8").data)
        digest.update(np.ascontiguousarray(matrix.indices, "<i4").data)
    return digest.hexdigest()[:16]


def pair_matrix(users: np.ndarray, items: np.ndarray, shape: tuple[int, int]) -> csr_matrix:
    """A boolean ``[users, items]`` matrix that marks each pair once."""
    return csr_matrix((np.ones(len(users), bool), (users, items)), shape=shape)
