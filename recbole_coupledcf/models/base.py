"""What our five models share."""

from typing import Any

import torch
from recbole.config import Config
from recbole.data import Interaction
from recbole.model.abstract_recommender import AbstractRecommender, ContextRecommender
from torch import Tensor

from recbole_coupledcf.adapters.attributes import attribute_tables
from recbole_coupledcf.adapters.features import true_ids
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.network import build_network
from recbole_coupledcf.options.declarations import our_defaults
from recbole_coupledcf.options.registry import entry_of
from recbole_coupledcf.runtime.torch_private import version
from recbole_coupledcf.scoring.contract import Queries, Scorer
from recbole_coupledcf.scoring.network import network_scorer


class AttributeRecommender(ContextRecommender):
    """A network over ids and attributes. Batches need only the ids: the model holds everyone's attributes.

    Scores are logits, because a sigmoid would round the best ones to a tie.
    """

    histories: Histories
    """Those in training. Only a model whose network reads histories has them."""

    def __init__(self, config: Config, dataset: Any) -> None:
        # ContextRecommender's own constructor builds embedding tables and a linear term that would go unused.
        AbstractRecommender.__init__(self)
        self.USER_ID = config["USER_ID_FIELD"]
        self.ITEM_ID = config["ITEM_ID_FIELD"]
        self.LABEL = config["LABEL_FIELD"]
        self.device = config["device"]
        self.spec = entry_of(self)
        defaults = our_defaults() | self.spec.default_options()  # a stock Config knows nothing of our YAML
        options = self.spec.typed_network_options(
            {key: default if config[key] is None else config[key] for key, default in defaults.items()}
        )
        options.check_batch(config["train_batch_size"])
        self.options = self.adjust(options, config, dataset)
        self.tables = attribute_tables(dataset, self.spec)
        self._entities = [Entities.of(table.trained_ids, table.matrix) for table in self.tables.values()]
        self.network = build_network(self.spec, self.options, *self._entities)
        self._kept_scorer: tuple[list[object], Scorer] | None = None

    def adjust(self, options: Any, config: Config, dataset: Any) -> Any:
        """The options that the network is built with, on this data."""
        return options

    def _on(self, side: int, device: torch.device) -> Entities:
        if self._entities[side].ids.device != device:
            self._entities[side] = self._entities[side].to(device)
        return self._entities[side]

    @property
    def users(self) -> Entities:
        return self._on(0, next(self.parameters()).device)

    @property
    def items(self) -> Entities:
        return self._on(1, next(self.parameters()).device)

    def train(self, mode: bool = True) -> Any:
        self._kept_scorer = None
        return super().train(mode)

    def make_scorer(self) -> Scorer:
        return network_scorer(
            self.spec, self.network, self.users, self.items, lambda: self.histories, self.options.tuned
        )

    def _scorer(self) -> Scorer:
        """RecBole's trainer asks for a user or two at a time, so keep what all users share while the weights stand."""
        versions = [next(self.parameters()).device, *map(version, (*self.parameters(), *self.buffers()))]
        if self._kept_scorer is None or self._kept_scorer[0] != versions:
            self._kept_scorer = versions, self.make_scorer()
        return self._kept_scorer[1]

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        return self._pair_scores(users, items)

    def _pair_scores(self, users: Tensor, items: Tensor) -> Tensor:
        return self.network(self._on(0, users.device).take(users), self._on(1, items.device).take(items))

    def predict(self, interaction: Interaction) -> Tensor:
        return self(true_ids(interaction, self.USER_ID), true_ids(interaction, self.ITEM_ID))

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        users = true_ids(interaction, self.USER_ID)
        if self.training or type(self).forward is not AttributeRecommender.forward:
            items = torch.arange(len(self.items), device=users.device)
            return self(users.repeat_interleave(len(items)), items.repeat(len(users)))
        return self._scorer().scores(Queries(users)).view(-1)
