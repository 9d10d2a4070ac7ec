"""The implicit branch, the fusion layer and the loss, forwards and backwards, a block of rows at a time.

For a batch of ``n`` rows, where ``coupled`` comes from ``CouplingPass``::

    x = p * q                                                     [n, embedding_size]
    joined = ReLU([coupled + b0, x @ w1 + b1]) * dropout          [n, explicit size + implicit size]
    z = joined @ w2 + b2                                          [n, fusion size]
    logit = ReLU(z) @ w3 + b3                                     [n]
    loss = the mean binary cross-entropy of logit and label

Backwards, where ``grad_joined`` is taken before the ReLU, and splits into ``[grad_coupled, grad_implicit]``::

    grad_logit = (sigmoid(logit) - label) / n
    grad_w3 = ReLU(z).T @ grad_logit                              grad_b3 = grad_logit.sum()
    grad_z = outer(grad_logit, w3) * (z > 0)
    grad_w2 = joined.T @ grad_z                                   grad_b2 = grad_z.sum(0)
    grad_joined = (grad_z @ w2.T) * (joined > 0) * dropout        [grad_b0, grad_b1] = grad_joined.sum(0)
    grad_w1 = x.T @ grad_implicit
    grad_x = grad_implicit @ w1.T
    grad_p = grad_x * q                                           grad_q = grad_x * p

Every width is padded with zeros to a multiple of 16, and ``biases`` holds ``b0``, ``b1``, ``b2``, ``w3`` and ``b3`` in
turn. It is tested, through ``FusedStep``, against autograd on ``PaperNetwork.forward``.
"""

import math

import numpy as np

from recbole_coupledcf.nn.kernel.compiling import Doubles, Floats, Floats2, Floats3, Longs, helper
from recbole_coupledcf.nn.kernel.lanes import LANES, add, fma, full, gate, lane_sum, load, mul, relu, store, zero
from recbole_coupledcf.nn.kernel.products import add_product
from recbole_coupledcf.nn.kernel.threads import part_bounds, threaded

Array = np.ndarray
BLOCK = 48  # rows whose activations stay in the first-level cache


@helper
def _fill(x: Array, values: Array) -> None:
    """Give every row of ``x`` the first of the ``values``."""
    width = x.shape[1]
    for row in range(len(x)):
        for at in range(0, width, LANES):
            store(x, row * width + at, load(values, at))


@helper
def _clear(x: Array) -> None:
    for at in range(0, x.size, LANES):
        store(x, at, zero())


@helper
def _logit_and_loss(z: Array, biases: Array, labels: Array, scale: float, grad_biases: Array) -> float:
    """The summed loss of the fusion layer's raw output ``z``, which is overwritten with ``grad_z``.

    Here ``biases`` holds only ``b2``, ``w3`` and ``b3``. Their gradients are added to ``grad_biases``. Every gradient
    is multiplied by ``scale``.
    """
    width = z.shape[1]
    loss = 0.0
    for row in range(len(z)):
        total = zero()
        for at in range(0, width, LANES):
            hidden = relu(load(z, row * width + at))
            total = fma(hidden, load(biases, width + at), total)
        logit = lane_sum(total) + biases[2 * width]

        # The forms of the loss and the sigmoid that cannot overflow.
        small = math.exp(-abs(logit))
        loss += max(logit, 0.0) - logit * labels[row] + math.log1p(small)
        sigmoid = (1.0 if logit > 0 else small) / (1.0 + small)
        grad_logit = (sigmoid - labels[row]) * scale

        grad_biases[2 * width] += grad_logit
        for at in range(0, width, LANES):
            hidden = relu(load(z, row * width + at))
            grad_z = gate(hidden, mul(full(grad_logit), load(biases, width + at)))
            store(z, row * width + at, grad_z)
            store(grad_biases, at, add(load(grad_biases, at), grad_z))
            store(grad_biases, width + at, fma(full(grad_logit), hidden, load(grad_biases, width + at)))
    return loss


@helper
def _activate(joined: Array, dropout: Array) -> None:
    """Apply ReLU and any ``dropout`` factors to ``joined``, in place."""
    for at in range(0, joined.size, LANES):
        value = gate(load(joined, at), load(joined, at))
        store(joined, at, mul(value, load(dropout, at)) if len(dropout) else value)


@helper
def _activate_backward(joined: Array, dropout: Array, grad_joined: Array, grad_biases: Array) -> None:
    """Take ``grad_joined`` back through ``_activate``, in place. Its sum over the rows is added to ``grad_biases``."""
    width = joined.shape[1]
    for column in range(0, width, LANES):
        total = load(grad_biases, column)
        for row in range(len(joined)):
            at = row * width + column
            grad = gate(load(joined, at), load(grad_joined, at))
            grad = mul(grad, load(dropout, at)) if len(dropout) else grad
            store(grad_joined, at, grad)
            total = add(total, grad)
        store(grad_biases, column, total)


@threaded
def loss_and_gradients(
    part: int,
    parts: int,
    p: Floats2,
    q: Floats2,
    labels: Floats,
    pair: Longs,
    coupled: Floats2,
    dropout: Floats2,
    w1: Floats2,
    w1_t: Floats2,
    w2: Floats2,
    w2_t: Floats2,
    biases: Floats,
    x_space: Floats3,
    joined_space: Floats3,
    z_space: Floats3,
    grad_joined: Floats2,
    grad_w1: Floats3,
    grad_w2: Floats3,
    grad_biases: Floats2,
    losses: Doubles,
) -> None:
    """Overwrite ``p`` and ``q`` with their gradients, and fill the other gradients and the summed ``losses``.

    A row's explicit vector is ``coupled[pair[row]]``. ``dropout`` has dropout's factors, or no rows. ``w1`` and ``w2``
    are ``[inputs, outputs]``, and each also comes transposed. Each part has its own entry in the scratch spaces, in the
    gradients of the parameters and in the ``losses``.
    """
    explicit_width = coupled.shape[1]
    joined_width = len(w2)
    _clear(grad_w1[part])
    _clear(grad_w2[part])
    _clear(grad_biases[part : part + 1])
    first, end = part_bounds(part, parts, len(labels))
    loss = 0.0
    for start in range(first, end, BLOCK):
        count = min(BLOCK, end - start)
        rows = slice(start, start + count)
        x = x_space[part][:count]
        joined = joined_space[part][:count]
        z = z_space[part][:count]
        block_p = p[rows]
        block_q = q[rows]
        block_grad_joined = grad_joined[rows]

        # Forwards. At the end, z holds grad_z.
        for at in range(0, x.size, LANES):
            store(x, at, mul(load(block_p, at), load(block_q, at)))
        _fill(joined, biases)
        for row in range(count):
            for at in range(0, explicit_width, LANES):
                explicit = add(load(biases, at), load(coupled, pair[start + row] * explicit_width + at))
                store(joined, row * joined_width + at, explicit)
        add_product(x, w1, joined[:, explicit_width:])
        _activate(joined, dropout[rows])
        _fill(z, biases[joined_width:])
        add_product(joined, w2, z)
        loss += _logit_and_loss(
            z, biases[joined_width:], labels[rows], 1 / len(labels), grad_biases[part][joined_width:]
        )

        # Backwards through the fusion layer.
        _clear(block_grad_joined)
        add_product(joined.T, z, grad_w2[part])
        add_product(z, w2_t, block_grad_joined)
        _activate_backward(joined, dropout[rows], block_grad_joined, grad_biases[part])

        # Backwards through the implicit branch. Once x is no longer needed, it holds grad_x.
        add_product(x.T, block_grad_joined[:, explicit_width:], grad_w1[part])
        _clear(x)
        add_product(block_grad_joined[:, explicit_width:], w1_t, x)
        for at in range(0, x.size, LANES):
            old_p = load(block_p, at)
            store(block_p, at, mul(load(x, at), load(block_q, at)))
            store(block_q, at, mul(load(x, at), old_p))
    losses[part] = loss
