"""What a history says about each item, by CoupledCFPlus's counts."""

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

_FADES = (0.9, 0.5)
_REPEAT_FADES = (1, 0.9, 0.7, 0.3)
VIEWS = len(_FADES) + 3
REPEAT_FEATURES = len(_REPEAT_FADES) + 6 + POPULARITIES
_FADED = np.array(_FADES) ** np.arange(100)[:, None]
_FADED *= _FADED > 1e-4


class Views(NamedTuple):
    """Some users' events and dislikes, and ``[VIEWS, events]`` weights for them."""

    events: Histories
    weights: np.ndarray


class HistoryFeatures:
    """It is valid until the ``counts`` change."""

    def __init__(self, counts: Counts) -> None:
        self.device = counts.popularity.device
        self.count = len(counts.popularity)
        self.popularity = counts.popularity
        self.usual_gap = counts.usual_gap.item()
        self.links: Tensor | csr_matrix = counts.dense_links() if self.count <= DENSE_ITEMS + 1 else counts.links()

    @cached_property
    def _table(self) -> WideTable | SparseTable:
        return table_of(self.links, self.device)

    def linked(self, events: Bags) -> Tensor:
        """``[bags, items]``: the sum of the links from the items of the ``events``, each with its weight."""
        return self._table.summed(events)

    def repeat_features(self, items: Tensor, logs: Tensor) -> Tensor:
        """``[pairs, REPEAT_FEATURES]``: what ``repeats_of`` found, and then each item's popularity."""
        return torch.cat([logs, self.popularity[items] / 2], 1)


def views_of(histories: Histories, usual_gap: float) -> Views:
    """All the events alike, the same fading slowly and fast, their ratings, and the dislikes.

    A rating counts by how far it is from its user's mean. A view that the data does not offer is zero.
    """
    weights = np.zeros((len(histories.items), VIEWS), np.float32)
    owners = histories.owners
    weights[:, 0] = 1
    if usual_gap:
        ages = histories.baskets()[0] if "basket" in histories.values else histories.ages
        weights[:, 1:-2] = _FADED[np.minimum(ages, len(_FADED) - 1)]
    if (ratings := histories.values.get("rating")) is not None:
        rated = np.isfinite(ratings)
        counts = np.maximum(np.bincount(owners, rated), 1)
        centred = np.where(rated, ratings - (np.bincount(owners, np.where(rated, ratings, 0)) / counts)[owners], 0)
        weights[:, -2] = centred / np.sqrt(np.bincount(owners, centred**2) / counts + 1e-6)[owners]
    views = Histories(histories.offsets, histories.items, {"weights": weights})
    if disliked := histories.disliked:
        last = np.eye(VIEWS, dtype=np.float32)[-1:].repeat(len(disliked.items), 0)
        views = views.followed_by(replace(disliked, values={"weights": last}))
    return Views(views, views.values["weights"].T)


def repeats_of(histories: Histories, usual_gap: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each item that a user has had: the user, the item, and a row of features.

    Those are the logs of how often they had it under four fades, of the baskets and the time since they last
    did, of the mean baskets since, and of their baskets, events and repeats per item.
    """
    (ages, baskets) = histories.baskets()
    owners = histories.owners
    count = int(histories.items.max(initial=0)) + 1
    # From the end, so that each pair's first entry is its latest event.
    keys, first, pair = np.unique((owners * count + histories.items)[::-1], True, True)
    (users, items) = np.divmod(keys, count)
    latest = len(owners) - 1 - first
    time = histories.values.get("time", np.zeros(len(owners)))
    waited = (time[histories.offsets[users + 1] - 1] - time[latest]).clip(0) / (usual_gap or 1)
    often = [np.bincount(pair, fade ** ages[::-1], len(keys)) for fade in _REPEAT_FADES]
    mean_age = np.bincount(pair, ages[::-1], len(keys)) / often[0]
    distinct = np.bincount(users)[users]
    of_user = [baskets[users], histories.lengths[users] / 10, histories.lengths[users] / distinct - 1]
    logs = np.log1p(np.stack([*often, ages[latest], waited, mean_age, *of_user], 1))
    return users, items, logs.astype(np.float32)
