"""Layers on ``[rows, size]`` blocks, forwards and backwards, for use inside kernels. ``size`` is a multiple of 16.

A backward function adds to the gradients that it is given.
"""

from typing import Any

import numpy as np

from recbole_coupledcf.nn.kernel.compiling import helper
from recbole_coupledcf.nn.kernel.lanes import (
    LANES,
    add,
    div,
    exp,
    fma,
    full,
    gate,
    lane_sum,
    load,
    load_shorts,
    mul,
    one,
    store,
    sub,
    zero,
)
from recbole_coupledcf.nn.kernel.products import add_product

Array = np.ndarray
_EPSILON = 1e-5  # LayerNorm's default


@helper
def sigmoid(x: Any) -> Any:
    return div(one(), add(one(), exp(sub(zero(), x))))


@helper
def dropped(x: Any, draws: Array, at: int, dropout: Any) -> Any:
    """``dropout`` is the highest draw that drops a number, and the factor for the others."""
    return gate(sub(load_shorts(draws, at), full(dropout[0])), mul(x, full(dropout[1])))


@helper
def clear(x: Array) -> None:
    for at in range(0, x.size, LANES):
        store(x, at, zero())


@helper
def linear(x: Array, turned: Array, bias: Array, out: Array) -> None:
    """``turned`` is the transposed weight."""
    for row in range(0, out.size, len(bias)):
        for at in range(0, len(bias), LANES):
            store(out, row + at, load(bias, at))
    add_product(x, turned, out)


@helper
def linear_backward(grad: Array, x: Array, weight: Array, of_x: Array, of_weight: Array, of_bias: Array) -> None:
    add_product(grad, weight, of_x)
    add_product(grad.T, x, of_weight)
    for at in range(0, len(of_bias), LANES):
        total = load(of_bias, at)
        for row in range(0, grad.size, len(of_bias)):
            total = add(total, load(grad, row + at))
        store(of_bias, at, total)


@helper
def normalise(x: Array, terms: Array, unit: Array, inverses: Array, out: Array) -> None:
    """LayerNorm, with its weight and bias as ``terms [2, size]``. ``unit`` gets the rows before those are applied."""
    size = x.shape[1]
    for row in range(len(x)):
        start, sums, squares = row * size, zero(), zero()
        for at in range(start, start + size, LANES):
            sums = add(sums, load(x, at))
        mean = full(lane_sum(sums) / np.float32(size))
        for at in range(start, start + size, LANES):
            centred = sub(load(x, at), mean)
            squares = fma(centred, centred, squares)
        inverses[row] = np.float32(1) / np.sqrt(lane_sum(squares) / np.float32(size) + np.float32(_EPSILON))
        for at in range(0, size, LANES):
            scaled = mul(sub(load(x, start + at), mean), full(inverses[row]))
            store(unit, start + at, scaled)
            store(out, start + at, fma(scaled, load(terms, at), load(terms, size + at)))


@helper
def normalise_backward(grad: Array, terms: Array, unit: Array, inverses: Array, of_x: Array, of_terms: Array) -> None:
    size = grad.shape[1]
    for row in range(len(grad)):
        start, sums, slopes = row * size, zero(), zero()
        for at in range(0, size, LANES):
            own, scaled = load(grad, start + at), load(unit, start + at)
            store(of_terms, at, fma(own, scaled, load(of_terms, at)))
            store(of_terms, size + at, add(own, load(of_terms, size + at)))
            own = mul(own, load(terms, at))
            sums, slopes = add(sums, own), fma(own, scaled, slopes)
        mean, slope = full(lane_sum(sums) / np.float32(size)), full(lane_sum(slopes) / np.float32(size))
        for at in range(0, size, LANES):
            own = sub(mul(load(grad, start + at), load(terms, at)), fma(load(unit, start + at), slope, mean))
            store(of_x, start + at, fma(own, full(inverses[row]), load(of_x, start + at)))
