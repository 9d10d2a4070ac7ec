"""What CoupledCFPlus counts or solves for, and does not learn by gradient."""

import numpy as np
import torch
from scipy.sparse import csc_matrix, csr_matrix, diags
from torch import Tensor, nn

from recbole_coupledcf.data.attributes.table import AttributeTable
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.data.popularity import recent_popularity
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.item_weights import ItemWeights
from recbole_coupledcf.options.networks import PlusOptions

POPULARITIES = 6
DENSE_ITEMS = 4096
_LINKS_IN_ALL, _FEWEST_LINKS = 1 << 22, 32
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
        had = histories.matrix(len(self.popularity)).sign()
        events, users = np.bincount(histories.items, minlength=had.shape[1]), had.getnnz(0)
        logs = np.zeros(self.popularity.shape)
        logs[:, 0], logs[:, 1] = np.log1p(events), np.log((1 + events) / (1 + users))
        if (times := histories.values.get("time")) is not None:
            for column, half_life in enumerate(_HALF_LIVES, 2):
                logs[:, column] = np.log(0.3 + recent_popularity(histories.items, times, len(events), half_life))
            gaps = np.diff(times)[np.diff(histories.owners) == 0]
            self.usual_gap.fill_(np.median(gaps[gaps > 0]) if (gaps > 0).any() else 1)
        if "basket" in histories.values:
            ages = histories.baskets()[0]
            _, basket, sizes = np.unique(histories.values["basket"], return_inverse=True, return_counts=True)
            for column, weights in enumerate((0.3**ages, 0.7**ages * sizes.mean() / sizes[basket]), 4):
                logs[:, column] = np.log1p(np.bincount(histories.items, weights, len(events)))
        self.popularity.copy_(torch.from_numpy((logs - logs[events > 0].mean(0)) * table.warm[:, None]))
        if options.likeness:
            self.column_weights.copy_(torch.from_numpy(table.column_weights(np.flatnonzero(events), 2, 2)))
        self._fit_links(had, options.link_l2, device)

    def _fit_links(self, had: csr_matrix, l2: float, device: torch.device) -> None:
        """EASE, in which a busy user counts less and an item's penalty is ``l2`` times the root of its users."""
        shares = had.getnnz(1).clip(1) ** -0.5
        shares /= np.average(shares, weights=had.getnnz(1))
        scales = (1 + shares @ had) ** -0.25  # with these, one penalty for all does that
        scaled = (diags(shares**0.5) @ had @ diags(scales)).astype(np.float32)
        sources, weights = ItemWeights(scaled, None, l2, DENSE_ITEMS, device).largest(self.link_sources.shape[1])
        self.link_sources.copy_(torch.from_numpy(sources))
        self.link_weights.copy_(torch.from_numpy(weights * scales[sources] / scales[:, None]))

    def links(self) -> csr_matrix:
        """``[had, scored]``."""
        count, kept = self.link_sources.shape
        cells = (table.cpu().numpy().ravel() for table in (self.link_weights, self.link_sources))
        links = csc_matrix((*cells, np.arange(count + 1) * kept), (count, count)).tocsr()
        links.eliminate_zeros()
        return links
