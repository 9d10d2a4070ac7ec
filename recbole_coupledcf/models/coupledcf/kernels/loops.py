"""The loops of one convolution on a tile of rows, forwards and backwards. ``layers.py`` runs them over a batch.

A layer computes, from its input ``x``::

    z = convolution(x)
    y = scale * z + shift             batch normalisation
    the next layer's x = ReLU(y)

Only the raw output ``z`` is stored. The next layer applies ``ReLU(scale * z + shift)`` to one tile at a time, in the
processor's cache.

Activations are ``[tiles, positions, channels, 16]``: a tile holds 16 rows of the batch, one in each lane. The loops
here get one tile, ``[positions, channels, 16]``. ``counts`` is a vector that says how many rows each lane stands for.

``taps [output positions, kernel size]`` gives the input under each of the kernel's weights, as ``position * channels +
channel``, or -1 in the padding. Weights are ``[kernel size, output channels]``, and those are a multiple of eight.

``terms [4, channels]`` holds scale and shift, then the constant and slope by which the batch's statistics enter the
gradient.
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
    broadcast,
    broadcast_group,
    fma,
    gate,
    load,
    load_group,
    mul,
    relu,
    store,
    store_group,
    zero,
    zero_group,
)

Array = np.ndarray
GROUP = 8 if HAS_AVX512 else 4  # output channels whose sums stay in registers together

# The rows of ``terms``.
SCALE = 0
SHIFT = 1
CONSTANT = 2
SLOPE = 3


@helper
def activate(z: Array, terms: Array, x: Array) -> None:
    """Set ``x = ReLU(scale * z + shift)``."""
    positions, channels, _ = z.shape
    for channel in range(channels):
        scale = broadcast(terms, channel)
        shift = broadcast(terms, channels + channel)
        for position in range(positions):
            at = (position * channels + channel) * LANES
            store(x, at, relu(fma(load(z, at), scale, shift)))


@helper
def convolve(x: Array, weight: Array, taps: Array, z: Array) -> None:
    """Set ``z[position] = x[taps[position]] @ weight``."""
    size, outputs = weight.shape
    for position in range(len(taps)):
        for first in range(0, outputs, GROUP):
            sums = zero_group(GROUP)
            for tap in range(size):
                source = taps[position, tap]
                if source >= 0:
                    weights = broadcast_group(weight, tap * outputs + first, 1, GROUP)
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
def norm_backward(grad_y: Array, z: Array, counts: Any, terms: Array, grad_z: Array) -> None:
    """Set ``grad_z = scale * grad_y + counts * (constant + slope * z)``."""
    positions, channels, _ = z.shape
    for position in range(positions):
        for channel in range(channels):
            at = (position * channels + channel) * LANES
            through_statistics = fma(
                load(z, at),
                broadcast(terms, SLOPE * channels + channel),
                broadcast(terms, CONSTANT * channels + channel),
            )
            store(grad_z, at, fma(load(grad_y, at), broadcast(terms, channel), mul(counts, through_statistics)))


@helper
def input_backward(grad_z: Array, weight: Array, taps: Array, grad_x: Array) -> None:
    """Fill ``grad_x``: from zero, ``grad_x[taps[position]] += weight @ grad_z[position]``."""
    size, outputs = weight.shape
    for at in range(0, grad_x.size, LANES):
        store(grad_x, at, zero())
    for position in range(len(taps)):
        for first in range(0, outputs, GROUP):
            grads = load_group(grad_z, (position * outputs + first) * LANES, LANES, GROUP)
            for tap in range(size):
                target = taps[position, tap]
                if target >= 0:
                    weights = broadcast_group(weight, tap * outputs + first, 1, GROUP)
                    store(grad_x, target * LANES, add_dot(load(grad_x, target * LANES), weights, grads))


@helper
def activate_backward(x: Array, z: Array, grad_x: Array, sums: Array) -> None:
    """Overwrite ``grad_x`` with ``grad_y = grad_x * (x > 0)``, where ``activate`` made ``x`` from ``z``.

    It adds ``grad_y`` and ``grad_y * z``, summed over positions, to ``sums [2, channels, 16]``.
    """
    positions, channels, _ = z.shape
    for channel in range(channels):
        total = load(sums, channel * LANES)
        products = load(sums, (channels + channel) * LANES)
        for position in range(positions):
            at = (position * channels + channel) * LANES
            grad_y = gate(load(x, at), load(grad_x, at))
            store(grad_x, at, grad_y)
            total = add(total, grad_y)
            products = fma(grad_y, load(z, at), products)
        store(sums, channel * LANES, total)
        store(sums, (channels + channel) * LANES, products)


@helper
def weight_backward(grad_z: Array, x: Array, taps_t: Array, positions: int, grad_weight: Array) -> None:
    """Add ``outer(x[taps_t[:, position]], grad_z[position])`` to ``grad_weight``, with the lanes kept apart.

    The ``positions`` run through several tiles, and ``taps_t`` has the transposed ``taps`` of them all.
    ``grad_weight`` is ``[kernel size, output channels, 16]``.
    """
    size, outputs, _ = grad_weight.shape
    for first in range(0, outputs, GROUP):
        for tap in range(size):
            at = (tap * outputs + first) * LANES
            sums = load_group(grad_weight, at, LANES, GROUP)
            for position in range(positions):
                source = taps_t[tap, position]
                if source >= 0:
                    grads = load_group(grad_z, (position * outputs + first) * LANES, LANES, GROUP)
                    sums = accumulate(sums, grads, load(x, source * LANES))
            store_group(grad_weight, at, LANES, sums)
