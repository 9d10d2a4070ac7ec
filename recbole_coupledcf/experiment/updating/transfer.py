"""Carrying weights over to the same model built on more users and items."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_coupledcf.adapters.model import BuiltModel

_FEW = 64  # such as a mask, or the vector of a diffusion step
Places = dict[tuple[int, int], np.ndarray]
"""For a dimension's old and new size, where each old entry now stands."""


def _field_groups(module: Any) -> Iterator[dict[str, int]]:
    """The sizes of the token fields that share a table, by their names."""
    for part in module.modules():
        if sizes := getattr(part, "token_field_dims", None):
            names = part.token_field_names
            for own in [(names[side], sizes[side]) for side in sizes] if isinstance(sizes, dict) else [(names, sizes)]:
                yield dict(zip(*own, strict=True))


def _places(module: Any, fields: dict[str, tuple[np.ndarray, int]], name: str, size: int) -> Places:
    """A dimension has an entry for each user, for each item and perhaps a few more, or for the values of fields."""
    (users, user_count), (items, item_count) = fields.values()
    tables = [(np.r_[items, item_count:size], size)] if item_count < size <= item_count + _FEW else []
    for sizes in (*_field_groups(module), {field: count for field, (_, count) in fields.items()}):
        starts = np.cumsum([0, *sizes.values()])
        parts = [fields[field][0] if field in fields else np.arange(size) for field, size in sizes.items()]
        tables.append((np.concatenate([starts[:0], *map(np.add, parts, starts)]), starts[-1]))
    tables += [(users, user_count), (items, item_count)]
    tables += [(users, user_count)] * ("user" in name)  # where the sizes alone cannot tell
    return {(len(rows), int(count)): rows for rows, count in tables}


def carry_over(built: BuiltModel, old: dict[str, Tensor], users: np.ndarray, items: np.ndarray) -> bool:
    """``users`` and ``items`` are the new numbers of the old ones. False, with no change, if a weight has no place.

    What the model computes from its data stays as it is now: frozen weights, buffers that have grown, and whatever
    begins with a name in its ``counted``.
    """
    module = built.module
    dataset = built.dataset
    weights = built.weights()
    fields = {dataset.uid_field: (users, dataset.user_num), dataset.iid_field: (items, dataset.item_num)}
    learns = {name: each.requires_grad for name, each in module.named_parameters(remove_duplicate=False)}
    for name, tensor in weights.items():
        if name.startswith((*getattr(module, "counted", ()), "tensor:", "array:")) or name not in old:
            continue
        if not learns.get(name, old[name].shape == tensor.shape):
            continue
        sizes = list(zip(old[name].shape, tensor.shape, strict=True))
        places = _places(module, fields, name, max((new for was, new in sizes if was != new), default=0))
        if any(size not in places for size in sizes if size[0] != size[1]):
            return False
        cells = np.ix_(*(np.arange(size[0]) if size[0] == size[1] else places[size] for size in sizes))
        tensor[tuple(map(torch.from_numpy, cells))] = old[name]
    built.load_weights({name: tensor for name, tensor in weights.items() if not name.startswith("tensor:")})
    return True
