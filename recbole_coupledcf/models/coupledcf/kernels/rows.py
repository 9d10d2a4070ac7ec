"""The implicit branch, the fusion layer and the loss, forwards and backwards, a block of rows at a time.

    x = p * q
    joined = dropout(ReLU([coupled + b0, x W1 + b1]))
    hidden = ReLU(joined W2 + b2)
    loss = the mean binary cross-entropy of the logit ``hidden . w3 + b3``

The gradient of a row's logit is ``(sigmoid(logit) - label) / rows``, and the others follow by the chain rule. Every
width is padded with zeros to a multiple of 16, and ``biases`` holds ``b0``, ``b1``, ``b2``, ``w3`` and ``b3`` in turn.
"""

import math

import numpy as np

from recbole_coupledcf.nn.kernel.compiling import Doubles, Floats, Floats2, Floats3, Longs, helper
from recbole_coupledcf.nn.kernel.lanes import LANES, add, fma, full, gate, lane_sum, load, mul, relu, store, zero
from recbole_coupledcf.nn.kernel.products import add_product
from recbole_coupledcf.nn.kernel.threads import share, threaded

Array = np.ndarray
BLOCK = 48  # rows whose activations stay in the first-level cache


@helper
def _fill(x: Array, row: Array) -> None:
    """Give every row of ``x`` the first numbers of ``row``."""
    width = x.shape[1]
    for start in range(len(x)):
        for at in range(0, width, LANES):
            store(x, start * width + at, load(row, at))


@helper
def _clear(x: Array) -> None:
    for at in range(0, x.size, LANES):
        store(x, at, zero())


@helper
def _head(z: Array, biases: Array, labels: Array, scale: float, d_biases: Array) -> float:
    """The loss from the fusion layer's raw ``z``, which becomes its gradient. The ``biases`` start with ``b2``."""
    width = z.shape[1]
    loss = 0.0
    for row in range(len(z)):
        total = zero()
        for at in range(0, width, LANES):
            total = fma(relu(load(z, row * width + at)), load(biases, width + at), total)
        logit = lane_sum(total) + biases[2 * width]
        small = math.exp(-abs(logit))
        loss += max(logit, 0.0) - logit * labels[row] + math.log1p(small)
        error = ((1.0 if logit > 0 else small) / (1.0 + small) - labels[row]) * scale
        d_biases[2 * width] += error
        for at in range(0, width, LANES):
            hidden = relu(load(z, row * width + at))
            grad = gate(hidden, mul(full(error), load(biases, width + at)))
            store(z, row * width + at, grad)
            store(d_biases, at, add(load(d_biases, at), grad))
            store(d_biases, width + at, fma(full(error), hidden, load(d_biases, width + at)))
    return loss


@helper
def _activate(joined: Array, kept: Array) -> None:
    for at in range(0, joined.size, LANES):
        value = gate(load(joined, at), load(joined, at))
        store(joined, at, mul(value, load(kept, at)) if len(kept) else value)


@helper
def _activate_backward(joined: Array, kept: Array, d_joined: Array, d_biases: Array) -> None:
    width = joined.shape[1]
    for column in range(0, width, LANES):
        total = load(d_biases, column)
        for row in range(len(joined)):
            at = row * width + column
            grad = gate(load(joined, at), load(d_joined, at))
            grad = mul(grad, load(kept, at)) if len(kept) else grad
            store(d_joined, at, grad)
            total = add(total, grad)
        store(d_biases, column, total)


@threaded
def loss_and_gradients(
    part: int,
    parts: int,
    p: Floats2,
    q: Floats2,
    labels: Floats,
    pair: Longs,
    coupled: Floats2,
    kept: Floats2,
    w1: Floats2,
    w1_t: Floats2,
    w2: Floats2,
    w2_t: Floats2,
    biases: Floats,
    x_space: Floats3,
    joined_space: Floats3,
    z_space: Floats3,
    d_joined: Floats2,
    d_w1: Floats3,
    d_w2: Floats3,
    d_biases: Floats2,
    losses: Doubles,
) -> None:
    """Turn each row's ``p`` and ``q`` into their gradients, and fill the other gradients and the summed ``losses``.

    A row's explicit vector is ``coupled[pair[row]]``. ``kept`` has dropout's factors, or no rows. ``w1`` and ``w2`` are
    ``[inputs, outputs]``, and each also comes transposed.
    """
    explicit = coupled.shape[1]
    width = len(w2)
    _clear(d_w1[part])
    _clear(d_w2[part])
    _clear(d_biases[part : part + 1])
    first, last = share(part, parts, len(labels))
    loss = 0.0
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        rows = slice(start, start + count)
        x = x_space[part][:count]
        joined = joined_space[part][:count]
        z = z_space[part][:count]
        own_p = p[rows]
        own_q = q[rows]
        grad = d_joined[rows]

        for at in range(0, x.size, LANES):
            store(x, at, mul(load(own_p, at), load(own_q, at)))
        _fill(joined, biases)
        for row in range(count):
            for at in range(0, explicit, LANES):
                store(joined, row * width + at, add(load(biases, at), load(coupled, pair[start + row] * explicit + at)))
        add_product(x, w1, joined[:, explicit:])
        _activate(joined, kept[rows])
        _fill(z, biases[width:])
        add_product(joined, w2, z)
        loss += _head(z, biases[width:], labels[rows], 1 / len(labels), d_biases[part][width:])

        _clear(grad)
        add_product(joined.T, z, d_w2[part])
        add_product(z, w2_t, grad)
        _activate_backward(joined, kept[rows], grad, d_biases[part])
        add_product(x.T, grad[:, explicit:], d_w1[part])
        _clear(x)
        add_product(grad[:, explicit:], w1_t, x)
        for at in range(0, x.size, LANES):
            user = load(own_p, at)
            store(own_p, at, mul(load(x, at), load(own_q, at)))
            store(own_q, at, mul(load(x, at), user))
    losses[part] = loss
