"""An order of interactions that depends on what they are, never on the order of rows in the file."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

BLOCK = 1 << 20  # events that are worked on at once, where all at once would take several times their memory
_RUN = 8192  # about as many rows as can be sorted within a CPU's cache


def _mix(keys: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each integer."""
    return pd.util.hash_array(keys.astype(np.uint64, copy=False))


def id_hashes(ids: pd.Index, seed: int) -> np.ndarray:
    """A random 64-bit number for each id, fixed by its text and the seed."""
    text_hashes = pd.util.hash_array(ids.to_numpy(object), categorize=False)
    return _mix(text_hashes + np.uint64(seed))


def pair_hashes(user_hashes: np.ndarray, item_hashes: np.ndarray) -> np.ndarray:
    """A random 64-bit number for each pair, from the ``id_hashes`` of its user and of its item."""
    keys = user_hashes * np.uint64(3)  # so that the pairs (a, b) and (b, a) differ
    keys += item_hashes
    for block in np.array_split(keys, 1 + len(keys) // BLOCK):
        block[:] = _mix(block)
    return keys


def has_repeats(keys: np.ndarray) -> bool:
    keys = np.sort(keys)
    return bool((keys[1:] == keys[:-1]).any())


def sort_within_users(users: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """The order that sorts the rows by user, then by each key in turn.

    Users are grouped in linear time and sorted a cache-sized run at a time, so the cost grows as the rows do.
    """
    if not len(users):
        return np.zeros(0, np.int64)

    # Building a [users, rows] matrix is a counting sort.
    rows = np.arange(len(users), dtype=np.int32)
    groups = csr_matrix((np.ones(len(users), bool), (users, rows)))
    order = groups.indices.astype(np.int64)

    # Each run begins with a user's first row.
    first_users = np.searchsorted(groups.indptr, rows[::_RUN])
    cuts = np.unique(np.r_[groups.indptr[first_users], len(users)])
    for run in np.split(order, cuts[1:-1]):
        minor_keys = [key[run] for key in reversed(keys)]
        run[:] = run[np.lexsort([*minor_keys, users[run]])]
    return order


def positions_from_end(users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position from the end of its user's rows (0 is the last), and their number.

    The rows must be grouped by user.
    """
    sizes = np.bincount(users).astype(np.int32)
    last_rows = sizes.cumsum(dtype=np.int32) - 1
    from_end = last_rows[users] - np.arange(len(users), dtype=np.int32)
    return from_end, sizes[users]
