"""What a label or a rating says of an event. A label is above 0 for a positive, and below 0 for a dislike."""

import re

import numpy as np
import pandas as pd

from recbole_coupledcf.tables.sheet import simplify

_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "like", "liked", "positive", "up"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n"), 0.0),
    **dict.fromkeys(("dislike", "disliked", "negative", "down"), -1.0),
}
_COUNTS = re.compile("count|plays?$|weight|views|times|freq|quantity|qty|clicks|listens|duration|amount|visits")


def as_labels(column: pd.Series) -> np.ndarray | None:
    """Numbers, or words such as yes and no, as numbers with NaN for an empty cell. None if it holds anything else."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return None if column.dtype == object else column.to_numpy(np.float64)
    texts = column.cat.categories.to_series().astype("str").str.lower()
    numbers = texts.map(_WORDS).astype(float).fillna(pd.to_numeric(texts.str.replace(",", "."), errors="coerce"))
    return None if numbers.isna().any() else np.r_[numbers, np.nan][column.cat.codes.to_numpy()]


def is_yes_or_no(ratings: np.ndarray | None) -> bool:
    """Whether ratings are really labels: 1 beside 0 or -1."""
    if ratings is None or np.nanmax(ratings, initial=0) != 1:
        return False
    return {1} < set(np.unique(ratings[~np.isnan(ratings)])) <= {-1, 0, 1}


def star_scale(name: str, ratings: np.ndarray) -> tuple[float, float] | None:
    """The lowest and highest rating of the scale, or None if these are no stars, but play counts or the like."""
    found = pd.Series(ratings, copy=False).value_counts().sort_index()
    values, counts = found.index.to_numpy(), found.to_numpy()
    if len(values) < 2 or values[0] < 0 or not 1 < values[-1] <= 10 or _COUNTS.search(simplify(name)):
        return None
    counted = counts[values >= 1][:4]
    if "star" not in simplify(name) and 1 in values and len(counted) > 2 and (counted[:-1] > 1.3 * counted[1:]).all():
        return None  # each number is much rarer than the one below it, as counts are and ratings are not
    return min(values[0], 1), 10 if values[-1] > 5 else 5 if values[-1] > 3 else values[-1]


def groups_items(baskets: np.ndarray, users: np.ndarray, items: np.ndarray, rows: np.ndarray) -> bool:
    """Whether, among those ``rows``, some user has two items in one basket."""
    keys = baskets[rows].astype(np.int64) * (int(users.max(initial=0)) + 1) + users[rows]
    order = keys.argsort()
    keys, items = keys[order], items[rows][order]
    return bool(((keys[1:] == keys[:-1]) & (items[1:] != items[:-1])).any())
