"""The sampled softmax loss and its gradients in one pass, a few rows at a time, so that the logits stay in the cache.

``SoftmaxLoss`` has the equations.
"""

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
from recbole_coupledcf.nn.kernel.lanes import LANES, add, exp, full, lane_max, lane_sum, load, maximum, mul, store, zero
from recbole_coupledcf.nn.kernel.products import add_product, padded
from recbole_coupledcf.nn.kernel.threads import part_bounds, parts_for, sum_parts, threaded

Array = np.ndarray
_BLOCK_ROWS = 96


@helper
def _row_loss(logits: Array, target_score: float, weight: float) -> tuple[float, float]:
    """One query's loss and the gradient of its ``target_score``. Its ``logits`` are overwritten with their gradient."""
    # Taking off the largest score keeps the exponentials finite.
    maxima = full(target_score)
    for at in range(0, len(logits), LANES):
        maxima = maximum(load(logits, at), maxima)
    largest = lane_max(maxima)

    sums = zero()
    for at in range(0, len(logits), LANES):
        exponentials = exp(add(load(logits, at), full(-largest)))
        store(logits, at, exponentials)
        sums = add(sums, exponentials)
    candidates_sum = lane_sum(sums)
    partition = candidates_sum + np.exp(target_score - largest)

    for at in range(0, len(logits), LANES):
        store(logits, at, mul(load(logits, at), full(weight / partition)))
    loss = weight * (np.log(partition) + largest - target_score)
    grad_target_score = -weight * candidates_sum / partition
    return loss, grad_target_score


@threaded
def _loss_and_gradients(
    part: int,
    parts: int,
    queries: Floats2,
    target_scores: Floats,
    vectors: Floats2,
    vectors_t: Floats2,
    bias: Floats2,
    target_columns: Longs,
    weights: Floats,
    logit_space: Floats3,
    query_space: Floats3,
    grad_queries: Floats2,
    grad_target_scores: Floats,
    grad_vectors: Floats3,
    losses: Doubles,
) -> None:
    """Fill the gradients and the ``losses``. The scratch spaces, ``grad_vectors`` and ``losses`` have a row per part.

    ``query_space`` and ``grad_vectors`` must be zero. They and ``vectors`` are as wide as the padded queries.
    """
    first, end = part_bounds(part, parts, len(queries))
    loss = 0.0
    for start in range(first, end, _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, end - start)
        logits = logit_space[part][:count]
        block = query_space[part][:count]

        # Start the logits from the bias and the gradients from zero, and copy the queries into the padded block.
        for row in range(count):
            row_bias = bias[(start + row) // (len(queries) // len(bias))]
            for at in range(0, len(row_bias), LANES):
                store(logits[row], at, load(row_bias, at))
            for at in range(0, block.shape[1], LANES):
                store(grad_queries[start + row], at, zero())
            query = queries[start + row]
            padded_query = block[row]
            for at in range(len(query)):
                padded_query[at] = query[at]
        add_product(block, vectors_t, logits)

        for row in range(count):
            if target_columns[start + row]:
                logits[row, target_columns[start + row] - 1] = -np.inf
            row_loss, grad_target_score = _row_loss(logits[row], target_scores[start + row], weights[start + row])
            grad_target_scores[start + row] = grad_target_score
            loss += row_loss

        # The logits now hold grad_logits.
        add_product(logits, vectors, grad_queries[start : start + count])
        add_product(logits.T, block, grad_vectors[part])
    losses[part] = loss


class SoftmaxLoss(torch.autograd.Function):
    """The fast form of ``plain_softmax_loss`` in ``nn/softmax.py``, which it is tested against and called like.

    With ``queries [n, size]``, ``vectors [candidates, size]``, and ``target_scores`` and ``weights [n]``::

        logits = queries @ vectors.T + bias, with -inf for the target itself             [n, candidates]
        partition = exp(target_scores) + exp(logits).sum(1)                              [n]
        loss = sum(weights * (log(partition) - target_scores))

        grad_logits = weights[:, None] * exp(logits) / partition[:, None]
        grad_target_scores = -grad_logits.sum(1)
        grad_queries = grad_logits @ vectors
        grad_vectors = grad_logits.T @ queries

    ``forward`` computes the gradients too, and ``backward`` only scales them. ``bias`` and ``weights`` get none.
    """

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        target_scores: Tensor,
        vectors: Tensor,
        bias: Tensor,
        target_columns: Tensor,
        weights: Tensor,
    ) -> Tensor:
        # Pad the candidates and their size to whole vectors. The extra candidates have a logit of -inf.
        candidates, size = vectors.shape
        extra_candidates = padded(candidates) - candidates
        padded_size = padded(size)
        vectors = F.pad(vectors, (0, padded_size - size, 0, extra_candidates))
        bias = F.pad(bias, (0, extra_candidates), value=-torch.inf)
        inputs = arrays(queries, target_scores, vectors, vectors.T[:size], bias, target_columns, weights)

        parts = parts_for(len(queries) // _BLOCK_ROWS)
        logit_space = empty(parts, _BLOCK_ROWS, len(vectors))
        query_space = zeros(parts, _BLOCK_ROWS, padded_size)
        grad_queries = empty(len(queries), padded_size)
        grad_target_scores = empty(len(queries))
        grad_vectors = zeros(parts, *vectors.shape)
        losses = np.empty(parts)
        _loss_and_gradients(
            parts, *inputs, logit_space, query_space, grad_queries, grad_target_scores, grad_vectors, losses
        )

        ctx.save_for_backward(
            torch.from_numpy(grad_queries[:, :size]),
            torch.from_numpy(grad_target_scores),
            torch.from_numpy(sum_parts(grad_vectors)[:candidates, :size]),
        )
        return torch.tensor(losses.sum(), dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        grad_loss = grads[0]
        grad_inputs = ctx.saved_tensors
        if grad_loss != 1:
            grad_inputs = [grad * grad_loss for grad in grad_inputs]
        return *grad_inputs, None, None, None


@kernel
def hide_own_items(keys: Longs, starts: Longs, users: Longs, drawn: Longs, columns: Ints, bias: Floats2) -> None:
    """Set ``bias[row, column]`` to -inf wherever ``users[row]`` has the item ``drawn[column]``.

    Its plain form is in ``Timeline.without_own_items``, and ``keys`` and ``starts`` are that timeline's. ``columns`` is
    scratch space: a zero for each item.
    """
    for column, item in enumerate(drawn):
        columns[item] = column + 1
    for row, user in enumerate(users):
        for key in keys[starts[user] : starts[user + 1]]:
            column = columns[key - user * len(columns)]
            if column:
                bias[row, column - 1] = -np.inf
