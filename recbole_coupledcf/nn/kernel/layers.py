"""One layer of the explicit branch over a whole batch, shared among threads. ``loops.py`` has the layouts."""

from typing import Any

import numpy as np
from numba import prange

from recbole_coupledcf.nn.kernel import loops
from recbole_coupledcf.nn.kernel.lanes import LANES
from recbole_coupledcf.nn.kernel.private import cached_njit
from recbole_coupledcf.nn.kernel.threads import add_lanes, aligned, share, threaded, total, zeroed

Array = np.ndarray
_SCRATCH_VECTORS = 256  # 16 kB, which stays in the first-level cache


@cached_njit()
def tiles_of(tiles: int, positions: int, channels: int) -> Array:
    return aligned(tiles * positions * channels * LANES).reshape(tiles, positions, channels, LANES)


@threaded
def forward(parts: int, source: Array, terms: Array, weight: Array, taps: Array, counts: Array) -> tuple[Array, Array]:
    """The raw output, and ``[2, channels]``: its sums and its sums of squares, weighted by the ``counts``."""
    tiles, positions, inputs, _ = source.shape
    z, sums = tiles_of(tiles, len(taps), weight.shape[2]), np.empty((parts, 2 * weight.shape[2]), np.float32)
    for part in prange(parts):
        own = share(np.int64(part), parts, tiles)
        scratch, lanes = tiles_of(1, positions, inputs), zeroed(sums.shape[1] * LANES).reshape(2, -1, LANES)
        loops.forward(source[own], terms, weight, taps, counts[own.start * LANES :], scratch, z[own], lanes)
        add_lanes(lanes, sums[part])
    return z, total(sums).reshape(2, -1)


@threaded
def backward(
    parts: int, g: Array, z: Array, terms: Array, source: Array, source_terms: Array, weight: Array, taps: Array,
    counts: Array,
) -> Any:  # fmt: skip
    """The gradient behind the source's ReLU, the sums of that and of that times the source, and the weight's."""
    (tiles, positions, inputs, _), (cells, _, outputs) = source.shape, weight.shape
    source_g, sums = tiles_of(tiles, positions, inputs), np.empty((parts, 2 * inputs), np.float32)
    dw = np.empty((parts, weight.size), np.float32)
    held = max(1, _SCRATCH_VECTORS // (len(taps) * outputs))
    for part in prange(parts):
        own = share(np.int64(part), parts, tiles)
        lanes = zeroed(2 * inputs * LANES).reshape(2, inputs, LANES)
        dw_lanes = zeroed(weight.size * LANES).reshape(cells, inputs, outputs, LANES)
        loops.backward(
            g[own], z[own], terms, source[own], source_terms, weight, taps, counts[own.start * LANES :],
            tiles_of(held, positions, inputs), tiles_of(held, len(taps), outputs), source_g[own], lanes, dw_lanes,
        )  # fmt: skip
        add_lanes(lanes, sums[part])
        add_lanes(dw_lanes, dw[part])
    return source_g, total(sums).reshape(2, -1), total(dw).reshape(weight.shape)


@cached_njit(error_model="numpy")
def normalise(sums: Array, values: float, norm: Any, terms: Array) -> Array:
    """Set the scale and shift of batch normalisation, and return ``[2, channels]``: the mean and 1 / deviation.

    With ``values`` for each channel, it uses the batch's statistics and tracks them. With 0, it uses those tracked.
    """
    weight, bias, means, variances, batches, eps, momentum = norm
    found = np.empty((2, len(weight)))
    for channel in range(len(weight)):
        mean, variance = np.float64(means[channel]), np.float64(variances[channel])
        if values:
            mean = sums[0, channel] / values
            variance = max(sums[1, channel] / values - mean**2, np.float64(0))
            means[channel] += momentum * (mean - means[channel])
            variances[channel] += momentum * (variance * values / max(values - 1, 1) - variances[channel])
        found[0, channel], found[1, channel] = mean, (variance + eps) ** -0.5
        terms[0, channel] = found[1, channel] * weight[channel]
        terms[1, channel] = bias[channel] - mean * terms[0, channel]
    batches[0] += values > 0
    return found


@cached_njit(error_model="numpy")
def normalise_backward(sums: Array, values: float, found: Array, terms: Array) -> tuple[Array, Array]:
    """The gradients of batch normalisation's weight and bias, from the sums of ``g`` and ``g * z``."""
    d_weight = np.empty(sums.shape[1], np.float32)
    for channel in range(len(d_weight)):
        mean, inverse = found[0, channel], found[1, channel]
        d_weight[channel] = (sums[1, channel] - mean * sums[0, channel]) * inverse
        if values:  # the batch's own mean and variance depend on z too
            terms[3, channel] = -terms[0, channel] * inverse * d_weight[channel] / values
            terms[2, channel] = -terms[0, channel] * sums[0, channel] / values - terms[3, channel] * mean
    return d_weight, sums[0]
