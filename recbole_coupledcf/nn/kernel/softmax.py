"""``plain_softmax_loss`` and its gradients in one pass, a few rows at a time, so that the logits stay in the cache."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from recbole_coupledcf.nn.kernel.lanes import LANES, add, exp, full, lane_max, lane_sum, larger, load, mul, store, zero
from recbole_coupledcf.nn.kernel.private import cached_njit
from recbole_coupledcf.nn.kernel.products import add_product, arrays, compiled, padded
from recbole_coupledcf.nn.kernel.threads import aligned, share, threaded, zeroed

Array = np.ndarray
_ROWS = 96


@compiled
def _to_gradient(logits: Array, own: float, weight: float) -> tuple[float, float]:
    """Turn a row of ``logits`` into their gradient. Returns the row's loss and the gradient of its ``own`` score."""
    tops = full(own)
    for at in range(0, len(logits), LANES):
        tops = larger(load(logits, at), tops)
    top, sums = lane_max(tops), zero()
    for at in range(0, len(logits), LANES):
        odds = exp(add(load(logits, at), full(-top)))
        store(logits, at, odds)
        sums = add(sums, odds)
    others = lane_sum(sums)
    total = others + np.exp(own - top)
    for at in range(0, len(logits), LANES):
        store(logits, at, mul(load(logits, at), full(weight / total)))
    return weight * (np.log(total) + top - own), -weight * others / total


@compiled
def _block(
    first: int, given: Any, logits: Array, wide: Array, of_queries: Array, of_own: Array, of_vectors: Array
) -> float:
    queries, own, vectors, turned, bias, column, weights = given
    (count, width), loss = (len(logits), queries.shape[1]), 0.0
    for row in range(count):
        group = bias[(first + row) // (len(queries) // len(bias))]
        for at in range(0, len(group), LANES):
            store(logits[row], at, load(group, at))
        for at in range(0, wide.shape[1], LANES):
            store(of_queries[first + row], at, zero())
        source, target = queries[first + row], wide[row]
        for at in range(width):
            target[at] = source[at]
    add_product(wide[:count], turned, logits)
    for row in range(count):
        if column[first + row]:
            logits[row, column[first + row] - 1] = -np.inf
        own_loss, of_own[first + row] = _to_gradient(logits[row], own[first + row], weights[first + row])
        loss += own_loss
    add_product(logits, vectors, of_queries[first : first + count])
    add_product(logits.T, wide[:count], of_vectors[: logits.shape[1]])
    return loss


@threaded
def _loss_and_gradients(
    parts: int, queries: Array, own: Array, vectors: Array, turned: Array, bias: Array, column: Array, weights: Array
) -> Any:
    count, (candidates, width) = len(queries), vectors.shape
    of_queries, of_own = aligned(count * width).reshape(count, width), aligned(count)
    of_vectors, losses = aligned(parts * vectors.size).reshape(parts, candidates, width), np.zeros(parts)
    for part in prange(parts):
        rows, given = share(np.int64(part), parts, count), (queries, own, vectors, turned, bias, column, weights)
        logits, wide = aligned(_ROWS * candidates).reshape(_ROWS, -1), zeroed(_ROWS * width).reshape(_ROWS, -1)
        of_vectors[part].fill(0)
        for first in range(rows.start, rows.stop, _ROWS):
            losses[part] += _block(
                first, given, logits[: rows.stop - first], wide, of_queries, of_own, of_vectors[part]
            )
    return losses, of_queries, of_own, of_vectors


class SoftmaxLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, own: Tensor, vectors: Tensor, bias: Tensor, column: Tensor, weights: Tensor
    ) -> Tensor:
        (count, width), more = vectors.shape, padded(len(vectors)) - len(vectors)
        vectors, bias = F.pad(vectors, (0, padded(width) - width, 0, more)), F.pad(bias, (0, more), value=-torch.inf)
        given = queries, own, vectors, vectors.T[:width], bias, column, weights
        found = _loss_and_gradients(len(queries) // _ROWS, *arrays(*given))
        losses, of_queries, of_own, of_vectors = map(torch.from_numpy, found)
        ctx.save_for_backward(of_queries[:, :width], of_own, of_vectors.sum(0)[:count, :width])
        return losses.sum().float()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        scaled = ctx.saved_tensors if grads[0] == 1 else [each * grads[0] for each in ctx.saved_tensors]
        return *scaled, None, None, None


@cached_njit()
def hide_own_items(keys: Array, starts: Array, users: Array, item_count: int, drawn: Array, bias: Array) -> None:
    """``Timeline.without_own_items`` in place."""
    columns = np.zeros(item_count, np.int32)
    for column, item in enumerate(drawn):
        columns[item] = column + 1
    for row, user in enumerate(users):
        for key in keys[starts[user] : starts[user + 1]]:
            column = columns[key - user * item_count]
            if column:
                bias[row, column - 1] = -np.inf
