"""RecBole's SASRec and GRU4Rec, trained on every position of a window in one pass. They predict as RecBole's do."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from recbole.config import Config
from recbole.data import Interaction
from recbole.model.sequential_recommender.gru4rec import GRU4Rec as StockGRU4Rec
from recbole.model.sequential_recommender.sasrec import SASRec as StockSASRec
from torch import Tensor, nn

from recbole_coupledcf.adapters.windows import WINDOW
from recbole_coupledcf.nn.layers import softmax_kernel_fits
from recbole_coupledcf.nn.softmax import CandidateSampler, softmax_loss
from recbole_coupledcf.nn.timeline import Timeline


class _EveryPosition(nn.Module):
    """Subclasses give ``states(items [n, length]) -> [n * length, size]``, each from the items up to its own."""

    item_embedding: nn.Embedding

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        items = dataset.histories.items
        count = dataset.item_num
        self.timeline = Timeline(dataset.histories, count, config["hide_own_items"] and dataset.task_kind.hides_history)
        self.candidates = CandidateSampler(
            np.bincount(items, minlength=count), np.arange(count) > 0, config["softmax_candidates"]
        )

    def states(self, items: Tensor) -> Tensor:
        raise NotImplementedError

    def window_loss(self, window: Tensor) -> Tensor:
        real = window.sign()
        events = self.timeline.items
        states = self.states(events[window - 1] * real)
        targets = events[window.flatten()]
        drawn, log_chances = self.candidates.draw()
        own, shared = self.item_embedding(torch.cat([targets, drawn])).split([len(targets), len(drawn)])
        weights = real.flatten() / real.sum()
        compiled = softmax_kernel_fits(self.item_embedding, len(targets))
        bias = self.timeline.without_own_items(window, drawn, -log_chances, compiled)
        return softmax_loss(states, (states * own).sum(1), targets, weights, drawn, shared, bias, compiled)

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        if WINDOW in interaction:
            return self.window_loss(interaction[WINDOW])
        return super().calculate_loss(interaction)  # type: ignore[misc]


class SASRec(_EveryPosition, StockSASRec):
    def states(self, items: Tensor) -> Tensor:
        """Padding comes last, so a causal mask hides it too."""
        own: Any = self
        x = self.item_embedding(items) + own.position_embedding.weight[: items.shape[1]]
        x = own.dropout(own.LayerNorm(x)).flatten(0, 1)
        future = torch.full((items.shape[1],) * 2, -torch.inf, device=items.device).triu_(1)
        for block in own.trm_encoder.layer:
            attention = block.multi_head_attention
            dense = block.feed_forward
            query, key, value = (
                layer(x).view(*items.shape, own.n_heads, -1).transpose(1, 2).flatten(0, 1)
                for layer in (attention.query, attention.key, attention.value)
            )
            weights = torch.baddbmm(future, query, key.mT, alpha=query.shape[-1] ** -0.5).softmax(-1)
            mixed = (attention.attn_dropout(weights) @ value).unflatten(0, (len(items), -1)).transpose(1, 2)
            x = attention.LayerNorm(attention.out_dropout(attention.dense(mixed.reshape(x.shape))) + x)
            activation = F.gelu if own.hidden_act == "gelu" else dense.intermediate_act_fn
            x = dense.LayerNorm(dense.dropout(dense.dense_2(activation(dense.dense_1(x)))) + x)
        return x


class GRU4Rec(_EveryPosition, StockGRU4Rec):
    def states(self, items: Tensor) -> Tensor:
        own: Any = self
        return own.dense(own.gru_layers(own.emb_dropout(self.item_embedding(items)))[0].flatten(0, 1))
