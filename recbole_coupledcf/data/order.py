"""An order of interactions that depends on what they are, never on the order of rows in the file."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

BLOCK = 1 << 20  # events that are worked on at once, where all at once would take several times their memory


def _mix(keys: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(keys.astype(np.uint64, copy=False))


def id_hashes(ids: pd.Index, seed: int) -> np.ndarray:
    """A random 64-bit number for each id, fixed by its text and the seed."""
    return _mix(pd.util.hash_array(ids.to_numpy(object), categorize=False) + np.uint64(seed))


def pair_hashes(user_hashes: np.ndarray, item_hashes: np.ndarray) -> np.ndarray:
    keys = user_hashes * np.uint64(3)
    keys += item_hashes
    for block in np.array_split(keys, 1 + len(keys) // BLOCK):
        block[:] = _mix(block)
    return keys


def has_repeats(keys: np.ndarray) -> bool:
    keys = np.sort(keys)
    return bool((keys[1:] == keys[:-1]).any())


def sort_within_users(users: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """The rows by user, then by each key in turn.

    Users are grouped in linear time and sorted a cache-sized run at a time, so the cost grows as the rows do.
    """
    if not len(users):
        return np.zeros(0, np.int64)
    rows = np.arange(len(users), dtype=np.int32)
    groups = csr_matrix((np.ones(len(users), bool), (users, rows)))
    order = groups.indices.astype(np.int64)
    cuts = np.unique(np.r_[groups.indptr[np.searchsorted(groups.indptr, rows[::8192])], len(users)])
    for run in np.split(order, cuts[1:-1]):
        run[:] = run[np.lexsort([*(key[run] for key in reversed(keys)), users[run]])]
    return order


def positions_from_end(users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rows grouped by user: each row's position from the end of its group (0 is the last), and the group's size."""
    sizes = np.bincount(users).astype(np.int32)
    return (sizes.cumsum(dtype=np.int32) - 1)[users] - np.arange(len(users), dtype=np.int32), sizes[users]
