"""Weighted sums of a table's rows, with gradients. torch's CPU backward pass is slow for rows this short."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_coupledcf.nn.kernel.compiling import Floats2, Longs2, kernel
from recbole_coupledcf.nn.kernel.tables import renumber


@kernel
def _gather(table: Floats2, rows: Longs2, weights: Floats2, out: Floats2) -> None:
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
def _scatter(grad: Floats2, rows: Longs2, weights: Floats2, table_grad: Floats2) -> None:
    for bag in range(len(rows)):
        for position in range(rows.shape[1]):
            row = rows[bag, position]
            weight = weights[bag, position]
            if weight != 0:
                for column in range(grad.shape[1]):
                    table_grad[row, column] += weight * grad[bag, column]


@kernel
def _weight_gradient(grad: Floats2, table: Floats2, rows: Longs2, out: Floats2) -> None:
    for bag in range(len(rows)):
        for position in range(rows.shape[1]):
            row = rows[bag, position]
            total = np.float32(0)
            for column in range(grad.shape[1]):
                total += grad[bag, column] * table[row, column]
            out[bag, position] = total


class SumBags(torch.autograd.Function):
    """``(table[rows] * weights[..., None]).sum(1)``. Row ``padding`` of the table gets no gradient."""

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, rows: Tensor, weights: Tensor | None, padding: int | None, sparse: bool
    ) -> Tensor:
        ctx.table = table.detach().contiguous().numpy()
        ctx.rows = rows.long().contiguous().numpy()
        ctx.weights = np.ones(rows.shape, np.float32) if weights is None else weights.detach().contiguous().numpy()
        ctx.padding = padding
        ctx.sparse = sparse
        if weights is None and rows.shape[1] == 1:
            return table.index_select(0, rows[:, 0])
        out = table.new_zeros(len(rows), table.shape[1])
        _gather(ctx.table, ctx.rows, ctx.weights, out.numpy())
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        grad = grads[0].contiguous().numpy()
        rows = ctx.rows
        shape = ctx.table.shape
        weights = ctx.weights if ctx.padding is None else ctx.weights * (rows != ctx.padding)
        distinct, numbers = renumber(rows, shape[0]) if ctx.sparse else (None, rows)
        table_grad = torch.zeros(shape if distinct is None else (len(distinct), shape[1]))
        _scatter(grad, numbers, weights, table_grad.numpy())
        if distinct is not None:
            table_grad = torch.sparse_coo_tensor(
                torch.from_numpy(distinct)[None], table_grad, shape, check_invariants=False
            )
        weight_grad = None
        if ctx.needs_input_grad[2]:
            weight_grad = torch.empty(rows.shape)
            _weight_gradient(grad, ctx.table, rows, weight_grad.numpy())
        return table_grad, None, weight_grad, None, None
