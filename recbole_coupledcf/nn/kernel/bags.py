"""Weighted sums of a table's rows, with gradients. torch's CPU backward pass is slow for rows this short."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_coupledcf.nn.kernel.compiling import Floats2, Longs2, kernel
from recbole_coupledcf.nn.kernel.tables import renumber


@kernel
def _gather(table: Floats2, rows: Longs2, weights: Floats2, out: Floats2) -> None:
    """Add ``weights[bag, k] * table[rows[bag, k]]`` to ``out[bag]``, for every ``k``."""
    for bag in range(len(rows)):
        for position in range(rows.shape[1]):
            row = rows[bag, position]
            weight = weights[bag, position]
            if not 0 <= row < len(table):
                raise IndexError("index out of range in a table of embeddings")
            if weight != 0:
                for column in range(table.shape[1]):
                    out[bag, column] += weight * table[row, column]


@kernel
def _scatter(grad_out: Floats2, rows: Longs2, weights: Floats2, grad_table: Floats2) -> None:
    """Add ``weights[bag, k] * grad_out[bag]`` to ``grad_table[rows[bag, k]]``, for every ``k``."""
    for bag in range(len(rows)):
        for position in range(rows.shape[1]):
            row = rows[bag, position]
            weight = weights[bag, position]
            if weight != 0:
                for column in range(grad_out.shape[1]):
                    grad_table[row, column] += weight * grad_out[bag, column]


@kernel
def _weights_backward(grad_out: Floats2, table: Floats2, rows: Longs2, grad_weights: Floats2) -> None:
    """Set ``grad_weights[bag, k] = grad_out[bag] . table[rows[bag, k]]``."""
    for bag in range(len(rows)):
        for position in range(rows.shape[1]):
            row = rows[bag, position]
            total = np.float32(0)
            for column in range(grad_out.shape[1]):
                total += grad_out[bag, column] * table[row, column]
            grad_weights[bag, position] = total


class SumBags(torch.autograd.Function):
    """The weighted sum of each bag of a table's rows, and its gradients.

    With ``table [count, size]``, and ``rows`` and ``weights [n, length]``::

        out[bag] = sum over k of weights[bag, k] * table[rows[bag, k]]             [n, size]

        grad_table[row] = sum of weights[bag, k] * grad_out[bag] wherever rows[bag, k] == row
        grad_weights[bag, k] = grad_out[bag] . table[rows[bag, k]]

    Without ``weights``, each is 1. Row ``padding`` of the table gets no gradient. If ``sparse``, ``grad_table`` is a
    sparse tensor of the rows in use. It is tested against ``(nn.Embedding(rows) * weights[..., None]).sum(1)``.
    """

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, rows: Tensor, weights: Tensor | None, padding: int | None, sparse: bool
    ) -> Tensor:
        ctx.table = table.detach().contiguous().numpy()
        ctx.rows = rows.long().contiguous().numpy()
        if weights is None:
            ctx.weights = np.ones(rows.shape, np.float32)
        else:
            ctx.weights = weights.detach().contiguous().numpy()
        ctx.padding = padding
        ctx.sparse = sparse

        if weights is None and rows.shape[1] == 1:
            return table.index_select(0, rows[:, 0])
        out = table.new_zeros(len(rows), table.shape[1])
        _gather(ctx.table, ctx.rows, ctx.weights, out.numpy())
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        grad_out = grads[0].contiguous().numpy()
        weights = ctx.weights
        if ctx.padding is not None:
            weights = weights * (ctx.rows != ctx.padding)

        if ctx.sparse:
            grad_table = _sparse_grad_table(grad_out, ctx.rows, weights, ctx.table.shape)
        else:
            grad_table = torch.zeros(ctx.table.shape)
            _scatter(grad_out, ctx.rows, weights, grad_table.numpy())

        grad_weights = None
        if ctx.needs_input_grad[2]:
            grad_weights = torch.empty(ctx.rows.shape)
            _weights_backward(grad_out, ctx.table, ctx.rows, grad_weights.numpy())
        return grad_table, None, grad_weights, None, None


def _sparse_grad_table(grad_out: np.ndarray, rows: np.ndarray, weights: np.ndarray, shape: tuple[int, int]) -> Tensor:
    """The gradient of a table of that ``shape``, as a sparse tensor that has each of the ``rows`` once."""
    count, size = shape
    distinct, inverse = renumber(rows, count)
    grad_distinct = torch.zeros(len(distinct), size)
    _scatter(grad_out, inverse, weights, grad_distinct.numpy())
    indices = torch.from_numpy(distinct)[None]
    return torch.sparse_coo_tensor(indices, grad_distinct, shape, check_invariants=False)
