"""The loops of one convolution on a tile of rows, forwards and backwards. ``layers.py`` runs them over a batch.

Activations are ``[tiles, positions, channels, 16]``: a tile holds 16 rows of the batch, one in each lane.
``taps [output positions, kernel size]`` gives the input under each of the kernel's weights, as ``position * channels +
channel``, or -1 in the padding. Weights are ``[kernel size, output channels]``, and those are a multiple of eight.

Only a convolution's raw output ``z`` is stored. The next layer applies ``ReLU(scale * z + shift)`` to one tile at a
time, in the processor's cache. ``terms [4, channels]`` holds scale and shift, then the constant and slope by which
the batch's statistics enter the gradient.
"""

from typing import Any

import numpy as np

from recbole_coupledcf.nn.kernel.compiling import helper
from recbole_coupledcf.nn.kernel.lanes import (
    HAS_AVX512,
    LANES,
    accumulate,
    add,
    add_dot,
    fma,
    gate,
    load,
    load_group,
    mul,
    relu,
    spread,
    spread_group,
    store,
    store_group,
    zero,
    zero_group,
)

Array = np.ndarray
GROUP = 8 if HAS_AVX512 else 4  # output channels whose sums stay in registers together


@helper
def activate(z: Array, terms: Array, x: Array) -> None:
    """``x = ReLU(scale * z + shift)``."""
    positions, channels, _ = z.shape
    for channel in range(channels):
        scale = spread(terms, channel)
        shift = spread(terms, channels + channel)
        for position in range(positions):
            at = (position * channels + channel) * LANES
            store(x, at, relu(fma(load(z, at), scale, shift)))


@helper
def convolve(x: Array, weight: Array, taps: Array, z: Array) -> None:
    """``z[position] = x[taps[position]] @ weight``."""
    size, outputs = weight.shape
    for position in range(len(taps)):
        for first in range(0, outputs, GROUP):
            sums = zero_group(GROUP)
            for tap in range(size):
                source = taps[position, tap]
                if source >= 0:
                    weights = spread_group(weight, tap * outputs + first, 1, GROUP)
                    sums = accumulate(sums, weights, load(x, source * LANES))
            store_group(z, (position * outputs + first) * LANES, LANES, sums)


@helper
def add_moments(z: Array, counts: Any, sums: Array) -> None:
    """Add ``counts * z`` and ``counts * z * z``, summed over positions, to ``sums [2, channels, 16]``."""
    positions, channels, _ = z.shape
    for channel in range(channels):
        total = squares = zero()
        for position in range(positions):
            value = load(z, (position * channels + channel) * LANES)
            total = add(total, value)
            squares = fma(value, value, squares)
        at = channel * LANES
        store(sums, at, fma(counts, total, load(sums, at)))
        at += channels * LANES
        store(sums, at, fma(counts, squares, load(sums, at)))


@helper
def norm_backward(g: Array, z: Array, counts: Any, terms: Array, dz: Array) -> None:
    """``dz = scale * g + counts * (constant + slope * z)``."""
    positions, channels, _ = z.shape
    for position in range(positions):
        for channel in range(channels):
            at = (position * channels + channel) * LANES
            line = fma(load(z, at), spread(terms, 3 * channels + channel), spread(terms, 2 * channels + channel))
            store(dz, at, fma(load(g, at), spread(terms, channel), mul(counts, line)))


@helper
def input_backward(dz: Array, weight: Array, taps: Array, dx: Array) -> None:
    """``dx[taps[position]] += weight @ dz[position]``, from zero."""
    size, outputs = weight.shape
    for at in range(0, dx.size, LANES):
        store(dx, at, zero())
    for position in range(len(taps)):
        for first in range(0, outputs, GROUP):
            grads = load_group(dz, (position * outputs + first) * LANES, LANES, GROUP)
            for tap in range(size):
                target = taps[position, tap]
                if target >= 0:
                    weights = spread_group(weight, tap * outputs + first, 1, GROUP)
                    store(dx, target * LANES, add_dot(load(dx, target * LANES), weights, grads))


@helper
def activate_backward(x: Array, z: Array, dx: Array, sums: Array) -> None:
    """Take ``dx`` behind the ReLU that made ``x`` from ``z``. Add it and ``dx * z`` to ``sums [2, channels, 16]``."""
    positions, channels, _ = z.shape
    for channel in range(channels):
        total = load(sums, channel * LANES)
        products = load(sums, (channels + channel) * LANES)
        for position in range(positions):
            at = (position * channels + channel) * LANES
            grad = gate(load(x, at), load(dx, at))
            store(dx, at, grad)
            total = add(total, grad)
            products = fma(grad, load(z, at), products)
        store(sums, channel * LANES, total)
        store(sums, (channels + channel) * LANES, products)


@helper
def weight_backward(dz: Array, x: Array, sources: Array, count: int, dw: Array) -> None:
    """``dw += outer(x[sources[:, position]], dz[position])``, with the lanes kept apart.

    The ``count`` positions run through several tiles, and ``sources`` has the transposed ``taps`` of them all.
    """
    size, outputs, _ = dw.shape
    for first in range(0, outputs, GROUP):
        for tap in range(size):
            at = (tap * outputs + first) * LANES
            sums = load_group(dw, at, LANES, GROUP)
            for position in range(count):
                source = sources[tap, position]
                if source >= 0:
                    grads = load_group(dz, (position * outputs + first) * LANES, LANES, GROUP)
                    sums = accumulate(sums, grads, load(x, source * LANES))
            store_group(dw, at, LANES, sums)
