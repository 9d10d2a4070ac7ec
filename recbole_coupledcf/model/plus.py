"""CoupledCFPlus: how it trains. ``nn/plus.py`` has the network."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from recbole.config import Config
from recbole.data import Interaction
from torch import Tensor

from ..nn.entities import Entities
from ..nn.plus import PlusNetwork
from .base import AttributeRecommender


class CoupledCFPlus(AttributeRecommender):
    """Predicts each interaction from those before it, with a sampled softmax.

    Ids are hidden at random during training, so that attributes alone can stand in for a new user or item.
    """

    network: PlusNetwork

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        users, items = (np.asarray(dataset.inter_feat[field]) for field in (self.USER_ID, self.ITEM_ID))
        by_user = users.argsort(kind="stable")  # the training set is in time order wherever history is used
        users, items = users[by_user], items[by_user]
        sizes = np.bincount(users, minlength=len(self.users))
        keys = users * len(self.items) + items
        by_key = keys.argsort(kind="stable")
        weights = np.maximum(sizes, 1.0) ** -self.options["activity_exponent"]
        # Candidates are drawn by the square root of popularity: often enough for the head, and for the tail.
        counts = np.bincount(items, minlength=len(self.items)) + 1.0
        shares = np.sqrt(counts) * self.sides["item"].warm
        shares /= shares.sum()
        arrays = {
            "keys": keys[by_key], "place_of_key": by_key, "history": items, "first_place": sizes.cumsum() - sizes,
            "user_weight": (weights / weights[users].mean()).astype(np.float32),
            "share_ends": shares.cumsum(), "log_share": np.log(np.maximum(shares, 1e-30)).astype(np.float32),
        }  # fmt: skip
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)
        self.network.log_popularity[1:] = torch.from_numpy(np.log(counts / counts[self.sides["item"].warm].mean()))[1:]
        self.network.latest.copy_(self._before(torch.arange(len(sizes)), torch.from_numpy(sizes.cumsum())))

    def prepare(self, config: Config, dataset: Any) -> None:
        # Where held-out items are drawn at random, a user's latest items say nothing special about them.
        if not (dataset.split.timed if hasattr(dataset, "split") else config["eval_args"]["order"] == "TO"):
            self.options["history_length"] = 0

    def _before(self, users: Tensor, places: Tensor) -> Tensor:
        """``[n, history_length]``: each user's items before that place in ``history``, newest first, padded with 0."""
        earlier = places[:, None] - torch.arange(1, self.options["history_length"] + 1, device=places.device)
        return self.history[earlier.clamp(min=0)] * (earlier >= self.first_place[users, None])

    def _hide_ids(self, entities: Entities, rate: float) -> Entities:
        return replace(entities, ids=entities.ids * (torch.rand(len(entities), device=self.device) >= rate))

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        user_ids, item_ids = interaction[self.USER_ID], interaction[self.ITEM_ID]
        if self.LABEL in interaction:  # a loader's own negatives are not needed
            positive = interaction[self.LABEL] > 0
            user_ids, item_ids = user_ids[positive], item_ids[positive]
        count, item_dropout = self.options["softmax_candidates"], self.options["item_id_dropout"]
        users = self._hide_ids(self.users.take(user_ids), self.options["user_id_dropout"])
        positives = self._hide_ids(self.items.take(item_ids), item_dropout)
        found = torch.searchsorted(self.keys, user_ids * len(self.items) + item_ids).clamp_(max=len(self.keys) - 1)
        latest = self._before(user_ids, self.place_of_key[found]) * (users.ids[:, None] > 0)

        # Evenly spaced points, shuffled: every stretch of the catalogue is drawn from, and few items twice.
        points = torch.randperm(count, device=self.device) + torch.rand(count, device=self.device, dtype=torch.float64)
        drawn = torch.searchsorted(self.share_ends, points / count * self.share_ends[-1], right=True)
        drawn.clamp_(max=len(self.items) - 1)
        own, shared = self.network.softmax_logits(
            users, latest, positives, self.items.take(drawn), round(count * item_dropout), self.log_share[drawn]
        )
        shared = shared.masked_fill_(item_ids[:, None] == drawn, -torch.inf)
        logits = torch.cat([(own - self.log_share[item_ids])[:, None], shared], 1)
        losses = F.cross_entropy(logits, torch.zeros_like(item_ids), reduction="none")
        # Few users share an attribute value, so its weights would memorise them. The prior fades as data grows.
        penalty = sum(weight.square().sum() for weight in self.network.user_attribute_weights())
        return (losses * self.user_weight[user_ids]).mean() + penalty * self.options["user_attribute_l2"] / len(
            self.keys
        )
