"""What the simplest baseline knows."""

import numpy as np

_PRIOR_ROWS = 5


def popularity(items: np.ndarray, count: int, labels: np.ndarray | None = None) -> np.ndarray:
    """Each item's number of events. With ``labels``, the logit of its share of positives, drawn towards the mean."""
    rows = np.bincount(items, minlength=count).astype(np.float64)
    if labels is None:
        return rows
    share = (np.bincount(items, labels, count) + _PRIOR_ROWS * labels.mean()) / (rows + _PRIOR_ROWS)
    return np.log(share / (1 - share))


def recent_popularity(items: np.ndarray, times: np.ndarray, count: int, half_life: float) -> np.ndarray:
    """Each item's events, where one counts half once ``half_life`` of all the events have followed it."""
    _, moment, sizes = np.unique(times, return_inverse=True, return_counts=True)
    later = 1 - sizes.cumsum()[moment] / len(items)
    return np.bincount(items, 0.5 ** (later / half_life), count)
