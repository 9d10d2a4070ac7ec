"""From events to the task that the options ask for."""

import numpy as np

from recbole_coupledcf.data.candidates import draw_candidates
from recbole_coupledcf.data.events import Events
from recbole_coupledcf.data.order import sort_within_users
from recbole_coupledcf.data.splitters import SPLITTERS, ReadyMade, Splitter
from recbole_coupledcf.data.supplied import supplied_candidates, supplied_rows
from recbole_coupledcf.data.task import PHASES, TEST, TRAIN, UNUSED, VALID, Task
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.schema import Options

_NAMES = {TRAIN: "training", VALID: "validation", TEST: "test"}


def make_task(events: Events, options: Options, notes: list[str]) -> Task:
    splitter = _choose_splitter(events, options, notes)
    events = events.take(sort_within_users(events.users, *splitter.order_keys(events)))
    task = Task(events, np.zeros(len(events), np.int8), splitter.timed, splitter.cold)

    in_files = {PHASES[name]: supplied_rows(task, options, name, notes) for name in ("valid", "test")}
    supplied = {phase: rows for phase, rows in in_files.items() if rows is not None}
    if supplied and not splitter.takes_held_out_files:
        raise UserError("Files of held-out items cannot go with a cold protocol or with benchmark_filename.")
    if len(supplied) == 2 and (supplied[VALID] & supplied[TEST]).any():
        raise UserError("The same pair is held out for validation and for the test. Remove it from one file.")
    for phase, rows in supplied.items():
        task.phase[rows] = phase
    rest = task.phase == TRAIN
    task.phase[rest] = splitter.phases(events.take(rest) if supplied else events, supplied)

    _check_sizes(task, splitter.validates, notes)
    _add_candidates(task, options, notes)
    return task


def _choose_splitter(events: Events, options: Options, notes: list[str]) -> Splitter:
    args = options.eval_args
    timed = args.order == "TO" and events.time is not None and bool(events.time.min() < events.time.max())
    if args.order == "TO" and not timed:
        notes.append(
            f"The interactions have no differing values of {options.TIME_FIELD!r}, so they are split at random."
        )
    ((kind, setting),) = args.split.items()
    splitter = SPLITTERS[kind] if events.part is None else ReadyMade
    return splitter(setting, options.split_seed, timed, per_user=args.group_by == "user")


def _check_sizes(task: Task, validates: bool, notes: list[str]) -> None:
    counts = np.bincount(task.phase, minlength=4)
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
    if not task.cold and (untested := task.shape[0] - 1 - np.count_nonzero(task.user_counts(TEST))):
        notes.append(f"{untested:,} users have no test item. Their interactions are used for training.")


def _add_candidates(task: Task, options: Options, notes: list[str]) -> None:
    for name, mode in options.eval_args.mode:
        phase = PHASES[name]
        if mode == "full" or not (task.phase == phase).any():
            continue
        if path := getattr(options, f"{name}_candidates"):
            task.candidates[phase] = supplied_candidates(task, phase, path, notes)
            continue
        task.candidates[phase] = lists = draw_candidates(task, phase, mode, options.split_seed)
        if short := (np.diff(lists.indptr) < np.diff(task.matrix(phase).indptr) * int(mode[3:])).sum():
            notes.append(
                f"{short:,} users have too few unseen items for {mode} in the {_NAMES[phase]} set, and get them all."
            )
