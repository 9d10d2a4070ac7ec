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
    """A scorer that ranks with a ``BlockRanker``.

    Chosen pairs, and all pairs unless ``tuned``, go through the plain network.
    """

    network: PaperNetwork

    @torch.no_grad()
    def scores(self, queries: Queries, items: Items | None = None) -> Tensor:
        if self.tuned:
            ranker = self._prepared(items, partial(BlockRanker, self.network))
            return ranker(self._users(queries))

        chosen = self._items(items)
        query_rows = torch.arange(len(queries.users), device=self.device)
        item_rows = torch.arange(len(chosen), device=self.device)
        owners, columns = torch.cartesian_prod(query_rows, item_rows).T
        scores = self._forward(queries, owners, chosen.take(columns))
        return scores.view(len(query_rows), len(item_rows))

    @torch.no_grad()
    def pair_scores(self, queries: Queries, owners: Tensor, items: Items) -> Tensor:
        return self._forward(queries, owners, self._items(items))

    def _forward(self, queries: Queries, owners: Tensor, items: Entities) -> Tensor:
        """The network's score of each of the ``items [pairs]``, for the query that ``owners [pairs]`` gives it."""
        users = self._users(queries)
        item_rows = torch.arange(len(owners), device=self.device)

        def score(pairs: slice) -> Tensor:
            return self.network(users.take(owners[pairs]), items.take(item_rows[pairs]))

        return self._in_steps(score, owners)
