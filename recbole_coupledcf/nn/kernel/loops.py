"""The compiled loops: the coupling matrix, and one layer forwards and backwards.

Activations are ``[tiles, positions, channels, 16]``: a tile holds 16 rows of the batch, one in each lane.
``taps [output positions, kernel cells]`` gives the input position under each kernel cell, or -1 in the padding.
Weights are ``[kernel cells, input channels, output channels]``, and output channels come in groups of eight.

Only a convolution's raw output ``z`` is stored. The next layer applies ``ReLU(scale * z + shift)`` to one tile at a
time, in the processor's cache. ``terms [4, channels]`` holds scale and shift, then the constant and slope by which
the batch's statistics enter the gradient.
"""

from typing import Any

import numpy as np

from recbole_coupledcf.nn.kernel.lanes import LANES, add, fma, gate, load, mul, one, spread, store, zero
from recbole_coupledcf.nn.kernel.private import cached_njit, without_reference_counts

Array = np.ndarray
compiled = cached_njit(forceinline=True, **without_reference_counts())


@compiled
def zeros() -> Any:
    return zero(), zero(), zero(), zero(), zero(), zero(), zero(), zero()


@compiled
def _load_eight(a: Array, at: int) -> Any:
    return (
        load(a, at), load(a, at + LANES), load(a, at + 2 * LANES), load(a, at + 3 * LANES),
        load(a, at + 4 * LANES), load(a, at + 5 * LANES), load(a, at + 6 * LANES), load(a, at + 7 * LANES),
    )  # fmt: skip


@compiled
def _spread_eight(a: Array, at: int) -> Any:
    return (
        spread(a, at), spread(a, at + 1), spread(a, at + 2), spread(a, at + 3),
        spread(a, at + 4), spread(a, at + 5), spread(a, at + 6), spread(a, at + 7),
    )  # fmt: skip


@compiled
def accumulate(s: Any, a: Any, x: Any) -> Any:
    """Eight sums ``s + a * x``."""
    return (
        fma(a[0], x, s[0]), fma(a[1], x, s[1]), fma(a[2], x, s[2]), fma(a[3], x, s[3]),
        fma(a[4], x, s[4]), fma(a[5], x, s[5]), fma(a[6], x, s[6]), fma(a[7], x, s[7]),
    )  # fmt: skip


@compiled
def _store_eight(a: Array, at: int, values: Any) -> None:
    for index in range(8):
        store(a, at + index * LANES, values[index])


@compiled
def outer(u: Array, v: Array, x: Array) -> None:
    """``x[tile, i * size + j] = u[tile, i] * v[tile, j]``."""
    tiles, size, _ = u.shape
    for tile in range(tiles):
        for i in range(tile * size, (tile + 1) * size):
            for j in range(size):
                store(x, (i * size + j) * LANES, mul(load(u, i * LANES), load(v, (tile * size + j) * LANES)))


@compiled
def outer_backward(dx: Array, u: Array, v: Array, du: Array, dv: Array) -> None:
    """Add the gradients of ``outer`` to ``du`` and ``dv``."""
    tiles, size, _ = u.shape
    for tile in range(tiles):
        for i in range(tile * size, (tile + 1) * size):
            total = load(du, i * LANES)
            for j in range(size):
                g, at = load(dx, (i * size + j) * LANES), (tile * size + j) * LANES
                total = fma(g, load(v, at), total)
                store(dv, at, fma(g, load(u, i * LANES), load(dv, at)))
            store(du, i * LANES, total)


@compiled
def _activate(z: Array, terms: Array, out: Array) -> None:
    positions, channels, _ = z.shape
    for channel in range(channels):
        scale, shift = spread(terms, channel), spread(terms, channels + channel)
        for position in range(positions):
            at = (position * channels + channel) * LANES
            value = fma(load(z, at), scale, shift)
            store(out, at, gate(value, value))


@compiled
def convolve(x: Array, weight: Array, taps: Array, z: Array) -> None:
    cells, inputs, outputs = weight.shape
    for position in range(len(taps)):
        for group in range(0, outputs, 8):
            sums = zeros()
            for cell in range(cells):
                source = taps[position, cell] * inputs
                if source < 0:
                    continue
                for channel in range(inputs):
                    weights = _spread_eight(weight, (cell * inputs + channel) * outputs + group)
                    sums = accumulate(sums, weights, load(x, (source + channel) * LANES))
            _store_eight(z, (position * outputs + group) * LANES, sums)


@compiled
def _add_moments(a: Array, z: Array, factor: Any, sums: Array) -> None:
    """Add ``factor * a`` and ``factor * a * z``, summed over positions, to ``sums [2, channels, 16]``."""
    positions, channels, _ = z.shape
    for channel in range(channels):
        first, second = zero(), zero()
        for position in range(positions):
            at = (position * channels + channel) * LANES
            first, second = add(first, load(a, at)), fma(load(a, at), load(z, at), second)
        for at, total in ((channel * LANES, first), ((channels + channel) * LANES, second)):
            store(sums, at, fma(factor, total, load(sums, at)))


@compiled
def forward(
    source: Array, source_terms: Array, weight: Array, taps: Array, counts: Array, x: Array, z: Array, sums: Array
) -> None:
    """Fill ``z``, and add its count-weighted sums and squares to ``sums``. ``x`` is scratch space."""
    for tile in range(len(z)):
        _activate(source[tile], source_terms, x[0])
        convolve(x[0], weight, taps, z[tile])
        _add_moments(z[tile], z[tile], load(counts, tile * LANES), sums)


@compiled
def _norm_backward(g: Array, z: Array, count: Any, terms: Array, dz: Array) -> None:
    """``dz = scale * g + count * (constant + slope * z)``."""
    positions, channels, _ = z.shape
    for channel in range(channels):
        scale = spread(terms, channel)
        constant = mul(count, spread(terms, 2 * channels + channel))
        slope = mul(count, spread(terms, 3 * channels + channel))
        for position in range(positions):
            at = (position * channels + channel) * LANES
            store(dz, at, fma(load(g, at), scale, fma(load(z, at), slope, constant)))


@compiled
def input_backward(dz: Array, weight: Array, taps: Array, dx: Array) -> None:
    cells, inputs, outputs = weight.shape
    for at in range(0, dx.size, LANES):
        store(dx, at, zero())
    for position in range(len(taps)):
        for group in range(0, outputs, 8):
            g = _load_eight(dz, (position * outputs + group) * LANES)
            for cell in range(cells):
                target = taps[position, cell] * inputs
                if target < 0:
                    continue
                for channel in range(inputs):
                    w = _spread_eight(weight, (cell * inputs + channel) * outputs + group)
                    at = (target + channel) * LANES
                    total = fma(w[3], g[3], fma(w[2], g[2], fma(w[1], g[1], fma(w[0], g[0], load(dx, at)))))
                    store(dx, at, fma(w[7], g[7], fma(w[6], g[6], fma(w[5], g[5], fma(w[4], g[4], total)))))


@compiled
def gate_by(x: Array, dx: Array) -> None:
    """Take a gradient behind the ReLU that produced ``x``."""
    for at in range(0, dx.size, LANES):
        store(dx, at, gate(load(x, at), load(dx, at)))


@compiled
def weight_backward(dz: Array, x: Array, taps: Array, tiles: int, dw: Array) -> None:
    """Add the first ``tiles`` to ``dw [kernel cells, input channels, output channels, 16]``."""
    cells, inputs, outputs, _ = dw.shape
    positions = x.shape[1]
    for cell in range(cells):
        for channel in range(inputs):
            for group in range(0, outputs, 8):
                at = ((cell * inputs + channel) * outputs + group) * LANES
                sums = _load_eight(dw, at)
                for tile in range(tiles):
                    for position in range(len(taps)):
                        source = taps[position, cell]
                        if source >= 0:
                            g = _load_eight(dz, ((tile * len(taps) + position) * outputs + group) * LANES)
                            value = load(x, ((tile * positions + source) * inputs + channel) * LANES)
                            sums = accumulate(sums, g, value)
                _store_eight(dw, at, sums)


@compiled
def backward(
    g: Array, z: Array, terms: Array, source: Array, source_terms: Array, weight: Array, taps: Array, counts: Array,
    x: Array, dz: Array, source_g: Array, sums: Array, dw: Array,
) -> None:  # fmt: skip
    """From ``g``, the gradient behind this layer's ReLU, fill ``source_g``, the same for the layer before.

    Adds the sums of ``source_g`` and ``source_g * source`` to ``sums``, and the weight's gradient to ``dw``.
    ``x`` and ``dz`` are scratch space for a few tiles.
    """
    for first in range(0, len(z), len(dz)):
        tiles = min(len(dz), len(z) - first)
        for slot in range(tiles):
            tile = first + slot
            _norm_backward(g[tile], z[tile], load(counts, tile * LANES), terms, dz[slot])
            _activate(source[tile], source_terms, x[slot])
            input_backward(dz[slot], weight, taps, source_g[tile])
            gate_by(x[slot], source_g[tile])
            _add_moments(source_g[tile], source[tile], one(), sums)
        weight_backward(dz, x, taps, tiles, dw)
