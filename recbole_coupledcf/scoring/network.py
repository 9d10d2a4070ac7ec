"""What the scorers of our networks share."""

from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import Any
from weakref import WeakKeyDictionary

import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.network import Network
from recbole_coupledcf.options.registry import ModelSpec
from recbole_coupledcf.runtime.memory import in_blocks, pairs_per_step
from recbole_coupledcf.scoring.contract import Items, Queries, Scorer, refuse_given

TrainingHistories = Callable[[], Histories]


class NetworkScorer(Scorer):
    """``users`` and ``items`` are all that the model knows, and ``histories`` gives those in training, if asked.

    Unless ``tuned``, only the plain forms run.
    """

    explains = True
    whole_rows = False

    def __init__(
        self, network: Network, users: Entities, items: Entities, histories: TrainingHistories, tuned: bool = True
    ) -> None:
        super().__init__(users.ids.device)
        self.network = network
        self.users = users
        self.items = items
        self.tuned = tuned
        self.histories = cache(histories)
        self._all = Items(items.ids)
        self._kept = WeakKeyDictionary[Items, Any]()

    def _entities(self, known: Entities, rows: Tensor, attributes: csr_matrix | None) -> Entities:
        if attributes is None:
            return known.take(rows)
        return Entities.of(known.ids[rows].cpu().numpy(), attributes).to(self.device)

    def _users(self, queries: Queries) -> Entities:
        refuse_given(history=None if self.reads_history else queries.history)
        return self._entities(self.users, queries.users, queries.attributes)

    def _items(self, items: Items | None) -> Entities:
        return self.items if items is None else self._entities(self.items, items.rows, items.attributes)

    def _prepared(self, items: Items | None, prepare: Callable[[Entities], Any]) -> Any:
        """What all users share when they rank those items. It is kept for as long as the caller keeps them."""
        if (key := items or self._all) not in self._kept:
            self._kept[key] = prepare(self._items(items))
        return self._kept[key]

    def _in_steps(self, score: Callable[[slice], Tensor], pairs: Tensor) -> Tensor:
        step = 2 * pairs_per_step(self.device, 32 * self.network.widest)
        return torch.cat(list(in_blocks(score, len(pairs), step)))

    @torch.no_grad()
    def attribute_vectors(self, queries: Queries, items: Items) -> tuple[Tensor, Tensor] | None:
        return self.network.attribute_vectors(self._users(queries), self._items(items))


def network_scorer(
    spec: ModelSpec,
    network: Network,
    users: Entities,
    items: Entities,
    histories: TrainingHistories,
    tuned: bool = True,
) -> Scorer:
    return resolve_name(str(spec.scorer))(network, users, items, histories, tuned)
