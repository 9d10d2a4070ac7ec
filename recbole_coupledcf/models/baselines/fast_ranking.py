"""Full ranking for NeuMF, WideDeep and DeepFM with the same logits in less time.

Each begins with a linear layer over the user's and the item's embeddings. That is a user's part plus an item's part,
computed once each. Their other terms are dot products.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_coupledcf.adapters.features import Joiner
from recbole_coupledcf.nn.layers import infer_linear
from recbole_coupledcf.runtime.memory import pairs_per_step

Ranker = Callable[[Tensor], Tensor]


def _linears(model: Any) -> list[nn.Linear]:
    return [layer for layer in model.mlp_layers.mlp_layers if isinstance(layer, nn.Linear)]


def _mlp(item_part: Tensor, layers: list[nn.Linear], output: Tensor) -> Ranker:
    """From the users' part of the first layer to ``[users, items]``."""

    def rank(user_part: Tensor) -> Tensor:
        scores = user_part.new_empty(len(user_part), len(item_part))
        step = max(1, pairs_per_step(scores.device, 16 * item_part.shape[1]) // len(item_part))
        for rows, part in zip(scores.split(step), user_part.split(step), strict=True):
            x = (part[:, None] + item_part).relu_().flatten(0, 1)
            for layer in layers:
                x = infer_linear(x, layer.weight, layer.bias, relu=True)
            torch.mv(x, output, out=rows.view(-1))
        return scores

    return rank


def neumf(model: Any, join: Joiner, items: Tensor) -> Ranker | None:
    if not (model.mf_train and model.mlp_train and model.mlp_hidden_size):
        return None
    first, *rest = _linears(model)
    user_weight, item_weight = first.weight.chunk(2, 1)
    item_part = F.linear(model.item_mlp_embedding.weight, item_weight, first.bias)
    product, output = model.predict_layer.weight[0].split([model.mf_embedding_size, model.mlp_hidden_size[-1]])
    mlp = _mlp(item_part, rest, output)

    def rank(users: Tensor) -> Tensor:
        scores = (
            model.user_mf_embedding(users) * product
        ) @ model.item_mf_embedding.weight.T + model.predict_layer.bias
        return scores.add_(mlp(F.linear(model.user_mlp_embedding(users), user_weight)))

    return rank


def deepfm(model: Any, join: Joiner, items: Tensor) -> Ranker:
    return _context(model, join, items, fm=True)


def widedeep(model: Any, join: Joiner, items: Tensor) -> Ranker:
    return _context(model, join, items, crosses=model.crosses)


def _context(model: Any, join: Joiner, items: Tensor, fm: bool = False, crosses: Any = None) -> Ranker:
    """Any sum over fields obeys ``f(user, item) = f(user, 0) + f(0, item) - f(0, 0)``, with 0 the padding."""
    first, *rest = _linears(model)

    def parts(users: Tensor, items: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        batch = join(users, items)
        fields = model.concat_embed_input_fields(batch)
        direct = model.first_order_linear(batch) + (model.fm(fields) if fm else 0)
        return first(fields.flatten(1)), direct, fields.sum(1)

    item_part, item_direct, item_sum = parts(torch.zeros_like(items), items)
    mlp = _mlp(item_part, rest, model.deep_predict_layer.weight[0])

    def rank(users: Tensor) -> Tensor:
        own = parts(users, torch.zeros_like(users))
        scores = own[1] + (item_direct - item_direct[0]).T + model.deep_predict_layer.bias
        if fm:  # the products of a user's field and an item's field
            scores += (own[2] - item_sum[0]) @ (item_sum - item_sum[0]).T
        if crosses:
            scores += crosses.block(users)
        return scores.add_(mlp(own[0] - item_part[0]))

    return rank
