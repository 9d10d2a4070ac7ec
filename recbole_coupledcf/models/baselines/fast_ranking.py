"""Full ranking for NeuMF, WideDeep and DeepFM with the same logits in less time.

Each begins with a linear layer over the user's and the item's embeddings. That is a user's part plus an item's part,
computed once each. Their other terms are dot products.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_coupledcf.adapters.features import Joiner
from recbole_coupledcf.nn.layers import infer_linear
from recbole_coupledcf.runtime.memory import pairs_per_step

Ranker = Callable[[Tensor], Tensor]
"""From a batch of ``n`` users to their logits ``[n, items]``."""

_BYTES_PER_UNIT = 16  # what a pair is taken to need for each unit of the first layer


def _linear_layers(model: Any) -> list[nn.Linear]:
    return [layer for layer in model.mlp_layers.mlp_layers if isinstance(layer, nn.Linear)]


def _mlp_ranker(item_part: Tensor, layers: list[nn.Linear], output_weight: Tensor) -> Ranker:
    """The MLP's term of the logits, as a function of the users' part of the first layer, ``[n, width]``::

        x = relu(user_part[u] + item_part[i])
        x = relu(W x + b)    for each of the further layers
        mlp(u, i) = output_weight . x

    ``item_part`` is ``[items, width]``.
    """
    item_count, width = item_part.shape

    def rank(user_part: Tensor) -> Tensor:
        scores = user_part.new_empty(len(user_part), item_count)
        pairs = pairs_per_step(scores.device, _BYTES_PER_UNIT * width)
        users_per_step = max(1, pairs // item_count)
        for rows, part in zip(scores.split(users_per_step), user_part.split(users_per_step), strict=True):
            x = (part[:, None] + item_part).relu_().flatten(0, 1)
            for layer in layers:
                x = infer_linear(x, layer.weight, layer.bias, relu=True)
            torch.mv(x, output_weight, out=rows.view(-1))
        return scores

    return rank


def neumf(model: Any, join: Joiner, items: Tensor) -> Ranker | None:
    """NeuMF's ranker, or None unless the model has both its halves and a hidden layer::

        user_part[u] = W_user user_mlp[u]
        item_part[i] = W_item item_mlp[i] + b
        logit(u, i) = (user_mf[u] * w_mf) . item_mf[i] + bias + mlp(u, i)

    The first layer has the weight ``[W_user, W_item]`` and the bias ``b``. The last has ``[w_mf, w_mlp]`` and ``bias``.
    """
    if not (model.mf_train and model.mlp_train and model.mlp_hidden_size):
        return None

    first_layer, *further_layers = _linear_layers(model)
    user_weight, item_weight = first_layer.weight.chunk(2, 1)
    item_part = F.linear(model.item_mlp_embedding.weight, item_weight, first_layer.bias)

    output_layer = model.predict_layer
    mf_weight, mlp_weight = output_layer.weight[0].split([model.mf_embedding_size, model.mlp_hidden_size[-1]])
    mlp = _mlp_ranker(item_part, further_layers, mlp_weight)

    def rank(users: Tensor) -> Tensor:
        user_vectors = model.user_mf_embedding(users) * mf_weight
        scores = user_vectors @ model.item_mf_embedding.weight.T + output_layer.bias
        user_part = F.linear(model.user_mlp_embedding(users), user_weight)
        return scores.add_(mlp(user_part))

    return rank


def deepfm(model: Any, join: Joiner, items: Tensor) -> Ranker:
    """DeepFM's ranker: ``logit = first order + factorization machine + mlp + bias``."""
    return _context_ranker(model, join, items, fm=True)


def widedeep(model: Any, join: Joiner, items: Tensor) -> Ranker:
    """WideDeep's ranker: ``logit = first order + attribute crosses + mlp + bias``."""
    return _context_ranker(model, join, items, crosses=model.crosses)


class _Terms(NamedTuple):
    """What a context-aware model computes from the fields of ``n`` pairs, before its MLP."""

    first_layer: Tensor
    """``[n, width]``, before the ReLU."""
    shallow: Tensor
    """``[n, 1]``: the first-order term, plus the factorization machine's if there is one."""
    field_sum: Tensor
    """``[n, size]``: the sum of the fields' embeddings."""


def _context_ranker(model: Any, join: Joiner, items: Tensor, fm: bool = False, crosses: Any = None) -> Ranker:
    """The ranker of a context-aware model, from the ``_Terms`` of each user alone and of each item alone.

    Any sum over fields obeys ``f(u, i) = f(u, 0) + f(0, i) - f(0, 0)``, with 0 the padding. So::

        user_part[u] = first_layer(u, 0) - first_layer(0, 0)
        item_part[i] = first_layer(0, i)
        logit(u, i) = shallow(u, 0) + shallow(0, i) - shallow(0, 0) + bias + mlp(u, i)

    With ``fm``, the products of a user's field and an item's field are added::

        (field_sum(u, 0) - field_sum(0, 0)) . (field_sum(0, i) - field_sum(0, 0))

    With ``crosses``, ``crosses(u, i)`` is added.
    """
    first_layer, *further_layers = _linear_layers(model)
    output_layer = model.deep_predict_layer

    def terms(users: Tensor, items: Tensor) -> _Terms:
        batch = join(users, items)
        fields = model.concat_embed_input_fields(batch)
        shallow = model.first_order_linear(batch)
        if fm:
            shallow = shallow + model.fm(fields)
        return _Terms(first_layer(fields.flatten(1)), shallow, fields.sum(1))

    item = terms(torch.zeros_like(items), items)
    padding = _Terms(item.first_layer[0], item.shallow[0], item.field_sum[0])
    mlp = _mlp_ranker(item.first_layer, further_layers, output_layer.weight[0])

    def rank(users: Tensor) -> Tensor:
        user = terms(users, torch.zeros_like(users))
        scores = user.shallow + (item.shallow - padding.shallow).T + output_layer.bias
        if fm:
            scores += (user.field_sum - padding.field_sum) @ (item.field_sum - padding.field_sum).T
        if crosses is not None:
            scores += crosses.block(users)
        return scores.add_(mlp(user.first_layer - padding.first_layer))

    return rank
