"""Baselines that count: what everyone has had, and what the user has."""

from typing import Any

import numpy as np
import torch
from recbole.config import Config
from scipy.sparse import csr_matrix

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.data.popularity import popularity, recent_popularity
from recbole_coupledcf.models.closed_form import ClosedForm
from recbole_coupledcf.scoring.contract import Queries


class Pop(ClosedForm):
    """The number of training events. RecBole's own counts an item once per batch, negatives included."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        labels = dataset.inter_feat[dataset.label_field].numpy() if dataset.labeled else None
        self.counts = popularity(dataset.inter_feat[self.ITEM_ID].numpy(), self.n_items, labels)

    def scores(self, queries: Queries) -> np.ndarray:
        return self.counts[None].repeat(len(queries.users), 0)


class RecentPop(Pop):
    """An event counts half once ``half_life`` of all the training events have followed it."""

    precision = torch.float64

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        events = self.histories
        self.counts = recent_popularity(events.items, events.values["time"], self.n_items, [config["half_life"]])[0]


class BuyAgain(Pop):
    """The user's own items by how often they had them, then the popular ones. Each later basket fades an event."""

    precision = torch.float64

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.decay, self.counts = config["basket_decay"], self.counts / (self.counts.max() + 1) * 1e-9

    def scores(self, queries: Queries) -> np.ndarray:
        history = self.history(queries)
        own = history.matrix(self.n_items, np.maximum(self.decay ** history.baskets()[0], 1e-8))
        return own.toarray() + self.counts


class TIFUKNN(ClosedForm):
    """Hu et al., SIGIR 2020: the user's faded item frequencies, mixed with the mean of their nearest neighbours'."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.decays, self.groups = (config["basket_decay"], config["group_decay"]), config["num_groups"]
        self.own_share, self.trained = config["alpha"], self.histories.lengths > 0
        self.vectors = self._frequencies(self.histories)
        self.by_item = self.vectors.T.tocsr()
        self.norms = np.where(self.trained, np.asarray(self.vectors.power(2).sum(1)).ravel(), np.inf)
        self.k = min(config["k"], int(self.trained.sum()) - 1)

    def _frequencies(self, histories: Histories) -> csr_matrix:
        """Baskets are parted into groups of equal size, the latest ones taking any rest. Both fade with their age."""
        age, baskets = histories.baskets()
        groups = np.minimum(baskets := baskets[histories.owners], self.groups)
        size, larger = np.divmod(baskets, groups)
        in_larger = age < larger * (size + 1)
        group, within = np.divmod(np.where(in_larger, age, age - larger), size := size + in_larger)
        weights = self.decays[0] ** within / size * self.decays[1] ** group / groups
        return histories.matrix(self.n_items, weights.astype(np.float32))

    def scores(self, queries: Queries) -> np.ndarray:
        own, users = self._frequencies(self.history(queries)), queries.users.cpu().numpy()
        scores = self.own_share * own.toarray()
        for rows in np.array_split(np.arange(len(users)), -(-len(users) * self.n_users // (1 << 24))) if self.k else ():
            distances = self.norms - 2 * (own[rows] @ self.by_item).toarray()
            distances[np.arange(len(rows)), users[rows]] = np.inf
            nearest = distances.argpartition(self.k - 1, 1)[:, : self.k].ravel()
            shares = np.full(len(nearest), (1 - self.own_share) / self.k, np.float32)
            mix = csr_matrix((shares, nearest, np.arange(len(rows) + 1) * self.k), distances.shape)
            scores[rows] += (mix @ self.vectors).toarray()
        return scores
