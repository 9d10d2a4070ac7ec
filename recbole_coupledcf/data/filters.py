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
from recbole_coupledcf.tables.atomic import AtomicData, Table

Rule = tuple[str, np.ndarray, str]
"""A rule that decides on positives: its name, a mask of the events that pass, and what to say of those that do not."""
_REMOVED = "removed {:,} interactions"
_BELOW_THRESHOLD = "removed {:,} interactions from the positives. Their users have still had those items"
_NEGATIVE_LABELS = "has {:,} rows of 0 or less, false or no, which are not positives"
_RETURNS = "has {:,} rows of 0 or less, which are returns and not positives"
_INTERVAL = re.compile(r"^([\[(])(.+),(.+)([\])])$")


def filter_events(
    events: Events, names: Mapping[str, str], files: AtomicData, options: Options, notes: list[str]
) -> tuple[Events, Events]:
    """The positives among ``events``, which are the rows of ``files.inter``, and their users' other events.

    If labels are to be predicted, the first has all rows instead, each with a label of 1 or 0. ``names`` are the
    ``value_columns``.
    """
    kept = np.ones(len(events), bool)
    if options.rm_dup_inter == "last":  # before any value is looked at, so that a pair's last row decides
        kept = _one_of_each_pair(events, "last", notes)
    for option, passes in _row_filters(files, options):
        kept = _narrowed(kept, passes, option, _REMOVED, notes)

    rules = _positive_rules(events, names, files, options)
    if options.task_kind.predicts_labels:
        chosen, non_positives = _labelled_rows(events, kept, rules, options, notes)
    else:
        chosen, non_positives = _positives(events, kept, rules, options, notes)

    if options.user_inter_num_interval or options.item_inter_num_interval:
        before = len(chosen)
        chosen = _k_core(chosen, options)
        _report("user_inter_num_interval or item_inter_num_interval", before, len(chosen), _REMOVED, notes)

    chosen = replace(chosen, quantity=None).without_unused_ids()
    return chosen, non_positives.renumbered_as(chosen)


def _report(option: str, before: int, after: int, message: str, notes: list[str]) -> None:
    """Note how many events an option removed, and refuse one that leaves none."""
    if not after:
        raise UserError(f"{option} leaves no interactions.")
    if before > after:
        notes.append(f"{option} {message.format(before - after)}.")


def _narrowed(rows: np.ndarray, passes: np.ndarray, option: str, message: str, notes: list[str]) -> np.ndarray:
    """The mask ``rows & passes``, with a note of how many rows that removes."""
    left = rows & passes
    _report(option, int(rows.sum()), int(left.sum()), message, notes)
    return left


def _positives(
    events: Events, kept: np.ndarray, rules: Iterator[Rule], options: Options, notes: list[str]
) -> tuple[Events, Events]:
    """The ``kept`` events that pass every rule, without labels, and the other kept ones. This is for a ranking."""
    positive = kept
    for option, passes, message in rules:
        positive = _narrowed(positive, passes, option, message, notes)

    chosen = events.take(positive)
    if options.rm_dup_inter == "first":
        chosen = chosen.take(_one_of_each_pair(chosen, "first", notes))
    if options.task_kind.keeps_repeats:
        chosen = _once_at_a_time(chosen, notes)
    elif options.rm_dup_inter is None:
        _note_kept_duplicates(chosen, notes)
    return replace(chosen, label=None), events.take(kept & ~positive)


def _note_kept_duplicates(events: Events, notes: list[str]) -> None:
    repeats = len(events) - len(np.unique(events.pair_keys()))
    if repeats:
        notes.append(
            f"rm_dup_inter is unset, so {repeats:,} repeated (user, item) rows are kept, as in RecBole. "
            "A pair can then be in both training and test."
        )


def _labelled_rows(
    events: Events, kept: np.ndarray, rules: Iterator[Rule], options: Options, notes: list[str]
) -> tuple[Events, Events]:
    """All the ``kept`` events, with a label of 1 where they pass every rule, and an empty set of other events."""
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
    """The rules that a positive must pass: any threshold, and a label and a quantity that are not 0 or less."""
    thresholds = options.threshold or {}
    if thresholds:
        intervals = {name: f"[{least},inf)" for name, least in thresholds.items()}
        yield "threshold", _has_values("threshold", intervals, files, options), _BELOW_THRESHOLD

    # A missing value passes, which it would not with `> 0`.
    if events.label is not None and names["label"] not in thresholds:
        yield f"The column {names['label']!r}", ~(events.label <= 0), _NEGATIVE_LABELS
    if events.quantity is not None and names["quantity"] not in thresholds:
        yield f"The column {names['quantity']!r}", ~(events.quantity <= 0), _RETURNS


def within(option: str, numbers: np.ndarray, intervals: Any) -> np.ndarray:
    """Which numbers lie in intervals written as in RecBole: ``[3,inf)``, or ``(0,1];[3,4)``."""
    inside = np.zeros(len(numbers), bool)
    for text in str(intervals).split(";"):
        try:
            opening, low, high, closing = _INTERVAL.findall(text.strip())[0]
            above = numbers >= float(low) if opening == "[" else numbers > float(low)
            below = numbers <= float(high) if closing == "]" else numbers < float(high)
        except (IndexError, ValueError):
            raise UserError(f"Cannot apply {option}: {intervals!r} is not an interval such as [3,inf).") from None
        inside |= above & below
    return inside


def _row_filters(files: AtomicData, options: Options) -> Iterator[tuple[str, np.ndarray]]:
    """The options that remove events altogether, each with a mask of those that it keeps."""
    if options.val_interval:
        yield "val_interval", _has_values("val_interval", options.val_interval, files, options)
    if options.filter_inter_by_user_or_item:
        yield "filter_inter_by_user_or_item", _in_attribute_files(files, options)


def _in_attribute_files(files: AtomicData, options: Options) -> np.ndarray:
    """Which events have a user and an item that the attribute files list."""
    listed = np.ones(len(files.inter.frame), bool)
    sides = [("user", files.user, options.USER_ID_FIELD), ("item", files.item, options.ITEM_ID_FIELD)]
    for side, table, id_field in sides:
        is_loaded = not options.load_col or side in options.load_col
        if table and is_loaded:  # RecBole looks only at the files that it loads
            listed &= files.inter.frame[id_field].isin(table.frame[id_field]).to_numpy()
    return listed


def _has_values(option: str, wanted: Mapping[str, Any], files: AtomicData, options: Options) -> np.ndarray:
    """Which events have the wanted values, in their own row or in their user's or item's."""
    passes = np.ones(len(files.inter.frame), bool)
    for name, values in wanted.items():
        table, id_field = _table_with(name, files, options)
        if table.types[name] == "float":
            matches = within(option, table.frame[name].to_numpy(), values)
        else:
            tokens = values if isinstance(values, list | tuple) else [values]
            matches = table.frame[name].isin([str(token) for token in tokens]).to_numpy()

        if id_field:
            matching_ids = table.frame[id_field][matches]
            passes &= files.inter.frame[id_field].isin(matching_ids).to_numpy()
        else:
            passes &= matches
    return passes


def _table_with(column: str, files: AtomicData, options: Options) -> tuple[Table, str | None]:
    """The first table that has a column, and the field that joins it to the events if it is not theirs."""
    tables = [(files.inter, None), (files.user, options.USER_ID_FIELD), (files.item, options.ITEM_ID_FIELD)]
    known: list[str] = []
    for table, id_field in tables:
        if not table:
            continue
        if column in table.types:
            return table, id_field
        known.extend(table.types)
    raise unknown("column", column, known)


def _one_of_each_pair(events: Events, keep: str, notes: list[str]) -> np.ndarray:
    """Mark the first (or last) in time of each (user, item) pair. In a ready-made split, the earliest part has it."""
    keys = events.pair_keys()
    if not has_repeats(keys):
        return np.ones(len(keys), bool)

    # The other values, such as the rating, settle equal times, so that row order never does.
    values = events.values()
    part = values.pop("part", None)
    sort_keys = list(values.values())
    if part is not None:
        sort_keys.insert(0, part if keep == "first" else -part)
    order = sort_within_users(events.users, events.items, *sort_keys)

    keys = keys[order]
    changes = keys[1:] != keys[:-1]
    kept = np.zeros(len(keys), bool)
    kept[order] = np.r_[True, changes] if keep == "first" else np.r_[changes, True]

    note = f"Merged {len(keys) - kept.sum():,} repeated (user, item) rows, keeping the {keep}."
    if part is not None:
        note += " A pair in several files stays in the earliest."
    notes.append(note)
    return kept


def _once_at_a_time(events: Events, notes: list[str]) -> Events:
    """The events without those that have an item twice in one basket, or at one moment, which is no repeat."""
    if events.time is None and events.basket is None:
        return events
    basket = np.zeros(len(events)) if events.basket is None else events.basket
    time = 0 if events.time is None else events.time
    moment = np.where(basket > 0, 0, time)  # within a basket, the time does not matter
    order = sort_within_users(events.users, events.items, basket, moment, *events.values().values())

    same_as_previous = [np.diff(key[order]) == 0 for key in (events.pair_keys(), basket, moment)]
    is_duplicate = np.zeros(len(events), bool)
    is_duplicate[order[1:]] = np.all(same_as_previous, axis=0)
    if is_duplicate.any():
        notes.append(f"Merged {is_duplicate.sum():,} rows that repeat an item within one basket or moment.")
    return events.take(~is_duplicate)


def _k_core(events: Events, options: Options) -> Events:
    """Drop users and items with too few or too many events, until none is left to drop."""
    while True:
        kept = np.ones(len(events), bool)
        for side, numbers in (("user", events.users), ("item", events.items)):
            option = f"{side}_inter_num_interval"
            intervals = getattr(options, option)
            if intervals:
                passes = within(option, np.bincount(numbers), intervals)
                kept &= passes[numbers]
        if kept.all():
            return events
        events = events.take(kept)
