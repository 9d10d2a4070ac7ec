"""Events that came after a model was trained, joined to those that it had."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from recbole_coupledcf.data.events import Events
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.data.order import id_hashes, pair_hashes, sort_within_users
from recbole_coupledcf.data.task import TRAIN, UNUSED, VALID, Task
from recbole_coupledcf.errors import UserError

_OTHER_UNIT = 100  # a time this many times the latest is in another unit


@dataclass(frozen=True)
class EventDefaults:
    """What training's events were like. It stands in for the values that later events come without."""

    first: float = 0
    last: float = 0
    gap: float = 0
    rating: float = np.nan
    least_rating: float = -np.inf

    @classmethod
    def of(cls, task: Task) -> "EventDefaults":
        events = task.events
        event_defaults = cls()
        if events.time is not None:
            gaps = np.diff(events.time)[np.diff(events.users) == 0]
            gaps = gaps if events.basket is None else gaps[gaps > 0]
            event_defaults = cls(events.time.min(), events.time.max(), float(np.median(gaps)) if len(gaps) else 1)
        if events.rating is not None and len(ratings := events.rating[(task.labels > 0) & np.isfinite(events.rating)]):
            event_defaults = replace(event_defaults, rating=float(np.median(ratings)), least_rating=ratings.min())
        return event_defaults

    def history(self, items: np.ndarray, baskets: bool) -> Histories:
        """Of one user who has just had the ``items``: in turn, or as one basket."""
        steps = np.ones(len(items)) if baskets else np.arange(1, len(items) + 1)
        values = {"time": self.last + self.gap * steps, "rating": np.full(len(items), self.rating)}
        return Histories(np.array([0, len(items)]), items, values | {"basket": np.full(len(items), -1)})

    def check_times(self, times: np.ndarray, label: str) -> None:
        if times.max() < self.first or 0 < self.last * _OTHER_UNIT < times.min():
            raise UserError(
                f"{label} has times from {times.min():.12g} to {times.max():.12g}, and training had {self.first:.12g} "
                f"to {self.last:.12g}. Write them in the same unit, or give --time_column=row to use the rows' order."
            )

    def feedback_sign(self, events: Events) -> np.ndarray:
        """1 for a positive, -1 for a dislike or a return, and 0 for what was only shown."""
        feedback_sign = np.ones(len(events))
        if events.rating is not None:
            feedback_sign[events.rating < self.least_rating] = -1
            feedback_sign[(events.rating == 0) & (self.least_rating > 0)] = 0
        if events.quantity is not None:
            feedback_sign[events.quantity <= 0] = -1
        return (
            feedback_sign if events.label is None else np.where(events.label <= 0, np.sign(events.label), feedback_sign)
        )


def joined(
    task: Task, new_events: Events, event_defaults: EventDefaults, file_order: bool = False
) -> tuple[Task, np.ndarray]:
    """The task with the ``new_events`` events that it lacks, and which of its events those are.

    The ids of ``new_events`` begin with the task's own.
    """
    feedback_sign = event_defaults.feedback_sign(new_events)
    old = replace(task.events, user_ids=new_events.user_ids, item_ids=new_events.item_ids)
    counted = task.kind.counted(feedback_sign > 0)
    new = _like(old, new_events.take(counted), feedback_sign[counted], event_defaults)
    timed = new_events.time is not None
    columns = {
        name: np.concatenate([getattr(old, name), getattr(new, name)]) for name in ("users", "items", *old.values())
    }
    both = replace(old, **columns)
    is_new = np.arange(len(old) + len(new)) >= len(old)

    moment = np.zeros(len(both)) if both.time is None else both.time
    if both.basket is not None:
        moment = pd.Series(moment).groupby(both.basket).transform("min").to_numpy()
    ties = np.arange(len(both), dtype=np.uint64)
    if timed and not file_order:  # as in training, the order of the rows decides nothing
        ties[is_new] = pair_hashes(id_hashes(new.user_ids, 0)[new.users], id_hashes(new.item_ids, 0)[new.items])
    order = sort_within_users(
        both.users, moment, is_new, np.zeros(len(both)) if both.basket is None else both.basket, ties
    )
    same = pd.DataFrame({"pair": both.pair_keys()})
    if task.kind.counts_every_row:
        same["when"] = moment if timed or both.basket is not None else np.arange(len(both))
    firsts = order[is_new[order].argsort(kind="stable")]
    again = np.zeros(len(both), bool)
    again[firsts] = same.iloc[firsts].duplicated()
    order = order[~(again & is_new)[order]]

    events = both.take(order)
    phase = np.r_[task.phase, np.full(len(new), TRAIN, np.int8)][order]
    others = _others(task.non_positive_pairs, new_events.take(~counted), feedback_sign[~counted], events)
    return replace(task, events=events, phase=phase, non_positive_pairs=others, candidates={}), is_new[order]


def _like(old: Events, new: Events, feedback_sign: np.ndarray, event_defaults: EventDefaults) -> Events:
    """The ``new`` events with every column of the ``old``."""
    named = np.zeros(len(new), np.int32) if new.basket is None else new.basket
    steps = np.arange(1, len(new) + 1) if old.basket is None else np.maximum(named, 1)
    time = new.time
    if time is None:
        time = (
            event_defaults.last
            + event_defaults.gap * pd.Series(steps).groupby(new.users).rank(method="dense").to_numpy()
        )
    rating = np.full(len(new), event_defaults.rating) if new.rating is None else new.rating
    baskets = pd.DataFrame({"user": new.users, "named": named, "time": time * (named == 0)})
    first = 0 if old.basket is None else old.basket.max(initial=0) + 1
    basket = first + baskets.groupby(list(baskets)).ngroup().to_numpy(np.int32)
    return replace(new, time=time, rating=rating, label=(feedback_sign > 0).astype(np.float32), basket=basket)


def _others(known: csr_matrix, new_events: Events, feedback_sign: np.ndarray, positives: Events) -> csr_matrix:
    """``Task.others`` with the ``new_events`` ones, and without the pairs that have a positive."""
    cells = known.tocoo()
    keys = np.r_[cells.row.astype(np.int64) * positives.shape[1] + cells.col, new_events.pair_keys()]
    phases = pd.Series(np.r_[cells.data, np.where(feedback_sign < 0, VALID, UNUSED)]).groupby(keys).min()
    phases = phases[~phases.index.isin(positives.pair_keys())] if len(phases) else phases
    return csr_matrix(
        (phases.to_numpy(np.int8), np.divmod(phases.index.to_numpy(), positives.shape[1])), positives.shape
    )
