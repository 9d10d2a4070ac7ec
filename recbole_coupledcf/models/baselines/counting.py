"""Baselines that count: what everyone has had, and what the user has."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.data.popularity import popularity, recent_popularity
from recbole_coupledcf.models.baselines.closed_form import ClosedForm
from recbole_coupledcf.nn.bags import Bags, SparseTable, dense
from recbole_coupledcf.runtime.devices import upload
from recbole_coupledcf.scoring.contract import Queries
from recbole_coupledcf.scoring.lists import cells


class Pop(ClosedForm):
    """The number of training events. RecBole's own counts an item once per batch, negatives included."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        events = dataset.training_task.events
        self.counts = popularity(events.items, self.n_items, events.label)

    @cached_property
    def _row(self) -> Tensor:
        return torch.from_numpy(self.counts).to(self.device, self.precision)

    def scores(self, queries: Queries) -> Tensor:
        return self._row.repeat(len(queries.users), 1)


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
        self.decay = config["basket_decay"]
        self.counts = self.counts / (self.counts.max() + 1) * 1e-9

    def scores(self, queries: Queries) -> Tensor:
        history = self.history(queries)
        own = history.matrix(self.n_items, np.maximum(self.decay ** history.baskets()[0], 1e-8))
        rows, items, _ = cells(own, self.device)
        return super().scores(queries).index_put_((rows, items), upload(own.data, self.device), True)


class TIFUKNN(ClosedForm):
    """Hu et al., SIGIR 2020: the user's faded item frequencies, mixed with the mean of their nearest neighbours'."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.decays = (config["basket_decay"], config["group_decay"])
        self.groups = config["num_groups"]
        self.own_share = config["alpha"]
        self.trained = self.histories.lengths > 0
        vectors = self._frequencies(self.histories)
        self.by_user, self.by_item = (SparseTable(table, self.device) for table in (vectors, vectors.T.tocsr()))
        norms = np.where(self.trained, np.asarray(vectors.power(2).sum(1)).ravel(), np.inf)
        self.norms = torch.from_numpy(norms).to(self.device)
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

    def scores(self, queries: Queries) -> Tensor:
        own = self._frequencies(self.history(queries))
        step = max((1 << 24) // self.n_users, 1)
        scores = self.own_share * dense(own, self.device)
        for rows in (slice(start, start + step) for start in range(0, len(scores) if self.k else 0, step)):
            distances = self.norms - 2 * self.by_item.summed(Bags.of_matrix(own[rows], self.device))
            distances.scatter_(1, queries.users[rows, None], torch.inf)
            nearest = distances.topk(self.k, largest=False, sorted=False).indices.flatten()
            starts = torch.arange(0, len(nearest), self.k, device=self.device)
            shares = scores.new_full((len(nearest),), (1 - self.own_share) / self.k)
            scores[rows] += self.by_user.summed(Bags(nearest, starts, shares))
        return scores
