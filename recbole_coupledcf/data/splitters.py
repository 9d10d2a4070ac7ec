"""The rules that give each event its phase. A new protocol is a splitter here and a file in properties/protocol/."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_coupledcf.data.cuts import find_cuts, show_time
from recbole_coupledcf.data.events import Events
from recbole_coupledcf.data.order import id_hashes, pair_hashes, positions_from_end
from recbole_coupledcf.data.task import TEST, TRAIN, UNUSED, VALID, Task
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.schema import Options


@dataclass(frozen=True)
class Splitter:
    """``setting`` is its value in ``eval_args.split``, which for most is the shares of the three phases."""

    setting: Any
    seed: int
    timed: bool
    per_user: bool
    file_order: bool

    def fitted(self, events: Events, options: Options, notes: list[str]) -> tuple["Splitter", Events]:
        """The splitter for these events, and the events as it splits them."""
        if options.eval_args.order == "TO" and not self.timed:
            notes.append(
                f"The interactions have no differing values of {options.TIME_FIELD!r}, so they are split at random."
            )
        return self, replace(events, basket=None)

    @property
    def validates(self) -> bool:
        return self.setting != "test_only" if isinstance(self.setting, str) else self.setting[VALID] > 0

    def describe(self) -> str:
        raise NotImplementedError

    def _order(self) -> str:
        return "in time order" + ", ties as in the file" * self.file_order if self.timed else "in random order"

    def _shares(self) -> str:
        return "/".join(f"{100 * share / sum(self.setting):.3g}" for share in self.setting)

    def order_keys(self, events: Events) -> list[Any]:
        """What events are sorted by: the basket or time if it is used, then their row or a hash of the two ids."""
        time = [events.time if events.basket is None else events.basket] if self.timed else []
        if self.timed and self.file_order:
            return [*time, np.arange(len(events))]
        user_hashes = id_hashes(events.user_ids, self.seed)
        item_hashes = id_hashes(events.item_ids, self.seed)
        return [*time, pair_hashes(user_hashes[events.users], item_hashes[events.items])]

    def phases(self, events: Events, supplied: Collection[int]) -> np.ndarray:
        """``events`` are sorted by user and ``order_keys``. The user's files already fill the ``supplied`` phases."""
        raise NotImplementedError

    def inner_phases(self, events: Events) -> np.ndarray:
        """Phases that hold out a test, and no validation set, from the training ``events`` alone."""
        phases = self.phases(events, [VALID])
        return np.where(phases == VALID, TRAIN, phases).astype(np.int8)

    def starts(self, task: Task, phase: int) -> np.ndarray:
        """When validation or the test begins for each user: with their first event in it, or else never."""
        events = task.events.take(task.phase == phase)
        first = np.full(task.shape[0], np.inf)
        np.minimum.at(first, events.users, np.asarray(events.time, float))
        return first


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


@dataclass(frozen=True)
class ByTime(Splitter):
    cuts: tuple[float, ...] = ()
    dates: tuple[str, ...] = ()

    def fitted(self, events: Events, options: Options, notes: list[str]) -> tuple[Splitter, Events]:
        if not self.timed or events.time is None:
            raise UserError(f"A split by time needs order: TO, and differing values of {options.TIME_FIELD!r}.")
        cuts = find_cuts(events.time, options.valid_from, options.test_from or 0.9, self.validates)
        dates = tuple(show_time(cut, events.time) for cut in cuts)
        return replace(self, cuts=tuple(cuts), dates=dates), replace(events, basket=None)

    def describe(self) -> str:
        valid = f"validation from {self.dates[0]}, " * self.validates
        ties = ", ties as in the file" * self.file_order
        return f"one cut in time, {valid}test from {self.dates[1]}{ties}"

    def phases(self, events: Events, supplied: Collection[int]) -> np.ndarray:
        return np.searchsorted(self.cuts, np.asarray(events.time), "right").astype(np.int8)

    def inner_phases(self, events: Events) -> np.ndarray:
        times = np.asarray(events.time)
        return np.where(times > np.quantile(times, 0.9), TEST, TRAIN).astype(np.int8)

    def starts(self, task: Task, phase: int) -> np.ndarray:
        return np.full(task.shape[0], self.cuts[phase - VALID])


class NextBasket(Splitter):
    def fitted(self, events: Events, options: Options, notes: list[str]) -> tuple[Splitter, Events]:
        """Number the baskets in time order. An event without a basket shares one with those of its moment."""
        if not self.timed and (events.basket is None or options.eval_args.order != "TO"):
            raise UserError(f"next-basket needs order: TO, and a basket column or values of {options.TIME_FIELD!r}.")
        named = np.zeros(len(events), np.int32) if events.basket is None else events.basket
        if not self.timed:
            notes.append("The interactions have no times, so baskets are in the order of their ids.")
            events = replace(events, time=named.astype(float))
        frame = pd.DataFrame({"user": events.users, "time": events.time, "basket": named})
        frame["time"] = frame.groupby(["user", "basket"])["time"].transform("min").where(named > 0, frame["time"])
        numbers = frame.groupby(["user", "time", "basket"]).ngroup().to_numpy(np.int32)
        return replace(self, timed=True), replace(events, basket=numbers)

    def describe(self) -> str:
        return "next basket" + " without validation" * (not self.validates) + ", items as in the file" * self.file_order

    def phases(self, events: Events, supplied: Collection[int]) -> np.ndarray:
        begins = np.diff(np.asarray(events.basket), prepend=-1) != 0
        of_baskets = leave_out(events.users[begins], self.validates and VALID not in supplied, TEST not in supplied)
        return of_baskets[begins.cumsum() - 1]


class NewUsers(Splitter):
    def describe(self) -> str:
        return f"new users, {self._shares()}"

    def phases(self, events: Events, supplied: Collection[int]) -> np.ndarray:
        return self._hold_out(events.users, events.items, id_hashes(events.user_ids, self.seed))

    def _hold_out(self, new: np.ndarray, other: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        """Hold out whole users or items (``new``). Pairs that are new on both sides go unused."""
        phase = _in_one_group(np.argsort(hashes[1:]), self.setting)[new - 1]
        trained = np.bincount(other[phase == TRAIN], minlength=other.max() + 1) > 0
        phase[~trained[other]] = UNUSED
        return phase


class NewItems(NewUsers):
    def describe(self) -> str:
        return f"new items, {self._shares()}"

    def phases(self, events: Events, supplied: Collection[int]) -> np.ndarray:
        return self._hold_out(events.items, events.users, id_hashes(events.item_ids, self.seed))


SPLITTERS: dict[str, type[Splitter]] = {
    "LS": LeaveOneOut,
    "RS": ByRatio,
    "time": ByTime,
    "basket": NextBasket,
    "cold_users": NewUsers,
    "cold_items": NewItems,
}


def _phases(from_end: np.ndarray, valid: np.ndarray | int, test: np.ndarray | int) -> np.ndarray:
    phases = np.full(len(from_end), TRAIN, np.int8)
    phases[from_end < test + valid] = VALID
    phases[from_end < test] = TEST
    return phases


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
