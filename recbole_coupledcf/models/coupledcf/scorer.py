"""The scorer of the paper's networks."""

from functools import partial

import torch
from torch import Tensor

from recbole_coupledcf.models.coupledcf.network import PaperNetwork
from recbole_coupledcf.models.coupledcf.ranking import BlockRanker
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.scoring.contract import Items, Queries
from recbole_coupledcf.scoring.network import NetworkScorer


class PaperScorer(NetworkScorer):
    """Ranks with a ``BlockRanker``. Chosen pairs, and all pairs unless ``tuned``, go through the plain network."""

    network: PaperNetwork

    @torch.no_grad()
    def scores(self, queries: Queries, items: Items | None = None) -> Tensor:
        if self.tuned:
            return self._prepared(items, partial(BlockRanker, self.network))(self._users(queries))
        chosen = self._items(items)
        grid = (torch.arange(count, device=self.device) for count in (len(queries.users), len(chosen)))
        owners, columns = torch.cartesian_prod(*grid).T
        return self._forward(queries, owners, chosen.take(columns)).view(len(queries.users), len(chosen))

    @torch.no_grad()
    def pair_scores(self, queries: Queries, owners: Tensor, items: Items) -> Tensor:
        return self._forward(queries, owners, self._items(items))

    def _forward(self, queries: Queries, owners: Tensor, items: Entities) -> Tensor:
        users = self._users(queries)
        numbers = torch.arange(len(owners), device=self.device)
        return self._in_steps(lambda rows: self.network(users.take(owners[rows]), items.take(numbers[rows])), owners)
