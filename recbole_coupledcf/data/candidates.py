"""Drawing the fixed lists that held-out items are ranked against."""

import numpy as np
from scipy.sparse import csr_matrix

from recbole_coupledcf.data.task import TRAIN, Task, pair_matrix


def candidates_per_target(mode: str) -> int:
    """The N of ``uniN`` or ``popN``."""
    return int(mode[3:])


def draw_candidates(task: Task, phase: int, mode: str, seed: int) -> csr_matrix:
    """``[users, items]``: the candidates of ``uniN`` or ``popN``.

    A user gets N distinct items per held-out item that they never had, or all there are. Where repeats count, an item
    that the user had before may be drawn too.
    """
    pool = np.flatnonzero(task.pool(phase))
    excluded = task.positives if task.kind.hides_history else task.matrix(phase)
    excluded = excluded + task.disliked(phase)
    excluded = excluded[:, pool].sorted_indices()

    wanted = np.diff(task.targets(phase).indptr) * candidates_per_target(mode)
    # One more than the training count, so that every item can be drawn.
    popularity = 1.0 + task.item_counts(TRAIN)[pool]
    random = np.random.default_rng([seed, phase])

    users = np.flatnonzero(wanted)
    lists = []
    for user in users:
        seen = excluded.indices[excluded.indptr[user] : excluded.indptr[user + 1]]
        free = len(pool) - len(seen)
        probabilities = None
        if mode.startswith("pop") and free:
            probabilities = np.delete(popularity, seen)
            probabilities /= probabilities.sum()
        picks = random.choice(free, min(wanted[user], free), replace=False, p=probabilities)

        # The n-th free item lies past every seen item that has at most n free ones before it.
        free_before = seen - np.arange(len(seen))
        skipped = np.searchsorted(free_before, picks, "right")
        lists.append(pool[picks + skipped])

    lengths = [len(items) for items in lists]
    return pair_matrix(users.repeat(lengths), np.concatenate(lists), task.shape)
