"""The features that CoupledCFPlus computes from a whole history: its views, its links' scores and its repeats.

A *view* is one of five weightings of a history's events. ``views_of`` lists them.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.models.plus.counts import DENSE_ITEMS, POPULARITIES, Counts
from recbole_coupledcf.nn.bags import Bags, SparseTable, WideTable, table_of

_VIEW_DECAYS = (0.9, 0.5)
_REPEAT_DECAYS = (1, 0.9, 0.7, 0.3)
VIEWS = len(_VIEW_DECAYS) + 3  # with equal weights, ratings and dislikes
REPEAT_FEATURES = len(_REPEAT_DECAYS) + 6 + POPULARITIES  # repeats_of lists the six

# The decayed views' weights [ages, decays]. Negligible ones are zero, and so is the last row.
_WEIGHTS_BY_AGE = np.array(_VIEW_DECAYS) ** np.arange(100)[:, None]
_WEIGHTS_BY_AGE *= _WEIGHTS_BY_AGE > 1e-4


class Views(NamedTuple):
    """Some users' events and dislikes, and ``[VIEWS, events]`` weights for them."""

    events: Histories
    weights: np.ndarray


class HistoryFeatures:
    """EASE and repeat features of histories. It is valid until the ``counts`` change."""

    def __init__(self, counts: Counts) -> None:
        self.device = counts.popularity.device
        self.item_count = len(counts.popularity)
        self.popularity = counts.popularity
        self.usual_gap = counts.usual_gap.item()
        is_small = self.item_count <= DENSE_ITEMS + 1  # the padding item is one more
        self.links: Tensor | csr_matrix = counts.dense_links() if is_small else counts.links()

    @cached_property
    def _table(self) -> WideTable | SparseTable:
        return table_of(self.links, self.device)

    def link_scores(self, events: Bags) -> Tensor:
        """The sums ``[bags, items]`` of the links from the items of the ``events``, each with its weight."""
        return self._table.summed(events)

    def repeat_features(self, items: Tensor, log_counts: Tensor) -> Tensor:
        """The repeat term's inputs ``[pairs, REPEAT_FEATURES]``: those from ``repeats_of``, then item popularity."""
        return torch.cat([log_counts, self.popularity[items] / 2], 1)


def views_of(histories: Histories, usual_gap: float) -> Views:
    """The five views of some histories: equal weights, a slow decay, a fast decay, ratings, and dislikes.

    A rating counts by how far it is from its user's mean. A view that the data does not offer is zero.
    """
    weights = np.zeros((len(histories.items), VIEWS), np.float32)
    weights[:, 0] = 1
    if usual_gap:
        ages = histories.baskets()[0] if "basket" in histories.values else histories.ages
        weights[:, 1:-2] = _WEIGHTS_BY_AGE[np.minimum(ages, len(_WEIGHTS_BY_AGE) - 1)]
    if "rating" in histories.values:
        weights[:, -2] = _z_scores(histories.values["rating"], histories.owners)

    events = Histories(histories.offsets, histories.items, {"weights": weights})
    disliked = histories.disliked
    if disliked:
        dislike_weights = np.zeros((len(disliked.items), VIEWS), np.float32)
        dislike_weights[:, -1] = 1
        events = events.followed_by(replace(disliked, values={"weights": dislike_weights}))
    return Views(events, events.values["weights"].T)


def _z_scores(ratings: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each rating, standardised among its user's ratings, with 0 for a missing one."""
    rated = np.isfinite(ratings)
    counts = np.maximum(np.bincount(owners, rated), 1)
    means = np.bincount(owners, np.where(rated, ratings, 0)) / counts
    centred = np.where(rated, ratings - means[owners], 0)
    variances = np.bincount(owners, centred**2) / counts
    return centred / np.sqrt(variances + 1e-6)[owners]


def repeats_of(histories: Histories, usual_gap: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The user, the item and a row of features for each pair of a user and an item that they have had.

    The features are the logs of how often they had it under four decays, of the baskets and the time since they last
    did, of the mean baskets since, and of their baskets, events and repeats per item.
    """
    ages, basket_counts = histories.baskets()
    owners = histories.owners
    item_count = int(histories.items.max(initial=0)) + 1

    # From the end, so that each pair's first entry is its latest event.
    event_keys = (owners * item_count + histories.items)[::-1]
    keys, first, pair_of_event = np.unique(event_keys, return_index=True, return_inverse=True)
    del event_keys
    users, items = np.divmod(keys, item_count)
    latest = len(owners) - 1 - first

    frequencies = [np.bincount(pair_of_event, decay ** ages[::-1], len(keys)) for decay in _REPEAT_DECAYS]
    mean_age = np.bincount(pair_of_event, ages[::-1], len(keys)) / frequencies[0]
    times = histories.values.get("time", np.zeros(len(owners)))
    last_events = histories.offsets[users + 1] - 1
    time_since = (times[last_events] - times[latest]).clip(0) / (usual_gap or 1)
    pair_features = [*frequencies, ages[latest], time_since, mean_age]

    lengths = histories.lengths[users]
    distinct_items = np.bincount(users)[users]
    user_features = [basket_counts[users], lengths / 10, lengths / distinct_items - 1]

    logs = np.log1p(np.stack([*pair_features, *user_features], 1))
    return users, items, logs.astype(np.float32)
