"""The popularity of items: over all of training, and weighted towards its end."""

from collections.abc import Sequence

import numpy as np

from recbole_coupledcf.data.order import BLOCK

_PRIOR_ROWS = 5  # each item's share of positives is smoothed with this many rows of the mean label


def popularity(items: np.ndarray, count: int, labels: np.ndarray | None = None) -> np.ndarray:
    """``[count]``: each item's number of events.

    With ``labels``, it is the logit of the item's share of positives, drawn towards the mean.
    """
    rows = np.bincount(items, minlength=count).astype(np.float64)
    if labels is None:
        return rows
    positives = np.bincount(items, weights=labels, minlength=count)
    share = (positives + _PRIOR_ROWS * labels.mean()) / (rows + _PRIOR_ROWS)
    return np.log(share / (1 - share))


def recent_popularity(items: np.ndarray, times: np.ndarray, count: int, half_lives: Sequence[float]) -> np.ndarray:
    """``[half_lives, count]``: each item's number of events, with exponential decay.

    A half-life is a share of all events: an event counts half once that share has followed it.
    """
    order = times.argsort()
    times = times[order]
    totals = np.zeros((len(half_lives), count))
    for start in range(0, len(order), BLOCK):
        block = slice(start, start + BLOCK)
        share_after = 1 - np.searchsorted(times, times[block], "right") / len(items)
        for total, half_life in zip(totals, half_lives, strict=True):
            weights = 0.5 ** (share_after / half_life)
            total += np.bincount(items[order[block]], weights=weights, minlength=count)
    return totals
