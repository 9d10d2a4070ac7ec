"""Hooks into a model whose code is not ours: to see the last steps of a score, and to swap its history tables."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recbole_coupledcf.data.history import Histories

_MATMULS = (torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__)
_PRODUCTS = (*_MATMULS, torch.nn.functional.linear)

Tables = Callable[[Histories], dict[str, Any]]
"""From a batch of histories to their rows in a model's per-user tables, by the tables' attribute names."""


class _BatchRows:
    """A substitute for a table with a row for each user, which a model indexes with the users of its batch.

    It holds only that batch's rows, and returns them whatever the index.
    """

    def __init__(self, rows: Any) -> None:
        self.rows = rows
        self.shape = rows.shape

    def __getitem__(self, users: Any) -> Any:
        return self.rows


@contextmanager
def swapped_tables(model: Any, tables: dict[str, Any]) -> Iterator[None]:
    """Make the model read one batch's rows, ``tables``, in place of its own tables of the same names."""
    attributes = vars(model)
    originals = {name: attributes[name] for name in tables}
    attributes.update({name: _BatchRows(rows) for name, rows in tables.items()})
    try:
        yield
    finally:
        attributes.update(originals)


class _LastSigmoid(TorchFunctionMode):
    """Remembers the last sigmoid that a model applied."""

    logits: Tensor | None = None
    output: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.sigmoid, Tensor.sigmoid):
            self.logits = args[0]
            self.output = result
        return result


def before_sigmoid(predict: Callable[[Any], Tensor], batch: Any) -> tuple[Tensor, bool]:
    """``predict(batch)``, flat and without its final sigmoid, and whether it had one.

    The sigmoid would round the best scores to a tie at 1.
    """
    with _LastSigmoid() as last:
        scores = predict(batch)
    if last.logits is not None and last.output is not None and _same_elements(scores, last.output):
        return last.logits.reshape(-1), True
    return scores.reshape(-1), False


def _same_elements(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors view the same memory in the same order, whatever their shapes."""
    same_memory = first.data_ptr() == second.data_ptr() and first.numel() == second.numel()
    return same_memory and first.is_contiguous() and second.is_contiguous()


class LastProduct(TorchFunctionMode):
    """Remembers the last matrix product that gave a row for each user and a column for each item."""

    sides: tuple[Tensor, Tensor] | None = None
    """The product's user vectors ``[users, size]`` and item vectors ``[items, size]``."""

    def __init__(self, user_count: int, item_count: int) -> None:
        super().__init__()
        self.user_count = user_count
        self.item_count = item_count

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _PRODUCTS and len(args) > 1 and args[1].dim() == 2:
            user_vectors = args[0]
            item_vectors = args[1].T if func in _MATMULS else args[1]
            covers_users = result.numel() == self.user_count * len(item_vectors)
            covers_items = len(item_vectors) - self.item_count in (0, 1)  # a few models have a last row for a mask
            if covers_users and covers_items:
                self.sides = (user_vectors.reshape(self.user_count, -1), item_vectors[: self.item_count])
        return result
