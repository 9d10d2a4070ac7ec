"""CoupledCFPlus: how it trains. ``nn/plus.py`` has the network."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from recbole.config import Config
from recbole.data import Interaction
from torch import Tensor

from recbole_coupledcf.adapters.features import TRAINING_ROW
from recbole_coupledcf.models.base import AttributeRecommender
from recbole_coupledcf.nn.plus import PlusNetwork
from recbole_coupledcf.options.networks import PlusOptions


class CoupledCFPlus(AttributeRecommender):
    """Predicts each interaction from those before it, with a sampled softmax.

    Item ids are hidden at random during training, so that attributes alone can stand in for a new item.
    """

    network: PlusNetwork
    options: PlusOptions

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        users, items = (np.asarray(dataset.inter_feat[field]) for field in (self.USER_ID, self.ITEM_ID))
        by_user = users.argsort(kind="stable")  # the training set is in time order wherever history is used
        users, items = users[by_user], items[by_user]
        sizes = np.bincount(users, minlength=len(self.users))
        keys = users * len(self.items) + items
        by_key = keys.argsort(kind="stable")
        # Candidates are drawn by the square root of popularity: often enough for the head, and for the tail.
        counts = np.bincount(items, minlength=len(self.items)) + 1.0
        shares = np.sqrt(counts) * self.tables["item"].warm
        shares /= shares.sum()
        arrays = {
            "keys": keys[by_key], "row_of_key": by_key, "history": items, "first_row": sizes.cumsum() - sizes,
            "share_ends": shares.cumsum(), "log_share": np.log(np.maximum(shares, 1e-30)).astype(np.float32),
        }  # fmt: skip
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)
        self.labeled = getattr(dataset, "labeled", False)
        if not self.labeled:
            self.network.log_popularity[1:] = torch.from_numpy(
                np.log(counts / counts[self.tables["item"].warm].mean())
            )[1:]
        self.network.new_users.fit(dataset.inter_matrix("csr"), self.users, self.items, self.options.new_user_l2)
        self.network.latest.copy_(self._before(torch.arange(len(sizes)), torch.from_numpy(sizes.cumsum())))

    def adjust(self, options: PlusOptions, config: Config, dataset: Any) -> PlusOptions:
        # Where held-out items are drawn at random, a user's latest items say nothing special about them.
        timed = getattr(dataset, "timed", config["eval_args"]["order"] == "TO") and not getattr(
            dataset, "labeled", False
        )
        return options if timed else options.model_copy(update={"history_length": 0})

    def _before(self, users: Tensor, rows: Tensor) -> Tensor:
        """``[n, history_length]``: each user's items before that row in ``history``, newest first, padded with 0."""
        earlier = rows[:, None] - torch.arange(1, self.options.history_length + 1, device=rows.device)
        return self.history.take(earlier.clamp(min=0)) * (earlier >= self.first_row[users, None])

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        if self.labeled:
            return F.binary_cross_entropy_with_logits(self.predict(interaction), interaction[self.LABEL])
        user_ids, item_ids = interaction[self.USER_ID], interaction[self.ITEM_ID]
        if self.LABEL in interaction:  # a loader's own negatives are not needed
            positive = interaction[self.LABEL] > 0
            user_ids, item_ids = user_ids[positive], item_ids[positive]
        count, item_dropout = self.options.softmax_candidates, self.options.item_id_dropout
        users, positives = self.users.take(user_ids), self.items.take(item_ids)
        positives = replace(
            positives, ids=item_ids * (torch.rand(len(item_ids), device=item_ids.device) >= item_dropout)
        )
        if TRAINING_ROW in interaction:  # our training set is grouped by user, like `history`
            rows = interaction[TRAINING_ROW]
        else:
            found = torch.searchsorted(self.keys, user_ids * len(self.items) + item_ids)
            rows = self.row_of_key[found.clamp_(max=len(self.keys) - 1)]
        latest = self._before(user_ids, rows)

        # Evenly spaced points, shuffled: every stretch of the catalogue is drawn from, and few items twice.
        points = torch.randperm(count, device=item_ids.device) + torch.rand(
            count, device=item_ids.device, dtype=torch.float64
        )
        drawn = torch.searchsorted(self.share_ends, points / count * self.share_ends[-1], right=True)
        drawn.clamp_(max=len(self.items) - 1)
        own, shared = self.network.softmax_logits(
            users, latest, positives, self.items.take(drawn), round(count * item_dropout), self.log_share[drawn]
        )
        shared = shared.masked_fill_(item_ids[:, None] == drawn, -torch.inf)
        logits = torch.cat([(own - self.log_share[item_ids])[:, None], shared], 1)
        return F.cross_entropy(logits, torch.zeros_like(item_ids))
