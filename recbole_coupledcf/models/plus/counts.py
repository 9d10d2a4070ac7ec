"""What CoupledCFPlus counts or solves for, and does not learn by gradient."""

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
_FEWEST_LINKS = 32
_HALF_LIVES = (0.1, 0.01)  # as shares of the training events


class Counts(nn.Module):
    """``link_weights [items, kept]`` say how much having each of ``link_sources`` speaks for an item.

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
        had = histories.matrix(len(self.popularity))
        had.data[:] = 1
        events = np.bincount(histories.items, minlength=had.shape[1])
        users = had.getnnz(0)
        logs = np.zeros(self.popularity.shape)
        logs[:, 0] = np.log1p(events)
        logs[:, 1] = np.log((1 + events) / (1 + users))
        if (times := histories.values.get("time")) is not None:
            logs[:, 2:4] = np.log(0.3 + recent_popularity(histories.items, times, len(events), _HALF_LIVES)).T
            self.usual_gap.fill_(_usual_gap(histories))
        if "basket" in histories.values:
            logs[:, 4:] = np.log1p(_in_latest_baskets(histories, len(events))).T
        self.popularity.copy_(torch.from_numpy((logs - logs[events > 0].mean(0)) * table.warm[:, None]))
        if options.likeness:
            self.column_weights.copy_(torch.from_numpy(table.column_weights(np.flatnonzero(events), 2, 2)))
        self._fit_links(had, options.link_l2, device)

    def _fit_links(self, had: csr_matrix, l2: float, device: torch.device) -> None:
        """EASE, in which a busy user counts less and an item's penalty is ``l2`` times the root of its users."""
        shares = had.getnnz(1).clip(1) ** -0.5
        shares /= np.average(shares, weights=had.getnnz(1))
        scales = (1 + shares @ had) ** -0.25  # with these, one penalty for all does that
        kept = self.link_sources.shape[1]
        had.data = (shares**0.5).astype("f4").repeat(had.getnnz(1)) * scales.astype("f4")[had.indices]
        sources, weights = ItemWeights(had, None, l2, DENSE_ITEMS, device, kept).largest(kept)
        self.link_sources.copy_(torch.from_numpy(sources))
        self.link_weights.copy_(torch.from_numpy(weights * scales[sources] / scales[:, None]))

    def dense_links(self) -> Tensor:
        links = self.link_weights.new_zeros(len(self.link_sources), len(self.link_sources))
        for part, sources, weights in zip(
            links.T.split(64), self.link_sources.split(64), self.link_weights.split(64), strict=True
        ):
            part.copy_(
                torch.zeros_like(part, memory_format=torch.contiguous_format).scatter_add_(1, sources.long(), weights)
            )
        return links

    def links(self) -> csr_matrix:
        """``[had, scored]``."""
        count, kept = self.link_sources.shape
        cells = (table.cpu().numpy().ravel() for table in (self.link_weights, self.link_sources))
        links = csc_matrix((*cells, np.arange(count + 1) * kept), (count, count)).tocsr()
        links.eliminate_zeros()
        return links


def _usual_gap(histories: Histories) -> float:
    """The median time between two moments of a user's."""
    parts = (np.diff(part.values["time"])[np.diff(part.owners) == 0] for _, _, part in histories.blocks())
    gaps = np.concatenate([gaps[gaps > 0] for gaps in parts])
    return float(np.median(gaps, overwrite_input=True)) if len(gaps) else 1


def _in_latest_baskets(histories: Histories, count: int) -> np.ndarray:
    """``[2, items]``: each item's events, fading with the baskets since. In the second row, baskets weigh alike."""
    baskets, sizes = np.unique(histories.values["basket"], return_counts=True)
    totals = np.zeros((2, count))
    for _, _, part in histories.blocks():
        ages = part.baskets()[0]
        shares = sizes.mean() / sizes[np.searchsorted(baskets, part.values["basket"])]
        totals += [np.bincount(part.items, weights, count) for weights in (0.3**ages, 0.7**ages * shares)]
    return totals
