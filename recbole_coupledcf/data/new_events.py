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
    """A summary of training's events, which fills in the values that new events come without.

    ``first`` and ``last`` are training's extreme times, and ``gap`` is the median time between a user's events or
    baskets. ``rating`` and ``least_rating`` are the median and the lowest rating of a positive.
    """

    first: float = 0
    last: float = 0
    gap: float = 0
    rating: float = np.nan
    least_rating: float = -np.inf

    @classmethod
    def of(cls, task: Task) -> "EventDefaults":
        events = task.events
        defaults = cls()
        if events.time is not None:
            gaps = np.diff(events.time)[np.diff(events.users) == 0]
            if events.basket is not None:
                gaps = gaps[gaps > 0]
            gap = float(np.median(gaps)) if len(gaps) else 1
            defaults = cls(events.time.min(), events.time.max(), gap)

        if events.rating is not None:
            ratings = events.rating[(task.labels > 0) & np.isfinite(events.rating)]
            if len(ratings):
                defaults = replace(defaults, rating=float(np.median(ratings)), least_rating=ratings.min())
        return defaults

    def history(self, items: np.ndarray, baskets: bool) -> Histories:
        """The history of one user who has just had the ``items``: in turn, or as one basket."""
        count = len(items)
        steps = np.ones(count) if baskets else np.arange(1, count + 1)
        values = {
            "time": self.last + self.gap * steps,
            "rating": np.full(count, self.rating),
            "basket": np.full(count, -1),
        }
        return Histories(np.array([0, count]), items, values)

    def check_times(self, times: np.ndarray, label: str) -> None:
        """Refuse times that seem to be in another unit than training's. ``label`` names their source."""
        too_early = times.max() < self.first
        too_late = 0 < self.last * _OTHER_UNIT < times.min()
        if too_early or too_late:
            raise UserError(
                f"{label} has times from {times.min():.12g} to {times.max():.12g}, and training had {self.first:.12g} "
                f"to {self.last:.12g}. Write them in the same unit, or give --time_column=row to use the rows' order."
            )

    def feedback_sign(self, events: Events) -> np.ndarray:
        """``[events]``: 1 for a positive, -1 for a dislike or a return, and 0 for what was only shown."""
        sign = np.ones(len(events))
        if events.rating is not None:
            sign[events.rating < self.least_rating] = -1
            if self.least_rating > 0:
                sign[events.rating == 0] = 0
        if events.quantity is not None:
            sign[events.quantity <= 0] = -1
        if events.label is not None:
            return np.where(events.label <= 0, np.sign(events.label), sign)
        return sign


def with_new_events(
    task: Task, new_events: Events, event_defaults: EventDefaults, file_order: bool = False
) -> tuple[Task, np.ndarray]:
    """The task with those of the ``new_events`` that it lacks, and a mask of which of its events those are.

    The ids of ``new_events`` begin with the task's own.
    """
    sign = event_defaults.feedback_sign(new_events)
    counted = task.kind.counted(sign > 0)
    has_times = new_events.time is not None

    old = replace(task.events, user_ids=new_events.user_ids, item_ids=new_events.item_ids)
    new = _with_columns_of(old, new_events.take(counted), sign[counted], event_defaults)
    both = _concatenated(old, new)
    is_new = np.arange(len(both)) >= len(old)

    moments = _moments(both)
    # As in training, the order of the rows decides nothing, unless it is all that there is or the user asks for it.
    order = _event_order(both, moments, is_new, hashes_ties=has_times and not file_order)

    identities = pd.DataFrame({"pair": both.pair_keys()})
    if task.kind.counts_every_row:
        knows_when = has_times or both.basket is not None
        identities["when"] = moments if knows_when else np.arange(len(both))
    order = _without_new_duplicates(order, identities, is_new)

    events = both.take(order)
    phase = np.r_[task.phase, np.full(len(new), TRAIN, np.int8)][order]
    non_positives = _non_positive_pairs(task.non_positive_pairs, new_events.take(~counted), sign[~counted], events)
    return replace(task, events=events, phase=phase, non_positive_pairs=non_positives, candidates={}), is_new[order]


def _with_columns_of(old: Events, new: Events, sign: np.ndarray, defaults: EventDefaults) -> Events:
    """The ``new`` events with every column of the ``old``. ``sign`` is their ``feedback_sign``."""
    basket_ids = np.zeros(len(new), np.int32) if new.basket is None else new.basket

    time = new.time
    if time is None:  # each user's events, or baskets, follow training at the usual gap
        sequence = np.arange(1, len(new) + 1) if old.basket is None else np.maximum(basket_ids, 1)
        steps = pd.Series(sequence).groupby(new.users).rank(method="dense").to_numpy()
        time = defaults.last + defaults.gap * steps

    # An event without a basket shares one with those of its moment.
    baskets = pd.DataFrame({"user": new.users, "id": basket_ids, "time": time * (basket_ids == 0)})
    first_number = 0 if old.basket is None else old.basket.max(initial=0) + 1
    basket = first_number + baskets.groupby(["user", "id", "time"]).ngroup().to_numpy(np.int32)

    rating = np.full(len(new), defaults.rating) if new.rating is None else new.rating
    label = (sign > 0).astype(np.float32)
    return replace(new, time=time, rating=rating, label=label, basket=basket)


def _concatenated(old: Events, new: Events) -> Events:
    """The ``old`` events and then the ``new``, with the columns of the ``old``."""
    names = ("users", "items", *old.values())
    columns = {name: np.concatenate([getattr(old, name), getattr(new, name)]) for name in names}
    return replace(old, **columns)


def _moments(events: Events) -> np.ndarray:
    """Each event's time, or the earliest of its basket. Without times, all are 0."""
    times = np.zeros(len(events)) if events.time is None else events.time
    if events.basket is None:
        return times
    return pd.Series(times).groupby(events.basket).transform("min").to_numpy()


def _event_order(events: Events, moments: np.ndarray, is_new: np.ndarray, hashes_ties: bool) -> np.ndarray:
    """The order by user and moment, with old events before new ones and each basket together.

    The remaining ties keep the order of the rows. With ``hashes_ties``, a hash of the pair orders those of new events.
    """
    ties = np.arange(len(events), dtype=np.uint64)
    if hashes_ties:
        user_hashes = id_hashes(events.user_ids, 0)
        item_hashes = id_hashes(events.item_ids, 0)
        ties[is_new] = pair_hashes(user_hashes[events.users[is_new]], item_hashes[events.items[is_new]])
    baskets = np.zeros(len(events)) if events.basket is None else events.basket
    return sort_within_users(events.users, moments, is_new, baskets, ties)


def _without_new_duplicates(order: np.ndarray, identities: pd.DataFrame, is_new: np.ndarray) -> np.ndarray:
    """``order`` without the new events whose row of ``identities`` is that of an old event or an earlier new one."""
    old_first = order[is_new[order].argsort(kind="stable")]
    is_duplicate = np.zeros(len(order), bool)
    is_duplicate[old_first] = identities.iloc[old_first].duplicated()
    dropped = is_duplicate & is_new
    return order[~dropped[order]]


def _non_positive_pairs(known: csr_matrix, new_events: Events, sign: np.ndarray, positives: Events) -> csr_matrix:
    """``Task.non_positive_pairs`` with those of the ``new_events``, and without the pairs that have a positive."""
    item_count = positives.shape[1]
    entries = known.tocoo()
    keys = np.r_[entries.row.astype(np.int64) * item_count + entries.col, new_events.pair_keys()]
    new_phases = np.where(sign < 0, VALID, UNUSED)

    phases = pd.Series(np.r_[entries.data, new_phases]).groupby(keys).min()
    if len(phases):
        phases = phases[~phases.index.isin(positives.pair_keys())]
    users, items = np.divmod(phases.index.to_numpy(), item_count)
    return csr_matrix((phases.to_numpy(np.int8), (users, items)), positives.shape)
