"""The statistics that CoupledCFPlus counts or solves for, and does not learn by gradient."""

import numpy as np
import torch
from scipy.sparse import csc_matrix, csr_matrix
from torch import Tensor, nn

from recbole_coupledcf.data.attributes.table import AttributeTable
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.data.popularity import recent_popularity
from recbole_coupledcf.models.baselines.item_weights import ItemWeights
from recbole_coupledcf.models.plus.options import PlusOptions
from recbole_coupledcf.nn.entities import Entities

POPULARITIES = 6
DENSE_ITEMS = 4096
_LINKS_IN_ALL = 1 << 22
_FEWEST_LINKS = 32  # for each item
_ITEMS_AT_ONCE = 64  # in making the links dense
_HALF_LIVES = (0.1, 0.01)  # as shares of the training events
_RECENT_PSEUDO_COUNT = 0.3
_FAST_BASKET_DECAY = 0.3
_SLOW_BASKET_DECAY = 0.7
_IDF_EXPONENT = 2
_TEXT_WEIGHT = 2


class Counts(nn.Module):
    """The item-to-item links, the popularity features and the other statistics that the blend's terms come from.

    ``link_weights [items, kept]`` say how much having each of ``link_sources [items, kept]`` speaks for an item.

    ``popularity [items, 6]`` has the logs of an item's events, of its events for each user who had it, and of its
    recent ones under two half-lives. With baskets, it also counts each user's latest ones, by item and by basket.
    Each log is centred, so zeros are the average.

    ``column_weights`` scale the attributes for comparing items, and ``usual_gap`` is the time between baskets.
    """

    link_sources: Tensor
    link_weights: Tensor
    popularity: Tensor
    column_weights: Tensor
    usual_gap: Tensor

    def __init__(self, items: Entities) -> None:
        super().__init__()
        count = len(items)
        kept = min(count, max(_LINKS_IN_ALL // count, _FEWEST_LINKS))
        self.register_buffer("link_sources", torch.zeros(count, kept, dtype=torch.int32))
        self.register_buffer("link_weights", torch.zeros(count, kept))
        self.register_buffer("popularity", torch.zeros(count, POPULARITIES))
        self.register_buffer("column_weights", torch.zeros(items.profiles.width))
        self.register_buffer("usual_gap", torch.zeros(()))  # 0 where events have no order

    def fit(self, histories: Histories, table: AttributeTable, options: PlusOptions, device: torch.device) -> None:
        """Compute every buffer from the training ``histories`` and the items' attribute ``table``."""
        interactions = histories.matrix(len(self.popularity))
        interactions.data[:] = 1
        event_counts = np.bincount(histories.items, minlength=interactions.shape[1])

        logs = _log_popularities(histories, event_counts, interactions.getnnz(0))
        logs -= logs[event_counts > 0].mean(0)
        self.popularity.copy_(torch.from_numpy(logs * table.warm[:, None]))
        if "time" in histories.values:
            self.usual_gap.fill_(_usual_gap(histories))
        if options.likeness:
            column_weights = table.column_weights(np.flatnonzero(event_counts), _IDF_EXPONENT, _TEXT_WEIGHT)
            self.column_weights.copy_(torch.from_numpy(column_weights))
        self._fit_links(interactions, options.link_l2, device)

    def _fit_links(self, interactions: csr_matrix, l2: float, device: torch.device) -> None:
        """Solve EASE, in which a busy user counts less and an item's penalty is ``l2`` times the root of its users.

        It overwrites the values of the binary matrix ``interactions [users, items]``.
        """
        lengths = interactions.getnnz(1)
        user_weights = lengths.clip(1) ** -0.5
        user_weights /= np.average(user_weights, weights=lengths)
        item_scales = (1 + user_weights @ interactions) ** -0.25  # on columns so scaled, one penalty serves all items
        row_scales = (user_weights**0.5).astype(np.float32)
        interactions.data = row_scales.repeat(lengths) * item_scales.astype(np.float32)[interactions.indices]

        kept = self.link_sources.shape[1]
        sources, weights = ItemWeights(interactions, None, l2, DENSE_ITEMS, device, kept).largest(kept)
        self.link_sources.copy_(torch.from_numpy(sources))
        self.link_weights.copy_(torch.from_numpy(weights * item_scales[sources] / item_scales[:, None]))

    def dense_links(self) -> Tensor:
        """The links as a dense matrix ``[source items, scored items]``."""
        count = len(self.link_sources)
        links = self.link_weights.new_zeros(count, count)
        for start in range(0, count, _ITEMS_AT_ONCE):
            scored = slice(start, start + _ITEMS_AT_ONCE)
            weights = self.link_weights[scored]
            rows = weights.new_zeros(len(weights), count)
            rows.scatter_add_(1, self.link_sources[scored].long(), weights)
            links.T[scored].copy_(rows)
        return links

    def links(self) -> csr_matrix:
        """The links as a sparse matrix ``[source items, scored items]``."""
        count, kept = self.link_sources.shape
        weights = self.link_weights.cpu().numpy().ravel()
        sources = self.link_sources.cpu().numpy().ravel()
        offsets = np.arange(count + 1) * kept
        links = csc_matrix((weights, sources, offsets), (count, count)).tocsr()
        links.eliminate_zeros()
        return links


def _log_popularities(histories: Histories, event_counts: np.ndarray, user_counts: np.ndarray) -> np.ndarray:
    """``Counts.popularity`` before it is centred. A feature that the data does not offer is zero."""
    count = len(event_counts)
    logs = np.zeros((count, POPULARITIES))
    logs[:, 0] = np.log1p(event_counts)
    logs[:, 1] = np.log((1 + event_counts) / (1 + user_counts))
    if "time" in histories.values:
        recent = recent_popularity(histories.items, histories.values["time"], count, _HALF_LIVES)
        logs[:, 2:4] = np.log(_RECENT_PSEUDO_COUNT + recent).T
    if "basket" in histories.values:
        logs[:, 4:] = np.log1p(_in_latest_baskets(histories, count)).T
    return logs


def _usual_gap(histories: Histories) -> float:
    """The median time between a user's consecutive events, among those that differ in time."""
    gaps = np.concatenate([_positive_gaps(part) for _, _, part in histories.blocks()])
    return float(np.median(gaps, overwrite_input=True)) if len(gaps) else 1


def _positive_gaps(histories: Histories) -> np.ndarray:
    same_user = np.diff(histories.owners) == 0
    gaps = np.diff(histories.values["time"])[same_user]
    return gaps[gaps > 0]


def _in_latest_baskets(histories: Histories, count: int) -> np.ndarray:
    """Two counts ``[2, items]`` of each item's events, which decay with the user's baskets since.

    In the second row, baskets weigh alike, whatever their size.
    """
    baskets, sizes = np.unique(histories.values["basket"], return_counts=True)
    totals = np.zeros((2, count))
    for _, _, part in histories.blocks():
        ages, _ = part.baskets()
        size_weights = sizes.mean() / sizes[np.searchsorted(baskets, part.values["basket"])]
        totals[0] += np.bincount(part.items, _FAST_BASKET_DECAY**ages, count)
        totals[1] += np.bincount(part.items, _SLOW_BASKET_DECAY**ages * size_weights, count)
    return totals
