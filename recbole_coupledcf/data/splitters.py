"""The rules that give each event its phase. A new protocol is a splitter here and a file in properties/protocol/."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from recbole_coupledcf.data.events import Events
from recbole_coupledcf.data.order import id_hashes, pair_hashes, positions_from_end
from recbole_coupledcf.data.task import TEST, TRAIN, UNUSED, VALID


@dataclass(frozen=True)
class Splitter:
    """``setting`` is its value in ``eval_args.split``, which for most is the shares of the three phases."""

    setting: Any
    seed: int
    timed: bool
    per_user: bool

    cold: ClassVar[str | None] = None  # "users" or "items", if it holds out whole ones

    @property
    def validates(self) -> bool:
        return self.setting != "test_only" if isinstance(self.setting, str) else self.setting[VALID] > 0

    def describe(self) -> str:
        raise NotImplementedError

    def _order(self) -> str:
        return "in time order" if self.timed else "in random order"

    def _shares(self) -> str:
        return "/".join(f"{100 * share / sum(self.setting):.3g}" for share in self.setting)

    def order_keys(self, events: Events) -> list[np.ndarray]:
        """What events are sorted by: time if it is used, then a hash of the two ids."""
        user_hashes, item_hashes = id_hashes(events.user_ids, self.seed), id_hashes(events.item_ids, self.seed)
        time = [events.time] if self.timed and events.time is not None else []
        return [*time, pair_hashes(user_hashes[events.users], item_hashes[events.items])]

    def phases(self, events: Events, supplied: Collection[int]) -> np.ndarray:
        """``events`` are sorted by user and ``order_keys``. The user's files already fill the ``supplied`` phases."""
        raise NotImplementedError


class LeaveOneOut(Splitter):
    def describe(self) -> str:
        return f"leave-one-out {self._order()}" + " without validation" * (not self.validates)

    def phases(self, events: Events, supplied: Collection[int]) -> np.ndarray:
        return leave_out(events.users, self.validates and VALID not in supplied, TEST not in supplied)


class ByRatio(Splitter):
    def describe(self) -> str:
        return f"ratio {self._shares()} of {'each user' if self.per_user else 'all events'} {self._order()}"

    def phases(self, events: Events, supplied: Collection[int]) -> np.ndarray:
        shares = [0 if phase in supplied else share for phase, share in enumerate(self.setting)]
        if self.per_user:
            return by_ratio(events.users, shares)
        return _in_one_group(np.lexsort(self.order_keys(events)[::-1]), shares)


class NewUsers(Splitter):
    cold = "users"

    def describe(self) -> str:
        return f"new {self.cold}, {self._shares()}"

    def phases(self, events: Events, supplied: Collection[int]) -> np.ndarray:
        return self._hold_out(events.users, events.items, id_hashes(events.user_ids, self.seed))

    def _hold_out(self, new: np.ndarray, other: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        """Hold out whole users or items (``new``). Pairs that are new on both sides go unused."""
        phase = _in_one_group(np.argsort(hashes[1:]), self.setting)[new - 1]
        trained = np.bincount(other[phase == TRAIN], minlength=other.max() + 1) > 0
        phase[~trained[other]] = UNUSED
        return phase


class NewItems(NewUsers):
    cold = "items"

    def phases(self, events: Events, supplied: Collection[int]) -> np.ndarray:
        return self._hold_out(events.items, events.users, id_hashes(events.item_ids, self.seed))


SPLITTERS: dict[str, type[Splitter]] = {
    "LS": LeaveOneOut,
    "RS": ByRatio,
    "cold_users": NewUsers,
    "cold_items": NewItems,
}


def _phases(from_end: np.ndarray, valid: np.ndarray | int, test: np.ndarray | int) -> np.ndarray:
    return np.where(from_end < test, TEST, np.where(from_end < test + valid, VALID, TRAIN)).astype(np.int8)


def leave_out(users: np.ndarray, valid: bool, test: bool) -> np.ndarray:
    """Hold out each user's last rows. As in RecBole, a user keeps one for training, and the test comes first."""
    from_end, sizes = positions_from_end(users)
    tests = np.minimum(int(test), sizes - 1)
    return _phases(from_end, np.minimum(int(valid), sizes - 1 - tests), tests)


def by_ratio(groups: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Hold out the last shares of each group, rounded as RecBole does: down, but to one row if one can be spared."""
    from_end, sizes = positions_from_end(groups)
    wanted = [share / sum(shares) * sizes for share in shares[1:]]
    counts = [share.astype(np.int64) for share in wanted]
    for index in (1, 0):
        counts[index] += (wanted[index] > 0) & (wanted[index] < 1) & (sizes - sum(counts) > 1)
    return _phases(from_end, *counts)


def _in_one_group(order: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    phase = np.zeros(len(order), np.int8)
    phase[order] = by_ratio(np.zeros(len(order), np.int64), shares)
    return phase
