"""The scorer of our own networks."""

from dataclasses import replace

import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.nn.blocks import in_blocks, pairs_per_step
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.network import Network, Ranker
from recbole_coupledcf.options.registry import ModelSpec
from recbole_coupledcf.scoring.contract import Items, Queries, Scorer, refuse_given


class NetworkScorer(Scorer):
    """``users`` and ``items`` are all that the model knows. Unless ``tuned``, every pair goes through ``forward``."""

    explains, whole_rows = True, False

    def __init__(self, spec: ModelSpec, network: Network, users: Entities, items: Entities, tuned: bool = True) -> None:
        super().__init__(users.ids.device)
        self.network, self.users, self.items, self.tuned = network, users, items, tuned
        self.serves = spec.serves if network.knows_new_items else spec.serves - {"new_items"}
        self.reads_history = "history" in spec.inputs
        self._rankers: dict[Items | None, Ranker] = {}  # for all items, and for the last other set

    def _entities(self, known: Entities, rows: Tensor, attributes: csr_matrix | None) -> Entities:
        if attributes is None:
            return known.take(rows)
        return Entities.of(known.ids[rows].cpu().numpy(), attributes).to(self.device)

    def _users(self, queries: Queries, owners: Tensor | None = None) -> Entities:
        users = self._entities(self.users, queries.users, queries.attributes)
        users = users if owners is None else users.take(owners)
        if not self.reads_history or queries.history is None:
            refuse_given(history=queries.history)
            return users
        latest = torch.from_numpy(queries.history.latest(self.network.history_length)).to(self.device)
        return replace(users, history=latest if owners is None else latest[owners])

    def _items(self, items: Items | None) -> Entities:
        return self.items if items is None else self._entities(self.items, items.rows, items.attributes)

    @torch.no_grad()
    def scores(self, queries: Queries, items: Items | None = None) -> Tensor:
        if not self.tuned or queries.ids_left_out:
            chosen = self._items(items)
            grid = (torch.arange(count, device=self.device) for count in (len(queries.users), len(chosen)))
            owners, columns = torch.cartesian_prod(*grid).T
            return self._forward(queries, owners, chosen.take(columns)).view(len(queries.users), len(chosen))
        if items not in self._rankers:
            self._rankers = {key: ranker for key, ranker in self._rankers.items() if key is None}
            self._rankers[items] = self.network.ranker(self._items(items))
        return self._rankers[items](self._users(queries))

    @torch.no_grad()
    def pair_scores(self, queries: Queries, owners: Tensor, items: Items) -> Tensor:
        return self._forward(queries, owners, self._items(items))

    def _forward(self, queries: Queries, owners: Tensor, items: Entities) -> Tensor:
        forward = self.network.learned if queries.ids_left_out else self.network
        users, numbers = self._users(queries, owners), torch.arange(len(owners), device=self.device)

        def score(rows: slice) -> Tensor:
            history = None if users.history is None else users.history[rows]
            return forward(replace(users.take(numbers[rows]), history=history), items.take(numbers[rows]))

        step = 2 * pairs_per_step(self.device, 32 * self.network.widest)
        return torch.cat(list(in_blocks(score, len(owners), step)))

    @torch.no_grad()
    def attribute_vectors(self, queries: Queries, items: Items) -> tuple[Tensor, Tensor] | None:
        return self.network.attribute_vectors(self._users(queries), self._items(items))
