"""The rules that give each interaction its phase."""

from collections.abc import Sequence

import numpy as np

from recbole_coupledcf.splitting.order import places
from recbole_coupledcf.splitting.split import TEST, TRAIN, UNUSED, VALID


def _phases(from_end: np.ndarray, valid: np.ndarray | int, test: np.ndarray | int) -> np.ndarray:
    return np.where(from_end < test, TEST, np.where(from_end < test + valid, VALID, TRAIN)).astype(np.int8)


def leave_out(users: np.ndarray, valid: bool, test: bool) -> np.ndarray:
    """Hold out each user's last rows. As in RecBole, a user keeps one for training, and the test comes first."""
    from_end, sizes = places(users)
    tests = np.minimum(int(test), sizes - 1)
    return _phases(from_end, np.minimum(int(valid), sizes - 1 - tests), tests)


def by_ratio(groups: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Hold out the last shares of each group, rounded as RecBole does: down, but to one row if one can be spared."""
    from_end, sizes = places(groups)
    wanted = [share / sum(shares) * sizes for share in shares[1:]]
    counts = [share.astype(np.int64) for share in wanted]
    for index in (1, 0):
        counts[index] += (wanted[index] > 0) & (wanted[index] < 1) & (sizes - sum(counts) > 1)
    return _phases(from_end, *counts)


def cold(new: np.ndarray, other: np.ndarray, lots: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Hold out whole users or items (``new``), drawn by ``lots``. Pairs that are new on both sides go unused."""
    group = np.zeros(len(lots), np.int8)
    group[1 + np.argsort(lots[1:])] = by_ratio(np.zeros(len(lots) - 1, np.int64), shares)
    phase = group[new]
    trained = np.bincount(other[phase == TRAIN], minlength=other.max() + 1) > 0
    phase[~trained[other]] = UNUSED
    return phase
