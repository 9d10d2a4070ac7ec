"""Drawing the fixed lists that held-out items are ranked against."""

import numpy as np
from scipy.sparse import csr_matrix

from recbole_coupledcf.data.task import TRAIN, Task, pair_matrix


def draw_candidates(task: Task, phase: int, mode: str, seed: int) -> csr_matrix:
    """For ``uniN`` or ``popN``: N distinct items per held-out item that the user never had, or all there are.

    Where repeats count, an item that the user had before may be drawn too.
    """
    pool = np.flatnonzero(task.pool(phase))
    had = ((task.positives if task.kind.hides_history else task.matrix(phase)) + task.disliked(phase))[
        :, pool
    ].sorted_indices()
    wanted = np.diff(task.targets(phase).indptr) * int(mode[3:])
    # One more than the training count, so that every item can be drawn.
    popularity = 1.0 + task.item_counts(TRAIN)[pool]
    random = np.random.default_rng([seed, phase])
    users = np.flatnonzero(wanted)
    lists = []
    for user in users:
        seen = had.indices[had.indptr[user] : had.indptr[user + 1]]
        free = len(pool) - len(seen)
        shares = None
        if mode.startswith("pop") and free:
            shares = np.delete(popularity, seen)
            shares /= shares.sum()
        picks = random.choice(free, min(wanted[user], free), replace=False, p=shares)
        # The n-th free item lies past every seen item that has at most n free ones before it.
        lists.append(pool[picks + np.searchsorted(seen - np.arange(len(seen)), picks, "right")])
    return pair_matrix(users.repeat([len(items) for items in lists]), np.concatenate(lists), task.shape)
