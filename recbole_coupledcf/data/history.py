"""What some users have had so far, as a query carries it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_matrix

from recbole_coupledcf.data.events import Events
from recbole_coupledcf.data.order import BLOCK


@dataclass(frozen=True, eq=False)
class Histories:
    """User ``n`` had ``items[offsets[n]:offsets[n + 1]]``, oldest first.

    ``values`` has each event's ``time``, ``rating`` and ``basket``, as far as they are known. ``disliked`` has what
    the same users disliked or returned, if anyone did.
    """

    offsets: np.ndarray
    items: np.ndarray
    values: dict[str, np.ndarray] = field(default_factory=dict)
    disliked: "Histories | None" = None

    @classmethod
    def of(cls, events: Events, disliked: csr_matrix | None = None) -> "Histories":
        """A history for each user id, from ``events`` that are grouped by user."""
        values = {name: column for name, column in events.values().items() if name in ("time", "rating", "basket")}
        dislikes = cls.of_rows(disliked) if disliked is not None and disliked.nnz else None
        return cls(_offsets(np.bincount(events.users, minlength=events.shape[0])), events.items, values, dislikes)

    @classmethod
    def of_rows(cls, matrix: csr_matrix) -> "Histories":
        return cls(matrix.indptr, matrix.indices)

    @classmethod
    def of_lists(cls, lists: Sequence[Sequence[int]]) -> "Histories":
        items = np.array([item for each in lists for item in each], np.int32)
        return cls(_offsets(np.array([len(each) for each in lists], np.int64)), items)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def owners(self) -> np.ndarray:
        """Whose each event is."""
        return np.arange(len(self)).repeat(self.lengths)

    @cached_property
    def ages(self) -> np.ndarray:
        """How many later events each one's user has."""
        return self.offsets[1:].repeat(self.lengths) - 1 - np.arange(len(self.items))

    def baskets(self) -> tuple[np.ndarray, np.ndarray]:
        """How many later baskets each event's user has, and each user's number of baskets.

        Without a basket column, a basket is the events of one moment.
        """
        marks = self.values.get("basket", self.values.get("time", np.arange(len(self.items))))
        begins = np.ones(len(marks), bool)
        begins[1:] = (marks[1:] != marks[:-1]) | (self.owners[1:] != self.owners[:-1])
        so_far = _offsets(begins)
        return so_far[self.offsets[1:]][self.owners] - so_far[1:], np.diff(so_far[self.offsets])

    def take(self, users: np.ndarray) -> "Histories":
        if len(users) == 1:  # as in most requests to a server
            start, end = self.offsets[users[0] : users[0] + 2]
            values = {name: column[start:end] for name, column in self.values.items()}
            disliked = self.disliked and self.disliked.take(users)
            return Histories(np.array([0, end - start]), self.items[start:end], values, disliked)
        lengths = self.lengths[users]
        offsets = _offsets(lengths)
        taken = self._with(offsets, (self.offsets[users] - offsets[:-1]).repeat(lengths) + np.arange(offsets[-1]))
        return replace(taken, disliked=self.disliked and self.disliked.take(users))

    def blocks(self) -> Iterator[tuple[int, slice, "Histories"]]:
        """Runs of whole users, without their dislikes: the first user, where the events are, and the histories."""
        cuts = np.unique(np.r_[0, np.searchsorted(self.offsets, np.arange(0, len(self.items), BLOCK)), len(self)])
        for first, end in pairwise(cuts.tolist()):
            offsets = self.offsets[first : end + 1]
            events = slice(int(offsets[0]), int(offsets[-1]))
            values = {name: column[events] for name, column in self.values.items()}
            yield first, events, Histories(offsets - offsets[0], self.items[events], values)

    def keep(self, kept: np.ndarray) -> "Histories":
        """Only the events that ``kept`` marks."""
        return self._with(_offsets(kept)[self.offsets], kept)

    def followed_by(self, later: "Histories") -> "Histories":
        """Each user's events and then their ``later`` ones, with the values that both have."""
        order = np.concatenate([self.owners, later.owners]).argsort(kind="stable")
        values = {k: np.concatenate([v, later.values[k]])[order] for k, v in self.values.items() if k in later.values}
        items = np.concatenate([self.items, later.items])[order]
        return Histories(self.offsets + later.offsets, items, values, self.disliked)

    def renumbered(self, numbers: np.ndarray) -> "Histories":
        """With each item's entry in ``numbers``, and without those whose entry is 0."""
        disliked = self.disliked and self.disliked.renumbered(numbers)
        return replace(self, items=numbers[self.items], disliked=disliked).keep(numbers[self.items] > 0)

    def _with(self, offsets: np.ndarray, events: np.ndarray) -> "Histories":
        values = {name: column[events] for name, column in self.values.items()}
        return Histories(offsets, self.items[events], values, self.disliked)

    def matrix(self, width: int, weights: np.ndarray | None = None) -> csr_matrix:
        """``[users, width]``: the sum of each item's ``weights``, by default its count."""
        weights = np.ones(len(self.items), np.float32) if weights is None else weights.copy()
        matrix = csr_matrix((weights, self.items.copy(), self.offsets.copy()), shape=(len(self), width))
        matrix.sum_duplicates()
        return matrix

    def latest(self, length: int, column: np.ndarray | None = None) -> np.ndarray:
        """``[users, length]`` items, or their rows of ``column``, newest first and padded with 0."""
        column = self.items if column is None else column
        present = np.arange(length) < self.lengths[:, None]
        table = np.zeros((len(self), length, *column.shape[1:]), np.int64)
        table[present] = column[(self.offsets[1:, None] - 1 - np.arange(length))[present]]
        return table


def _offsets(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
