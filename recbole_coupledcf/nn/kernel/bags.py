"""Weighted sums of a table's rows, with gradients. torch's CPU backward pass is slow for rows this short."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_coupledcf.nn.kernel.private import cached_njit

Array = np.ndarray
compiled = cached_njit(fastmath={"reassoc", "contract"})


@compiled
def _gather(table: Array, rows: Array, weights: Array) -> Array:
    out = np.zeros((len(rows), table.shape[1]), np.float32)
    for bag in range(len(rows)):
        for position in range(rows.shape[1]):
            row, weight = rows[bag, position], weights[bag, position]
            if not 0 <= row < len(table):
                raise IndexError("index out of range in a table of embeddings")
            if weight != 0:
                for column in range(table.shape[1]):
                    out[bag, column] += weight * table[row, column]
    return out


@compiled
def _scatter(grad: Array, rows: Array, weights: Array, table_grad: Array) -> None:
    for bag in range(len(rows)):
        for position in range(rows.shape[1]):
            row, weight = rows[bag, position], weights[bag, position]
            if weight != 0:
                for column in range(grad.shape[1]):
                    table_grad[row, column] += weight * grad[bag, column]


@compiled
def _weight_gradient(grad: Array, table: Array, rows: Array) -> Array:
    out = np.empty(rows.shape, np.float32)
    for bag in range(len(rows)):
        for position in range(rows.shape[1]):
            row, total = rows[bag, position], np.float32(0)
            for column in range(grad.shape[1]):
                total += grad[bag, column] * table[row, column]
            out[bag, position] = total
    return out


@compiled
def _renumber(rows: Array, size: int) -> tuple[Array, Array]:
    """The distinct rows, and each entry's position among them, without sorting."""
    numbers = np.zeros(size, np.int32)
    distinct, renumbered, count = np.empty(rows.size, np.int64), np.empty_like(rows), 0
    for bag in range(len(rows)):
        for position in range(rows.shape[1]):
            row = rows[bag, position]
            if not numbers[row]:
                distinct[count] = row
                count += 1
                numbers[row] = count
            renumbered[bag, position] = numbers[row] - 1
    return distinct[:count], renumbered


class SumBags(torch.autograd.Function):
    """``(table[rows] * weights[..., None]).sum(1)``. Row ``padding`` of the table gets no gradient."""

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, rows: Tensor, weights: Tensor | None, padding: int | None, sparse: bool
    ) -> Tensor:
        ctx.table, ctx.rows = table.detach().contiguous().numpy(), rows.contiguous().numpy()
        ctx.weights = np.ones(rows.shape, np.float32) if weights is None else weights.detach().contiguous().numpy()
        ctx.padding, ctx.sparse = padding, sparse
        if weights is None and rows.shape[1] == 1:
            return table.index_select(0, rows[:, 0])
        return torch.from_numpy(_gather(ctx.table, ctx.rows, ctx.weights))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        grad, rows, shape = grads[0].contiguous().numpy(), ctx.rows, ctx.table.shape
        weights = ctx.weights if ctx.padding is None else ctx.weights * (rows != ctx.padding)
        distinct, numbers = _renumber(rows, shape[0]) if ctx.sparse else (None, rows)
        table_grad = torch.zeros(shape if distinct is None else (len(distinct), shape[1]))
        _scatter(grad, numbers, weights, table_grad.numpy())
        if distinct is not None:
            table_grad = torch.sparse_coo_tensor(
                torch.from_numpy(distinct)[None], table_grad, shape, check_invariants=False
            )
        weight_grad = torch.from_numpy(_weight_gradient(grad, ctx.table, rows)) if ctx.needs_input_grad[2] else None
        return table_grad, None, weight_grad, None, None
