"""Which events are positives, and RecBole's options for choosing among them. ``notes`` says what each removed."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from recbole_coupledcf.data.events import Events
from recbole_coupledcf.data.order import has_repeats, sort_within_users
from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.tables.atomic import AtomicData

Rule = tuple[str, np.ndarray, str]
"""What decides on positives: its name, which events pass it, and what to say of those that do not."""
_REMOVED = "removed {:,} interactions"


def filter_events(
    events: Events, names: Mapping[str, str], files: AtomicData, options: Options, notes: list[str]
) -> tuple[Events, Events]:
    """The positives among ``events``, which are the rows of ``files.inter``, and their users' other events.

    If labels are to be predicted, the first has all rows instead, each with a label of 1 or 0.
    """
    kept = np.ones(len(events), bool)
    if options.rm_dup_inter == "last":  # before any value is looked at, so that the last word counts
        kept = _one_of_each_pair(events, "last", notes)
    for option, passes in _row_filters(files, options):
        kept = _narrowed(kept, passes, option, _REMOVED, notes)

    rules = _positive_rules(events, names, files, options)
    choose = _labelled_rows if options.task_kind.predicts_labels else _positives
    chosen, others = choose(events, kept, rules, options, notes)

    if options.user_inter_num_interval or options.item_inter_num_interval:
        before = len(chosen)
        chosen = _core(chosen, options)
        _report("user_inter_num_interval or item_inter_num_interval", before, len(chosen), _REMOVED, notes)
    chosen = replace(chosen, quantity=None).without_unused_ids()
    return chosen, others.renumbered_as(chosen)


def _report(option: str, before: int, after: int, what: str, notes: list[str]) -> None:
    """Note how many events an option removed, and refuse one that leaves none."""
    if not after:
        raise UserError(f"{option} leaves no interactions.")
    if before > after:
        notes.append(f"{option} {what.format(before - after)}.")


def _narrowed(rows: np.ndarray, passes: np.ndarray, option: str, what: str, notes: list[str]) -> np.ndarray:
    left = rows & passes
    _report(option, int(rows.sum()), int(left.sum()), what, notes)
    return left


def _positives(
    events: Events, kept: np.ndarray, rules: Iterator[Rule], options: Options, notes: list[str]
) -> tuple[Events, Events]:
    """For a ranking: the ``kept`` events that pass every rule, without labels, and the other kept ones."""
    positive = kept
    for option, passes, what in rules:
        positive = _narrowed(positive, passes, option, what, notes)
    chosen = events.take(positive)
    if options.rm_dup_inter == "first":
        chosen = chosen.take(_one_of_each_pair(chosen, "first", notes))
    if options.task_kind.keeps_repeats:
        chosen = _once_at_a_time(chosen, notes)
    elif options.rm_dup_inter is None and (repeats := len(chosen) - len(np.unique(chosen.pair_keys()))):
        notes.append(
            f"rm_dup_inter is unset, so {repeats:,} repeated (user, item) rows are kept, as in RecBole. "
            "A pair can then be in both training and test."
        )
    return replace(chosen, label=None), events.take(kept & ~positive)


def _labelled_rows(
    events: Events, kept: np.ndarray, rules: Iterator[Rule], options: Options, notes: list[str]
) -> tuple[Events, Events]:
    """For predicting labels: all the ``kept`` events, with a label of 1 where they pass every rule, and no others."""
    positive = kept
    for _, passes, _ in rules:
        positive = positive & passes
    if not 0 < positive.sum() < kept.sum():
        raise UserError(
            "The protocol ctr needs both positive and negative rows. Give the data a label column, or make labels "
            "of its ratings with an option such as --threshold=4."
        )
    notes.append(f"{positive.sum():,} of the {kept.sum():,} rows are positives.")
    events = replace(events, label=positive.astype(np.float32))
    chosen = events.take(kept)
    if options.rm_dup_inter == "first":
        chosen = chosen.take(_one_of_each_pair(chosen, "first", notes))
    return chosen, events.take(np.zeros(len(events), bool))


def _positive_rules(events: Events, names: Mapping[str, str], files: AtomicData, options: Options) -> Iterator[Rule]:
    if thresholds := options.threshold or {}:
        intervals = {name: f"[{least},inf)" for name, least in thresholds.items()}
        what = "removed {:,} interactions from the positives. Their users have still had those items"
        yield "threshold", _has_values("threshold", intervals, files, options), what
    for role, values, what in (
        ("label", events.label, "has {:,} rows of 0 or less, false or no, which are not positives"),
        ("quantity", events.quantity, "has {:,} rows of 0 or less, which are returns and not positives"),
    ):
        if values is not None and names[role] not in thresholds:
            yield f"The column {names[role]!r}", ~(values <= 0), what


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
    if options.val_interval:
        yield "val_interval", _has_values("val_interval", options.val_interval, files, options)
    if options.filter_inter_by_user_or_item:
        listed = np.ones(len(files.inter.frame), bool)
        for side, table, key in (
            ("user", files.user, options.USER_ID_FIELD),
            ("item", files.item, options.ITEM_ID_FIELD),
        ):
            if table and side in (options.load_col or [side]):  # RecBole looks only at the files that it loads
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


def _one_of_each_pair(events: Events, keep: str, notes: list[str]) -> np.ndarray:
    """Mark the first (or last) in time of each (user, item) pair. In a ready-made split, the earliest part has it."""
    keys = events.pair_keys()
    values = events.values()
    if not has_repeats(keys):
        return np.ones(len(keys), bool)
    parts = [values.pop("part") * (1 if keep == "first" else -1)] if "part" in values else []
    # The other values, such as the rating, settle equal times, so that row order never does.
    order = sort_within_users(events.users, events.items, *parts, *values.values())
    keys = keys[order]
    changes = keys[1:] != keys[:-1]
    kept = np.zeros(len(keys), bool)
    kept[order] = np.r_[True, changes] if keep == "first" else np.r_[changes, True]
    across = " A pair in several files stays in the earliest." * len(parts)
    notes.append(f"Merged {len(keys) - kept.sum():,} repeated (user, item) rows, keeping the {keep}.{across}")
    return kept


def _once_at_a_time(events: Events, notes: list[str]) -> Events:
    """Having an item twice in one basket, or at one moment, is no repeat."""
    if events.time is None and events.basket is None:
        return events
    basket = np.zeros(len(events)) if events.basket is None else events.basket
    moment = np.where(basket > 0, 0, 0 if events.time is None else events.time)
    order = sort_within_users(events.users, events.items, basket, moment, *events.values().values())
    again = np.zeros(len(events), bool)
    again[order[1:]] = np.all([np.diff(key[order]) == 0 for key in (events.pair_keys(), basket, moment)], axis=0)
    if again.any():
        notes.append(f"Merged {again.sum():,} rows that repeat an item within one basket or moment.")
    return events.take(~again)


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
