"""Giving a built-in model layers that compute the same, faster. Parameters and their names stay as they are."""

from functools import partial
from typing import Any

import torch
from recbole.model.abstract_recommender import ContextRecommender
from recbole.model.layers import FLEmbedding, FMEmbedding, FMFirstOrderLinear
from torch import Tensor, nn

from recbole_coupledcf.nn import layers


def use_faster_layers(model: nn.Module, compiled: bool) -> None:
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if (faster := _faster(module)) is not module:
            model.set_submodule(name, faster)
        if isinstance(faster, layers.Embedding):
            faster.compiled = compiled
        if not isinstance(module, ContextRecommender | FMFirstOrderLinear):
            continue
        if getattr(module, "token_seq_field_names", None):
            combine = _summed_fields if isinstance(module, FMFirstOrderLinear) else _mean_fields
            module.embed_token_seq_fields = partial(combine, module)
        if getattr(module, "float_seq_field_names", None):
            module.embed_float_seq_fields = partial(_mean_vectors, module)


def _faster(layer: nn.Module) -> nn.Module:
    """Our form of one of torch's layers, on the very same parameters."""
    faster: nn.Module = layer
    if type(layer) is nn.Dropout:
        faster = layers.Dropout(layer.p, layer.inplace)
    elif type(layer) is nn.Linear:
        faster = layers.Linear(1, 1)
        faster.weight = layer.weight
        faster.bias = layer.bias
        faster.out_features, faster.in_features = layer.weight.shape
    elif type(layer) is nn.Embedding and not hasattr(layer, "bias"):  # GRU4RecCPR gives one a bias
        faster = layers.Embedding.from_pretrained(layer.weight, padding_idx=layer.padding_idx)
        faster.weight = layer.weight
    elif type(layer) in (FMEmbedding, FLEmbedding):
        faster = _FieldEmbedding(layer)
    return faster


class _FieldEmbedding(nn.Module):
    """RecBole's one table for many fields. Its own copies the fields' offsets from the host in every step."""

    offsets: Tensor

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.embedding = stock.embedding
        self.numeric = isinstance(stock, FLEmbedding)
        self.register_buffer("offsets", torch.tensor(stock.offsets).long().to(stock.embedding.weight.device), False)

    def forward(self, cells: Tensor) -> Tensor:
        if self.numeric:  # each value comes with its bucket
            return cells[..., :1] * self.embedding(cells[..., 1].long() + self.offsets)
        return self.embedding(cells + self.offsets)


def _mean_fields(model: Any, fields: list[Tensor]) -> Tensor:
    """RecBole's mean over each multi-valued field, without an embedding for every padded place."""
    means = []
    for table, tokens in zip(model.token_seq_embedding_table, fields, strict=True):
        present = tokens.sign().float()
        means.append(table.sum_bags(tokens, present / present.sum(1, keepdim=True).clamp_(min=1)))
    return torch.stack(means, 1)


def _summed_fields(model: Any, fields: list[Tensor]) -> Tensor:
    pairs = zip(model.token_seq_embedding_table, fields, strict=True)
    return torch.stack([table.sum_bags(tokens, tokens.sign().float()) for table, tokens in pairs], 1).sum(
        1, keepdim=True
    )


def _mean_vectors(model: Any, fields: list[Tensor]) -> Tensor:
    """RecBole's mean over each float_seq, without a constant from the host. Every row has all positions, in order."""
    pairs = zip(model.float_seq_embedding_table, fields, strict=True)
    means = torch.stack([cells[..., 0] @ table(cells[0, :, 1].long()) / cells.shape[1] for table, cells in pairs], 1)
    return means.sum(1, keepdim=True) if isinstance(model, FMFirstOrderLinear) else means
