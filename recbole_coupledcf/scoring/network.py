"""The base class of our networks' scorers, and building the one that a model names."""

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
from recbole_coupledcf.scoring.contract import Items, Queries, Scorer, refuse_inputs

TrainingHistories = Callable[[], Histories]
_BYTES_PER_UNIT = 32  # allowed for each unit of the network's widest layer, for each pair


class NetworkScorer(Scorer):
    """The scorer of one of our networks.

    ``users`` and ``items`` are all that the model knows, and ``histories`` gives the training histories, if asked.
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
        self._all_items = Items(items.ids)
        self._prepared_items = WeakKeyDictionary[Items, Any]()

    def _entities(self, known: Entities, rows: Tensor, attributes: csr_matrix | None) -> Entities:
        """Some ``rows`` of the ``known`` users or items, with any ``attributes`` in place of their own."""
        if attributes is None:
            return known.take(rows)
        return Entities.of(known.ids[rows].cpu().numpy(), attributes).to(self.device)

    def _users(self, queries: Queries) -> Entities:
        """The users of the ``queries``, as the network takes them."""
        if not self.reads_history:
            refuse_inputs(history=queries.history)
        return self._entities(self.users, queries.users, queries.attributes)

    def _items(self, items: Items | None) -> Entities:
        """The ``items`` as the network takes them, by default all."""
        if items is None:
            return self.items
        return self._entities(self.items, items.rows, items.attributes)

    def _prepared(self, items: Items | None, prepare: Callable[[Entities], Any]) -> Any:
        """The result of ``prepare`` for those ``items``: what all users share when they rank them.

        It is kept for as long as the caller keeps the ``items``.
        """
        key = self._all_items if items is None else items
        if key not in self._prepared_items:
            self._prepared_items[key] = prepare(self._items(items))
        return self._prepared_items[key]

    def _in_steps(self, score: Callable[[slice], Tensor], pairs: Tensor) -> Tensor:
        """The scores ``[pairs]``, from calling ``score`` on slices of the ``pairs`` that fit the memory."""
        step = 2 * pairs_per_step(self.device, _BYTES_PER_UNIT * self.network.widest)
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
    """A scorer of the class that ``spec`` names. ``NetworkScorer`` describes the arguments."""
    scorer_class = resolve_name(str(spec.scorer))
    return scorer_class(network, users, items, histories, tuned)
