"""From events to the task that the options ask for."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_matrix

from recbole_coupledcf.data.candidates import draw_candidates
from recbole_coupledcf.data.events import Events
from recbole_coupledcf.data.order import sort_within_users
from recbole_coupledcf.data.splitters import SPLITTERS, Splitter
from recbole_coupledcf.data.supplied import supplied_candidates, supplied_rows
from recbole_coupledcf.data.task import PHASES, TEST, TRAIN, UNUSED, VALID, Task
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.schema import Options

_NAMES = {TRAIN: "training", VALID: "validation", TEST: "test"}


def make_task(events: Events, others: Events, options: Options, notes: list[str]) -> Task:
    """``events`` are those to split, and ``others`` the rest of their users' events."""
    timed = options.eval_args.order == "TO" and events.time is not None and bool(events.time.min() < events.time.max())
    splitter = choose_splitter(options, timed, options.split_seed)
    others = others if splitter.timed else replace(others, time=None)
    splitter, events = splitter.fitted(events, options, notes)
    task, supplied = _split(events, splitter, options, notes)
    if splitter.timed and events.basket is None and len(supplied) == 2 and not _holds_out_the_latest(task, splitter):
        notes.append("The held-out items are not their users' latest, so the order of events is not used.")
        splitter = replace(splitter, timed=False)
        task, supplied = _split(events, splitter, options, [])
    _check_sizes(task, splitter.validates, notes)
    task.non_positive_pairs = _known_from(task, others, splitter)
    _add_candidates(task, options, notes)
    task.description = _describe(splitter, supplied, options)
    return task


def choose_splitter(options: Options, timed: bool, seed: int) -> Splitter:
    args = options.eval_args
    ((kind, setting),) = args.split.items()
    return SPLITTERS[kind](setting, seed, timed, args.group_by == "user", options.tie_order == "file")


def _split(events: Events, splitter: Splitter, options: Options, notes: list[str]) -> tuple[Task, list[int]]:
    """The task, and which of its phases the user's files decided."""
    events = events.take(sort_within_users(events.users, *splitter.order_keys(events)))
    task = Task(events, np.zeros(len(events), np.int8), splitter.timed, csr_matrix(events.shape), options.task_kind)
    task.valid_in_history = options.valid_in_history
    task.known_items = options.known_items
    in_files = {PHASES[name]: supplied_rows(task, options, name, notes) for name in ("valid", "test")}
    listed = {phase: rows for phase, rows in in_files.items() if rows is not None}
    parts = {}
    if events.part is not None:
        three = len(options.benchmark_filename or ()) == 3 or (events.part == VALID).any()
        parts = {phase: events.part == phase for phase in [VALID, TEST][not three :]}
    if parts and not task.kind.splits_each_user:
        raise UserError("A cold or time protocol makes its own split, so it cannot go with data that is already split.")
    task.phase = _phases(events, splitter, parts)
    if not any((task.pairs(rows) != task.matrix(phase)).nnz for phase, rows in listed.items()):
        return task, list(parts)  # any files say just what the protocol does
    if parts or not task.kind.splits_each_user:
        raise UserError(
            "Files of held-out items cannot go with a cold or time protocol, or data that is already split."
        )
    if len(listed) == 2 and (listed[VALID] & listed[TEST]).any():
        raise UserError("The same pair is held out for validation and for the test. Remove it from one file.")
    task.phase = _phases(events, splitter, listed)
    return task, list(listed)


def _phases(events: Events, splitter: Splitter, supplied: dict[int, np.ndarray]) -> np.ndarray:
    phases = np.full(len(events), TRAIN, np.int8)
    for phase, rows in supplied.items():
        phases[rows] = phase
    rest = phases == TRAIN
    phases[rest] = splitter.phases(events.take(rest), supplied)
    return phases


def _holds_out_the_latest(task: Task, splitter: Splitter) -> bool:
    """Whether it does so for nearly everyone. If it does not, a model that reads order would read the future."""
    train = task.events.take(task.phase == TRAIN)
    later = np.asarray(train.time, float) > splitter.starts(task, TEST)[train.users]
    return len(np.unique(train.users[later])) <= 0.1 * int(np.count_nonzero(task.user_counts(TEST)))


def _known_from(task: Task, others: Events, splitter: Splitter) -> csr_matrix:
    """A dislike or a return is hidden once it has happened. What was only shown, with a label of 0, never is."""
    phase = np.full(len(others), UNUSED, np.int8)
    for known in (TEST, VALID) if len(others) else ():
        if not task.timed or others.time is None:
            phase[:] = known
        else:
            phase[others.time < splitter.starts(task, known)[others.users]] = known
    phase[~(task.warm_users[others.users] & task.warm_items[others.items])] = UNUSED
    if others.label is not None:
        phase[others.label == 0] = UNUSED
    order = np.argsort(phase, kind="stable")  # each pair keeps its earliest
    keys, first = np.unique(others.pair_keys()[order], return_index=True)
    rows = order[first]
    if len(keys):
        had = task.matrix(*range(UNUSED + 1))[others.users[rows], others.items[rows]]
        rows = rows[~np.asarray(had).ravel()]
    return csr_matrix((phase[rows], (others.users[rows], others.items[rows])), shape=task.shape)


def _describe(splitter: Splitter, supplied: list[int], options: Options) -> str:
    """The split and the candidates that are really used, in words."""
    split = splitter.describe()
    if supplied:
        files = f"{' and '.join(_NAMES[phase] for phase in supplied)} set from files"
        split = files if len(supplied) == 2 or not splitter.validates else f"{files}, otherwise {split}"
    if options.task_kind.predicts_labels:
        return f"{split}; labelled rows"
    split += f", each with a history of {options.known_items}" * bool(options.known_items)
    if options.task_kind.keeps_repeats:
        split += ", repeats kept"
    split += ", validation left out of the test's histories" * (not options.valid_in_history)
    ranking = {}
    for name, mode in options.eval_args.mode:
        drawn = (
            "full ranking" if mode == "full" else f"{mode[3:]} {'uniform' if 'uni' in mode else 'popular'} candidates"
        )
        ranking[name] = "candidates from a file" if getattr(options, f"{name}_candidates") else drawn
    return f"{split}; {ranking['test']}" + f" ({ranking['valid']} for validation)" * (len({*ranking.values()}) > 1)


def _check_sizes(task: Task, validates: bool, notes: list[str]) -> None:
    counts = np.bincount(task.phase, minlength=4)
    for phase, name in _NAMES.items():
        if not counts[phase] and (validates or phase != VALID):
            raise UserError(
                f"The {name} set is empty: there are too few interactions. A user needs three to appear in training, "
                "validation and test."
            )
        if counts[phase] and phase != TRAIN:
            _check_scorable(task, phase)
    if task.kind.has_unseen_ids:
        users, items = ((~warm[1:]).sum() for warm in (task.warm_users, task.warm_items))
        notes.append(
            f"{users:,} users and {items:,} items are first seen after training. They are reported apart, which "
            f"leaves {task.targets(TEST).nnz:,} of the {task.matrix(TEST).nnz:,} test pairs for the main figures."
        )
    if task.tied_share:
        notes.append(f"{task.tied_share:.1%} of the test's targets have the same time as an event in their history.")
    if not counts[VALID]:
        notes.append("There is no validation set, so the last epoch is kept.")
    if counts[UNUSED]:
        notes.append(f"{counts[UNUSED]:,} held-out interactions are not scored: their user and item are both new.")
    untested = task.shape[0] - 1 - np.count_nonzero(task.user_counts(TEST))
    if untested and task.kind.splits_each_user and task.kind.ranks_what_follows:
        notes.append(f"{untested:,} users have no test item. Their interactions are used for training.")


def _check_scorable(task: Task, phase: int) -> None:
    """Refuse a validation or test set that has events, but nothing to score."""
    name = _NAMES[phase]
    if task.events.label is not None and np.ptp(task.events.label[task.phase == phase]) == 0:
        raise UserError(f"Every row of the {name} set has the same label, so it cannot be scored.")
    if task.kind.has_unseen_ids and not task.targets(phase).nnz:
        raise UserError(f"No {name} event has a user and an item that training has seen. Move the cuts later.")
    if task.known_items and not task.targets(phase).nnz:
        raise UserError(f"No user of the {name} set has more than {task.known_items} items. Lower known_items.")


def _add_candidates(task: Task, options: Options, notes: list[str]) -> None:
    for name, mode in options.eval_args.mode:
        phase = PHASES[name]
        if mode in ("full", "labeled") or not (task.phase == phase).any():
            continue
        if path := getattr(options, f"{name}_candidates"):
            task.candidates[phase] = supplied_candidates(task, phase, path, options.encoding, notes)
            continue
        task.candidates[phase] = lists = draw_candidates(task, phase, mode, options.split_seed)
        if short := (np.diff(lists.indptr) < np.diff(task.targets(phase).indptr) * int(mode[3:])).sum():
            notes.append(
                f"{short:,} users have too few unseen items for {mode} in the {_NAMES[phase]} set, and get them all."
            )
