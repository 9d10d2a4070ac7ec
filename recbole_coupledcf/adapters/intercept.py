"""Watching and steering a model whose code is not ours: the last steps of a score, and its tables of histories."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recbole_coupledcf.data.history import Histories

_PRODUCTS = (torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__)

Tables = Callable[[Histories], dict[str, Any]]


class _BatchRows:
    """Stands in for a table with a row for each user, which a model indexes with the users of its batch."""

    def __init__(self, rows: Any) -> None:
        self.rows = rows
        self.shape = rows.shape

    def __getitem__(self, users: Any) -> Any:
        return self.rows


@contextmanager
def swapped(model: Any, tables: dict[str, Any]) -> Iterator[None]:
    kept = {name: vars(model)[name] for name in tables}
    vars(model).update({name: _BatchRows(rows) for name, rows in tables.items()})
    try:
        yield
    finally:
        vars(model).update(kept)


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
    """``predict(batch)``, flat, without its final sigmoid, which would round the best scores to a tie at 1.

    Also whether it had one.
    """
    with _LastSigmoid() as last:
        scores = predict(batch)
    if last.logits is not None and last.output is not None:
        same = scores.data_ptr() == last.output.data_ptr() and scores.numel() == last.output.numel()
        if same and scores.is_contiguous() and last.output.is_contiguous():
            return last.logits.reshape(-1), True
    return scores.reshape(-1), False


class LastProduct(TorchFunctionMode):
    """Remembers the last matrix product that gave a row for each user and a column for each item."""

    sides: tuple[Tensor, Tensor] | None = None

    def __init__(self, users: int, items: int) -> None:
        super().__init__()
        self.users = users
        self.items = items

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (*_PRODUCTS, torch.nn.functional.linear) and len(args) > 1 and args[1].dim() == 2:
            users = args[0]
            items = args[1].T if func in _PRODUCTS else args[1]
            # A few models have a last row for a mask.
            if result.numel() == self.users * len(items) and len(items) - self.items in (0, 1):
                self.sides = users.reshape(self.users, -1), items[: self.items]
        return result
