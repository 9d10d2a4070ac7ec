"""The base class of our five models: CoupledCF, its three ablations and CoupledCFPlus."""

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

_USERS = 0
_ITEMS = 1


class AttributeRecommender(ContextRecommender):
    """A RecBole model around a network over ids and attributes.

    Batches need only the ids: the model holds everyone's attributes. Scores are logits, because a sigmoid would round
    the best ones to a tie.
    """

    histories: Histories
    """The users' histories in training. Only a model whose network reads histories has them."""

    def __init__(self, config: Config, dataset: Any) -> None:
        # ContextRecommender's own constructor builds embedding tables and a linear term that would go unused.
        AbstractRecommender.__init__(self)
        self.USER_ID = config["USER_ID_FIELD"]
        self.ITEM_ID = config["ITEM_ID_FIELD"]
        self.LABEL = config["LABEL_FIELD"]
        self.device = config["device"]
        self.spec = entry_of(self)

        options = self._network_options(config)
        options.check_batch(config["train_batch_size"])
        self.options = self.adjust(options, config, dataset)

        self.tables = attribute_tables(dataset, self.spec)
        self._entities = [Entities.of(table.trained_ids, table.matrix) for table in self.tables.values()]
        self.network = build_network(self.spec, self.options, *self._entities)
        self._cached_scorer: tuple[list[object], Scorer] | None = None

    def _network_options(self, config: Config) -> Any:
        """The typed options from the ``config``, with our default for each that it lacks."""
        defaults = our_defaults() | self.spec.default_options()  # a stock Config knows nothing of our YAML
        values = {key: default if config[key] is None else config[key] for key, default in defaults.items()}
        return self.spec.typed_network_options(values)

    def adjust(self, options: Any, config: Config, dataset: Any) -> Any:
        """The options that the network is built with. A subclass may adjust them to the data."""
        return options

    def _network_device(self) -> torch.device:
        return next(self.parameters()).device

    def _entities_on(self, side: int, device: torch.device) -> Entities:
        """The users or the items, moved to the ``device``. They are no buffers, so ``to`` does not move them."""
        if self._entities[side].ids.device != device:
            self._entities[side] = self._entities[side].to(device)
        return self._entities[side]

    @property
    def users(self) -> Entities:
        """All the users, on the network's device."""
        return self._entities_on(_USERS, self._network_device())

    @property
    def items(self) -> Entities:
        """All the items, on the network's device."""
        return self._entities_on(_ITEMS, self._network_device())

    def train(self, mode: bool = True) -> Any:
        self._cached_scorer = None
        return super().train(mode)

    def make_scorer(self) -> Scorer:
        """A new scorer for the current weights."""
        return network_scorer(
            self.spec, self.network, self.users, self.items, lambda: self.histories, self.options.tuned
        )

    def _scorer(self) -> Scorer:
        """A scorer that is kept until the weights change or move.

        RecBole's trainer asks for a user or two at a time, and the scorer holds what all users share.
        """
        tensors = [*self.parameters(), *self.buffers()]
        state = [self._network_device(), *map(version, tensors)]
        if self._cached_scorer is not None:
            cached_state, scorer = self._cached_scorer
            if cached_state == state:
                return scorer
        scorer = self.make_scorer()
        self._cached_scorer = (state, scorer)
        return scorer

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """The logits ``[n]`` of the pairs of ids ``users`` and ``items [n]``."""
        return self._pair_scores(users, items)

    def _pair_scores(self, users: Tensor, items: Tensor) -> Tensor:
        """The body of ``forward``. Our own subclasses override this, which keeps ``full_sort_predict`` fast."""
        user_entities = self._entities_on(_USERS, users.device).take(users)
        item_entities = self._entities_on(_ITEMS, items.device).take(items)
        return self.network(user_entities, item_entities)

    def predict(self, interaction: Interaction) -> Tensor:
        users = true_ids(interaction, self.USER_ID)
        items = true_ids(interaction, self.ITEM_ID)
        return self(users, items)

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        """Each user's scores for all items, flattened to ``[users * items]`` as RecBole expects."""
        users = true_ids(interaction, self.USER_ID)
        overrides_forward = type(self).forward is not AttributeRecommender.forward
        if self.training or overrides_forward:  # the scorer would give other scores than ``forward``
            items = torch.arange(len(self.items), device=users.device)
            return self(users.repeat_interleave(len(items)), items.repeat(len(users)))
        return self._scorer().scores(Queries(users)).view(-1)
