"""What the simplest baseline knows."""

from collections.abc import Sequence

import numpy as np

from recbole_coupledcf.data.order import BLOCK

_PRIOR_ROWS = 5


def popularity(items: np.ndarray, count: int, labels: np.ndarray | None = None) -> np.ndarray:
    """Each item's number of events. With ``labels``, the logit of its share of positives, drawn towards the mean."""
    rows = np.bincount(items, minlength=count).astype(np.float64)
    if labels is None:
        return rows
    share = (np.bincount(items, labels, count) + _PRIOR_ROWS * labels.mean()) / (rows + _PRIOR_ROWS)
    return np.log(share / (1 - share))


def recent_popularity(items: np.ndarray, times: np.ndarray, count: int, half_lives: Sequence[float]) -> np.ndarray:
    """``[half_lives, items]``: each item's events. One counts half once that share of all events have followed it."""
    order = times.argsort()
    totals = np.zeros((len(half_lives), count))
    times = times[order]
    for rows in (slice(start, start + BLOCK) for start in range(0, len(order), BLOCK)):
        later = 1 - np.searchsorted(times, times[rows], "right") / len(items)
        totals += [np.bincount(items[order[rows]], 0.5 ** (later / half_life), count) for half_life in half_lives]
    return totals
