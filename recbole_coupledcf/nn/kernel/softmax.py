"""``plain_softmax_loss`` and its gradients in one pass, a few rows at a time, so that the logits stay in the cache."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_coupledcf.nn.kernel.compiling import (
    Doubles,
    Floats,
    Floats2,
    Floats3,
    Ints,
    Longs,
    arrays,
    empty,
    helper,
    kernel,
    zeros,
)
from recbole_coupledcf.nn.kernel.lanes import LANES, add, exp, full, lane_max, lane_sum, larger, load, mul, store, zero
from recbole_coupledcf.nn.kernel.products import add_product, padded
from recbole_coupledcf.nn.kernel.threads import parts_for, share, threaded, total

Array = np.ndarray
_ROWS = 96


@helper
def _to_gradient(logits: Array, own: float, weight: float) -> tuple[float, float]:
    """Turn a row of ``logits`` into their gradient. Returns the row's loss and the gradient of its ``own`` score."""
    tops = full(own)
    for at in range(0, len(logits), LANES):
        tops = larger(load(logits, at), tops)
    top = lane_max(tops)
    sums = zero()
    for at in range(0, len(logits), LANES):
        odds = exp(add(load(logits, at), full(-top)))
        store(logits, at, odds)
        sums = add(sums, odds)
    others = lane_sum(sums)
    whole = others + np.exp(own - top)
    for at in range(0, len(logits), LANES):
        store(logits, at, mul(load(logits, at), full(weight / whole)))
    return weight * (np.log(whole) + top - own), -weight * others / whole


@threaded
def _loss_and_gradients(
    part: int,
    parts: int,
    queries: Floats2,
    own: Floats,
    vectors: Floats2,
    vectors_t: Floats2,
    bias: Floats2,
    column: Longs,
    weights: Floats,
    logit_space: Floats3,
    query_space: Floats3,
    d_queries: Floats2,
    d_own: Floats,
    d_vectors: Floats3,
    losses: Doubles,
) -> None:
    """``query_space`` and ``d_vectors`` must be zero. They and ``vectors`` are as wide as the padded queries."""
    first, last = share(part, parts, len(queries))
    loss = 0.0
    for start in range(first, last, _ROWS):
        count = min(_ROWS, last - start)
        logits = logit_space[part][:count]
        block = query_space[part][:count]
        for row in range(count):
            group = bias[(start + row) // (len(queries) // len(bias))]
            for at in range(0, len(group), LANES):
                store(logits[row], at, load(group, at))
            for at in range(0, block.shape[1], LANES):
                store(d_queries[start + row], at, zero())
            source = queries[start + row]
            target = block[row]
            for at in range(len(source)):
                target[at] = source[at]
        add_product(block, vectors_t, logits)
        for row in range(count):
            if column[start + row]:
                logits[row, column[start + row] - 1] = -np.inf
            own_loss, d_own[start + row] = _to_gradient(logits[row], own[start + row], weights[start + row])
            loss += own_loss
        add_product(logits, vectors, d_queries[start : start + count])
        add_product(logits.T, block, d_vectors[part])
    losses[part] = loss


class SoftmaxLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, own: Tensor, vectors: Tensor, bias: Tensor, column: Tensor, weights: Tensor
    ) -> Tensor:
        count, width = vectors.shape
        more = padded(count) - count
        vectors = F.pad(vectors, (0, padded(width) - width, 0, more))
        bias = F.pad(bias, (0, more), value=-torch.inf)
        parts = parts_for(len(queries) // _ROWS)
        inputs = arrays(queries, own, vectors, vectors.T[:width], bias, column, weights)
        scratch = (empty(parts, _ROWS, len(vectors)), zeros(parts, _ROWS, padded(width)))
        d_queries = empty(len(queries), padded(width))
        d_own = empty(len(queries))
        d_vectors = zeros(parts, *vectors.shape)
        losses = np.empty(parts)
        _loss_and_gradients(parts, *inputs, *scratch, d_queries, d_own, d_vectors, losses)
        grads = (d_queries[:, :width], d_own, total(d_vectors)[:count, :width])
        ctx.save_for_backward(*map(torch.from_numpy, grads))
        return torch.tensor(losses.sum(), dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        scaled = ctx.saved_tensors if grads[0] == 1 else [each * grads[0] for each in ctx.saved_tensors]
        return *scaled, None, None, None


@kernel
def hide_own_items(keys: Longs, starts: Longs, users: Longs, drawn: Longs, columns: Ints, bias: Floats2) -> None:
    """``Timeline.without_own_items`` in place. ``columns`` is scratch space: a zero for each item."""
    for column, item in enumerate(drawn):
        columns[item] = column + 1
    for row, user in enumerate(users):
        for key in keys[starts[user] : starts[user + 1]]:
            column = columns[key - user * len(columns)]
            if column:
                bias[row, column - 1] = -np.inf
