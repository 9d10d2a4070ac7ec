"""The protocol's question, asked again inside the training set."""

from dataclasses import replace

import numpy as np

from recbole_coupledcf.data.candidates import draw_candidates
from recbole_coupledcf.data.order import id_hashes
from recbole_coupledcf.data.protocol import choose_splitter
from recbole_coupledcf.data.splitters import LeaveOneOut
from recbole_coupledcf.data.task import TEST, TRAIN, Task
from recbole_coupledcf.options.schema import Options


def inner_split(training: Task, options: Options, most_users: int) -> tuple[Task, np.ndarray]:
    """A task whose test is cut from the ``training`` events as the protocol cuts its own, and the users it asks.

    It holds out no more than it needs for ``most_users``, unless the protocol holds out items or a period whole.
    """
    splitter = choose_splitter(options, training.timed, options.split_seed + 3)
    kind = options.task_kind
    if kind.held_out == "users" and not options.known_items:  # with no history, there would be nothing to weigh
        splitter = LeaveOneOut("test_only", splitter.seed, splitter.timed, True, splitter.file_order)
        kind = kind.holding_out("events")
    phase = splitter.inner_phases(training.events)
    task = replace(training, phase=phase, kind=kind, known_items=options.known_items)
    known = np.bincount(task.events.users[task.known(TEST)], minlength=task.shape[0])
    users = np.flatnonzero(task.targets(TEST).getnnz(1) * known)
    users = np.sort(users[id_hashes(task.events.user_ids, splitter.seed + 1)[users].argsort()[:most_users]])
    if kind.splits_by_user:
        task = replace(task, phase=np.where(np.isin(np.arange(task.shape[0]), users)[task.events.users], phase, TRAIN))
    if (mode := options.eval_args.mode.test) != "full" and len(users):
        task = replace(task, candidates={TEST: draw_candidates(task, TEST, mode, splitter.seed)})
    return task, users
