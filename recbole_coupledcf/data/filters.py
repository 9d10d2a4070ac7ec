"""RecBole's options for choosing events. Each adds a sentence to ``notes`` on what it removed."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from recbole_coupledcf.data.events import Events
from recbole_coupledcf.data.order import sort_within_users
from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.io.atomic import AtomicData
from recbole_coupledcf.options.schema import Options


def filter_events(events: Events, files: AtomicData, options: Options, notes: list[str]) -> Events:
    """``events`` are the rows of ``files.inter``."""

    def report(option: str, before: int, after: int) -> None:
        if not after:
            raise UserError(f"{option} leaves no interactions.")
        if before > after:
            notes.append(f"{option} removed {before - after:,} interactions.")

    kept = np.ones(len(events), bool)
    for option, passes in _row_filters(files, options):
        report(option, int(kept.sum()), int((kept & passes).sum()))
        kept &= passes
    events = _merge_repeats(events if kept.all() else events.take(kept), options.rm_dup_inter, notes)
    if options.user_inter_num_interval or options.item_inter_num_interval:
        before, events = len(events), _core(events, options)
        report("user_inter_num_interval or item_inter_num_interval", before, len(events))
    return events.without_unused_ids()


def within(option: str, numbers: np.ndarray, intervals: Any) -> np.ndarray:
    """Which numbers lie in intervals written as in RecBole: ``[3,inf)``, or ``(0,1];[3,4)``."""
    inside = np.zeros(len(numbers), bool)
    for text in str(intervals).split(";"):
        try:
            opening, low, high, closing = re.findall(r"^([\[(])(.+),(.+)([\])])$", text.strip())[0]
            above = numbers >= float(low) if opening == "[" else numbers > float(low)
            inside |= above & (numbers <= float(high) if closing == "]" else numbers < float(high))
        except (IndexError, ValueError):
            raise UserError(f"Cannot apply {option}: {intervals!r} is not an interval such as [3,inf).") from None
    return inside


def _row_filters(files: AtomicData, options: Options) -> Iterator[tuple[str, np.ndarray]]:
    if options.threshold:
        intervals = {name: f"[{least},inf)" for name, least in options.threshold.items()}
        yield "threshold", _has_values("threshold", intervals, files, options)
    if options.val_interval:
        yield "val_interval", _has_values("val_interval", options.val_interval, files, options)
    if options.filter_inter_by_user_or_item:
        listed = np.ones(len(files.inter.frame), bool)
        for table, key in ((files.user, options.USER_ID_FIELD), (files.item, options.ITEM_ID_FIELD)):
            if table:
                listed &= files.inter.frame[key].isin(table.frame[key]).to_numpy()
        yield "filter_inter_by_user_or_item", listed


def _has_values(option: str, wanted: Mapping[str, Any], files: AtomicData, options: Options) -> np.ndarray:
    """Which events have the wanted values, in their own row or in their user's or item's."""
    tables = [(files.inter, None), (files.user, options.USER_ID_FIELD), (files.item, options.ITEM_ID_FIELD)]
    passes = np.ones(len(files.inter.frame), bool)
    for name, values in wanted.items():
        table, key = next(((table, key) for table, key in tables if table and name in table.types), (None, None))
        if not table:
            raise unknown("column", name, [column for each, _ in tables if each for column in each.types])
        if table.types[name] == "float":
            keep = within(option, table.frame[name].to_numpy(), values)
        else:
            listed = values if isinstance(values, list | tuple) else [values]
            keep = table.frame[name].isin([str(value) for value in listed]).to_numpy()
        passes &= files.inter.frame[key].isin(table.frame[key][keep]).to_numpy() if key else keep
    return passes


def _merge_repeats(events: Events, keep: str, notes: list[str]) -> Events:
    """Keep the first (or last) in time of each (user, item) pair."""
    keys = events.pair_keys()
    if np.diff(np.sort(keys)).all():
        return events
    # The other values, such as the rating, settle equal times, so that row order never does.
    values = events.values()
    order = sort_within_users(
        events.users, events.items, *([values.pop("part")] if "part" in values else []), *values.values()
    )
    changes = np.diff(keys[order]) != 0
    kept = order[np.r_[True, changes] if keep == "first" else np.r_[changes, True]]
    notes.append(f"Merged {len(events) - len(kept):,} repeated (user, item) rows, keeping the {keep}.")
    return events.take(kept)


def _core(events: Events, options: Options) -> Events:
    """Drop users and items with too few or too many events, until none is left to drop."""
    while True:
        kept = np.ones(len(events), bool)
        for side, numbers in (("user", events.users), ("item", events.items)):
            if intervals := getattr(options, option := f"{side}_inter_num_interval"):
                kept &= within(option, np.bincount(numbers), intervals)[numbers]
        if kept.all():
            return events
        events = events.take(kept)
