"""What our five models share."""

from collections.abc import Callable
from typing import Any

import torch
from recbole.config import Config
from recbole.data import Interaction
from recbole.model.abstract_recommender import AbstractRecommender, ContextRecommender
from torch import Tensor

from recbole_coupledcf.model.fields import read_side
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.networks import Network, build_network
from recbole_coupledcf.options.catalogue import OUR_MODELS, general_defaults, model_defaults
from recbole_coupledcf.options.checks import check_network


class AttributeRecommender(ContextRecommender):
    """A network over ids and attributes. Batches need only the ids: the model holds everyone's attributes.

    Scores are logits, because a sigmoid would round the best ones to a tie.
    """

    def __init__(self, config: Config, dataset: Any) -> None:
        # ContextRecommender's own constructor builds embedding tables and a linear term that would go unused.
        AbstractRecommender.__init__(self)
        self.USER_ID, self.ITEM_ID, self.LABEL = config["USER_ID_FIELD"], config["ITEM_ID_FIELD"], config["LABEL_FIELD"]
        self.device = config["device"]
        self.name = next(kind.__name__ for kind in type(self).__mro__ if kind.__name__ in OUR_MODELS)
        # A stock Config knows nothing of our YAML.
        defaults = {key: general_defaults()[-1][key] for key in ("tuned", "compiled_kernel")} | model_defaults(
            self.name
        )
        self.options = {key: default if config[key] is None else config[key] for key, default in defaults.items()}
        check_network(self.options | {"train_batch_size": config["train_batch_size"]})
        self.sides = {side: read_side(dataset, side) for side in ("user", "item")}
        self.prepare(config, dataset)
        self.users, self.items = (Entities.of(side.trained_ids, side.matrix) for side in self.sides.values())
        self.network: Network = build_network(self.name, self.options, self.users, self.items)
        self._kept_ranker: Callable[[Tensor], Tensor] | None = None
        self._kept_versions: list[int] = []

    def prepare(self, config: Config, dataset: Any) -> None:
        """Check the data, and adjust ``options`` to it, before the network is built."""

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """Let ``to(device)`` move the attributes along with the weights."""
        super()._apply(fn, recurse)
        self.device = next(self.parameters()).device
        self.users, self.items, self._kept_ranker = self.users.to(self.device), self.items.to(self.device), None
        return self

    def train(self, mode: bool = True) -> Any:
        self._kept_ranker = None
        return super().train(mode)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        return self.network(self.users.take(users), self.items.take(items))

    def predict(self, interaction: Interaction) -> Tensor:
        return self(interaction[self.USER_ID], interaction[self.ITEM_ID])

    def ranker(self) -> Callable[[Tensor], Tensor]:
        """A function ``user ids [n] -> scores [n, items]``, valid until the weights change."""
        rank = self.network.ranker(self.items)
        return lambda users: rank(self.users.take(users))

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        users = interaction[self.USER_ID]
        if not self.options["tuned"] or self.training:
            items = torch.arange(len(self.items), device=users.device)
            return self(users.repeat_interleave(len(items)), items.repeat(len(users)))
        # RecBole's trainer asks for a user or two at a time, so keep what all users share while the weights stand.
        versions = [tensor._version for tensor in (*self.parameters(), *self.buffers())]
        if self._kept_ranker is None or versions != self._kept_versions:
            self._kept_ranker, self._kept_versions = self.ranker(), versions
        return self._kept_ranker(users).view(-1)
