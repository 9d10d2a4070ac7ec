"""The implicit branch, the fusion layer and the loss, forwards and backwards, a few tiles of rows at a time."""

from typing import Any

import numpy as np
from numba import prange

from recbole_coupledcf.nn.kernel import loops
from recbole_coupledcf.nn.kernel.lanes import LANES, add, fma, gate, load, mul, spread, store, zero
from recbole_coupledcf.nn.kernel.layers import tiles_of
from recbole_coupledcf.nn.kernel.private import cached_njit
from recbole_coupledcf.nn.kernel.threads import add_lanes, share, threaded, total, zeroed

Array = np.ndarray
compiled = cached_njit(fastmath={"contract"}, error_model="numpy")
_TILES = 4  # whose activations stay in the cache between the two passes


@compiled
def _tiles(channels: int) -> Array:
    return tiles_of(_TILES, 1, channels)


@compiled
def _head(z: Array, bias: Array, weight: Array, offset: float, labels: Array, scale: float, sums: Array) -> float:
    """A tile's loss from the fusion layer's raw ``z``, which becomes its gradient.

    ``sums [2 * width + 1, 16]`` gathers the gradients of ``bias``, of the logit's ``weight`` and of its ``offset``.
    """
    width, logits, loss = len(bias), zero(), 0.0
    for unit in range(width):
        value = add(load(z, unit * LANES), spread(bias, unit))
        store(z, unit * LANES, gate(value, value))
        logits = fma(gate(value, value), spread(weight, unit), logits)
    errors = sums[-1]
    store(errors, 0, logits)
    for lane, label in enumerate(labels):
        logit = errors[lane] + offset
        small = np.exp(-abs(logit))
        loss += max(logit, 0) - logit * label + np.log1p(small)
        errors[lane] = ((1 if logit > 0 else small) / (1 + small) - label) * scale
    errors[len(labels) :] = 0
    error = load(errors, 0)
    for unit in range(width):
        at, value = unit * LANES, load(z, unit * LANES)
        store(z, at, gate(value, mul(error, spread(weight, unit))))
        store(sums, at, add(load(sums, at), load(z, at)))
        store(sums, width * LANES + at, fma(error, value, load(sums, width * LANES + at)))
    store(sums, 2 * width * LANES, add(load(sums, 2 * width * LANES), error))
    return loss


@compiled
def _part(span: slice, batch: Any, weights: Any, sums: Any, grads: Any) -> float:
    (users, items, labels, pair, coupled, coupled_bias, kept), (p, q, w1, b1, w2, b2, w3, b3) = batch, weights
    (dw1, db1, dw2, head), (d_p, d_q, d_coupled) = sums, grads
    size, explicit, hidden, one = p.shape[1], len(coupled_bias), len(b1), np.zeros((1, 1), np.int64)
    product, h, joined, z = _tiles(size), _tiles(hidden), _tiles(explicit + hidden), _tiles(len(b2))
    d_joined, d_product, loss = _tiles(explicit + hidden)[0], _tiles(size)[0], 0.0
    for first in range(span.start, span.stop, _TILES):
        tiles = min(_TILES, span.stop - first)
        for slot in range(tiles):
            start = (first + slot) * LANES
            lanes, x, both, own = min(LANES, len(labels) - start), product[slot, 0], joined[slot, 0], h[slot]
            if lanes < LANES:
                x[:], both[:] = 0, 0
            for lane in range(lanes):
                user, item, at = p[users[start + lane]], q[items[start + lane]], pair[start + lane]
                for unit in range(size):
                    x[unit, lane] = user[unit] * item[unit]
                for unit in range(explicit):
                    both[unit, lane] = coupled[at // LANES, unit, at % LANES]
            loops.convolve(product[slot], w1, one, own)
            for unit in range(explicit + hidden):
                if unit < explicit:
                    value = add(load(both, unit * LANES), spread(coupled_bias, unit))
                else:
                    value = add(load(own, (unit - explicit) * LANES), spread(b1, unit - explicit))
                store(both, unit * LANES, gate(value, value))
            _drop(both, kept[start : start + lanes])
            loops.convolve(joined[slot], w2, one, z[slot])
            loss += _head(z[slot], b2, w3[0], b3[0], labels[start : start + lanes], 1 / len(labels), head)

            loops.input_backward(z[slot], w2, one, d_joined)
            loops.gate_by(joined[slot], d_joined)
            _drop(d_joined[0], kept[start : start + lanes])
            for at in range(0, hidden * LANES, LANES):  # from here on, ``h`` holds its own gradient
                store(own, at, load(d_joined, explicit * LANES + at))
                store(db1, at, add(load(db1, at), load(own, at)))
            loops.input_backward(own, w1, one, d_product)
            for lane in range(lanes):
                row = start + lane
                user, item = p[users[row]], q[items[row]]
                for unit in range(size):
                    d_p[row, unit] = d_product[0, unit, lane] * item[unit]
                    d_q[row, unit] = d_product[0, unit, lane] * user[unit]
                if not users[row]:  # the padding stays zero
                    d_p[row] = 0
                if not items[row]:
                    d_q[row] = 0
                for unit in range(explicit):
                    d_coupled[row, unit] = d_joined[0, unit, lane]
        loops.weight_backward(z, joined, one, tiles, dw2)
        loops.weight_backward(h, product, one, tiles, dw1)
    return loss


@compiled
def _drop(tile: Array, kept: Array) -> None:
    for lane in range(len(kept)):
        for unit in range(len(tile)):
            tile[unit, lane] *= kept[lane, unit]


@threaded
def loss_and_gradients(
    parts: int, users: Array, items: Array, labels: Array, pair: Array, coupled: Array, coupled_bias: Array,
    kept: Array, p: Array, q: Array, w1: Array, b1: Array, w2: Array, b2: Array, w3: Array, b3: Array,
) -> Any:  # fmt: skip
    """The loss, the gradients of the three layers, and each row's gradients of ``p``, ``q`` and its ``coupled`` vector.

    ``kept [rows, fusion inputs]`` has dropout's factors, or no rows.
    """
    count, (hidden, size), (width, inputs) = len(labels), w1.shape, w2.shape
    first, second = w1.T.copy().reshape(1, size, hidden), w2.T.copy().reshape(1, inputs, width)
    cuts = w1.size, w1.size + hidden, w1.size + hidden + w2.size  # the gradients lie end to end, with the head's last
    sums, losses = np.empty((parts, cuts[2] + 2 * width + 2), np.float32), np.empty(parts)
    d_p, d_q = np.empty((count, size), np.float32), np.empty((count, size), np.float32)
    d_coupled = np.empty((count, len(coupled_bias)), np.float32)
    for part in prange(parts):
        lanes = zeroed(sums.shape[1] * LANES).reshape(-1, LANES)
        dw1 = lanes[: cuts[0]].reshape(1, size, hidden, LANES)
        dw2 = lanes[cuts[1] : cuts[2]].reshape(1, inputs, width, LANES)
        losses[part] = _part(
            share(np.int64(part), parts, -(-count // LANES)),
            (users, items, labels, pair, coupled, coupled_bias, kept),
            (p, q, first, b1, second, b2, w3, b3),
            (dw1, lanes[cuts[0] : cuts[1]], dw2, lanes[cuts[2] :]),
            (d_p, d_q, d_coupled),
        )
        add_lanes(lanes, sums[part])
    whole = total(sums)
    ends = whole[cuts[2] :]
    return (
        losses.sum() / count, whole[: cuts[0]].reshape(size, hidden).T.copy(), whole[cuts[0] : cuts[1]],
        whole[cuts[1] : cuts[2]].reshape(inputs, width).T.copy(), ends[:width],
        ends[width : 2 * width].reshape(1, width), ends[2 * width : 2 * width + 1], d_p, d_q, d_coupled,
    )  # fmt: skip
