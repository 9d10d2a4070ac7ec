"""From rows of interactions to the split that the options ask for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.splitting import rules
from recbole_coupledcf.splitting.candidates import draw_candidates
from recbole_coupledcf.splitting.order import lots, number_ids, pair_lots, sort_within_users
from recbole_coupledcf.splitting.split import PHASES, TEST, TRAIN, UNUSED, VALID, Split
from recbole_coupledcf.splitting.supplied import supplied_candidates, supplied_rows

_NAMES = {TRAIN: "training", VALID: "validation", TEST: "test"}


def merge_repeats(inter: pd.DataFrame, options: Mapping[str, Any], notes: list[str]) -> pd.DataFrame:
    """Keep the first (or last) in time of each (user, item) pair."""
    users, items = (inter[options[key]].cat.codes.to_numpy() for key in ("USER_ID_FIELD", "ITEM_ID_FIELD"))
    keys = users.astype(np.int64) << 32 | items
    if np.diff(np.sort(keys)).all():
        return inter
    # Other numbers, such as the rating, settle equal times, so that row order never does.
    ahead = [name for name in ("_part", options["TIME_FIELD"]) if name in inter]
    columns = [*ahead, *(name for name in inter.select_dtypes("number") if name not in ahead)]
    order = sort_within_users(users, items, *(inter[name].to_numpy() for name in columns))
    changes = np.diff(keys[order]) != 0
    kept = order[np.r_[True, changes] if options["rm_dup_inter"] == "first" else np.r_[changes, True]]
    notes.append(
        f"Merged {len(inter) - len(kept):,} repeated (user, item) rows, keeping the {options['rm_dup_inter']}."
    )
    return inter.iloc[kept].reset_index(drop=True)


def make_split(inter: pd.DataFrame, options: Mapping[str, Any], notes: list[str]) -> tuple[Split, np.ndarray]:
    """Split distinct pairs. Also returns the rows of ``inter`` in the split's order."""
    (users, user_ids), (items, item_ids) = (number_ids(inter[options[f"{side}_ID_FIELD"]]) for side in ("USER", "ITEM"))
    user_lots, item_lots = lots(user_ids, options["split_seed"]), lots(item_ids, options["split_seed"])
    args, time = options["eval_args"], options["TIME_FIELD"]
    timed = args["order"] == "TO" and time in inter and inter[time].min() < inter[time].max()
    if args["order"] == "TO" and not timed:
        notes.append(f"The interactions have no differing values of {time!r}, so they are split at random.")
    keys = [*([inter[time].to_numpy()] if timed else []), pair_lots(user_lots[users], item_lots[items])]
    order = sort_within_users(users, *keys)
    split = Split(user_ids, item_ids, users[order], items[order], np.zeros(len(order), np.int8), bool(timed))

    ((kind, shares),) = args["split"].items()
    validates = shares != "test_only" and (kind == "LS" or shares[1] > 0)
    supplied = {PHASES[name]: supplied_rows(split, options, name, notes) for name in ("valid", "test")}
    given = {phase: rows for phase, rows in supplied.items() if rows is not None}
    if given and (kind.startswith("cold") or "_part" in inter):
        raise UserError("Files of held-out items cannot go with a cold protocol or with benchmark_filename.")
    if "_part" in inter:
        split.phase = inter["_part"].to_numpy()[order].astype(np.int8)
    elif kind == "cold_users":
        split.cold, split.phase = "users", rules.cold(split.users, split.items, user_lots, shares)
    elif kind == "cold_items":
        split.cold, split.phase = "items", rules.cold(split.items, split.users, item_lots, shares)
    else:
        if len(given) == 2 and (given[VALID] & given[TEST]).any():
            raise UserError("The same pair is held out for validation and for the test. Remove it from one file.")
        for phase, rows in given.items():
            split.phase[rows] = phase
        rest = np.flatnonzero(split.phase == TRAIN)
        if kind == "LS":
            split.phase[rest] = rules.leave_out(split.users[rest], validates and VALID not in given, TEST not in given)
        else:
            groups = split.users[rest]
            if str(args["group_by"]).lower() == "none":
                rest, groups = rest[np.lexsort([key[order][rest] for key in reversed(keys)])], np.zeros_like(groups)
            split.phase[rest] = rules.by_ratio(groups, [0 if n in given else share for n, share in enumerate(shares)])

    _check_sizes(split, validates, notes)
    _add_candidates(split, options, notes)
    return split, order


def _check_sizes(split: Split, validates: bool, notes: list[str]) -> None:
    counts = np.bincount(split.phase, minlength=4)
    for phase, name in _NAMES.items():
        if not counts[phase] and (validates or phase != VALID):
            raise UserError(
                f"The {name} set is empty: there are too few interactions. A user needs three to appear in training, "
                "validation and test."
            )
    if not counts[VALID]:
        notes.append("There is no validation set, so the last epoch is kept.")
    if counts[UNUSED]:
        notes.append(f"{counts[UNUSED]:,} held-out interactions are not scored: their user and item are both new.")
    if not split.cold and (untested := split.shape[0] - 1 - np.count_nonzero(split.user_counts(TEST))):
        notes.append(f"{untested:,} users have no test item. Their interactions are used for training.")


def _add_candidates(split: Split, options: Mapping[str, Any], notes: list[str]) -> None:
    for name, mode in options["eval_args"]["mode"].items():
        phase = PHASES[name]
        if mode == "full" or not (split.phase == phase).any():
            continue
        if path := options[f"{name}_candidates"]:
            split.candidates[phase] = supplied_candidates(split, phase, path, notes)
            continue
        split.candidates[phase] = lists = draw_candidates(split, phase, mode, options["split_seed"])
        if short := (np.diff(lists.indptr) < np.diff(split.matrix(phase).indptr) * int(mode[3:])).sum():
            notes.append(
                f"{short:,} users have too few unseen items for {mode} in the {_NAMES[phase]} set, and get them all."
            )
