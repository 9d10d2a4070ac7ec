"""Swapping a model's layers for ones that compute the same, faster. Parameters and their names stay as they are."""

from functools import partial
from typing import Any

import torch
from recbole.model.abstract_recommender import ContextRecommender
from recbole.model.layers import FMFirstOrderLinear
from torch import Tensor, nn

from recbole_coupledcf.nn import layers

_FASTER: dict[type, type] = {nn.Dropout: layers.Dropout, nn.Linear: layers.Linear, nn.Embedding: layers.Embedding}


def use_faster_layers(model: nn.Module, compiled: bool) -> None:
    for module in model.modules():
        module.__class__ = _FASTER.get(type(module), type(module))
        if isinstance(module, layers.Embedding):
            module.compiled = compiled
        if getattr(module, "token_seq_field_names", None):
            if isinstance(module, FMFirstOrderLinear):
                module.embed_token_seq_fields = partial(_summed_fields, module)
            elif isinstance(module, ContextRecommender):
                module.embed_token_seq_fields = partial(_mean_fields, module)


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
