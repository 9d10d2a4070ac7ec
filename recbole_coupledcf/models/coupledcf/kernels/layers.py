"""The layers of the explicit branch over a whole batch. ``loops.py`` has the layouts.

Each part of a threaded kernel has its own entry in the scratch arrays and in the sums, along their first dimension.
"""

import numpy as np

from recbole_coupledcf.models.coupledcf.kernels import loops
from recbole_coupledcf.nn.kernel.compiling import (
    Doubles2,
    Floats,
    Floats2,
    Floats3,
    Floats4,
    Floats5,
    Longs2,
    helper,
    kernel,
)
from recbole_coupledcf.nn.kernel.lanes import LANES, fma, lane_sum, load, mul, store, zero
from recbole_coupledcf.nn.kernel.threads import share, threaded

Array = np.ndarray


@kernel
def outer(u: Floats3, v: Floats3, x: Floats4) -> None:
    """``x[tile, i * size + j] = u[tile, i] * v[tile, j]``."""
    tiles, size, _ = u.shape
    for tile in range(tiles):
        for i in range(tile * size, (tile + 1) * size):
            for j in range(size):
                store(x, (i * size + j) * LANES, mul(load(u, i * LANES), load(v, (tile * size + j) * LANES)))


@kernel
def outer_backward(dx: Floats4, u: Floats3, v: Floats3, du: Floats3, dv: Floats3) -> None:
    """Add the gradients of ``outer`` to ``du`` and ``dv``."""
    tiles, size, _ = u.shape
    for tile in range(tiles):
        for i in range(tile * size, (tile + 1) * size):
            total = load(du, i * LANES)
            for j in range(size):
                grad = load(dx, (i * size + j) * LANES)
                at = (tile * size + j) * LANES
                total = fma(grad, load(v, at), total)
                store(dv, at, fma(grad, load(u, i * LANES), load(dv, at)))
            store(du, i * LANES, total)


@helper
def _empty_lanes(lanes: Array, sums: Array) -> None:
    """Fill ``sums`` with the sum of each vector of ``lanes``, and leave those zero for the next batch."""
    for cell in range(len(sums)):
        sums[cell] = lane_sum(load(lanes, cell * LANES))
        store(lanes, cell * LANES, zero())


@threaded
def forward(
    part: int,
    parts: int,
    source: Floats4,
    source_terms: Floats2,
    weight: Floats2,
    taps: Longs2,
    counts: Floats,
    x: Floats5,
    lanes: Floats4,
    z: Floats4,
    sums: Floats2,
) -> None:
    """Fill ``z``, and ``sums`` with each channel's sum and then its sum of squares, weighted by the ``counts``.

    ``x`` is scratch space. So is ``lanes``, which must be zero.
    """
    first, end = share(part, parts, len(z))
    for tile in range(first, end):
        loops.activate(source[tile], source_terms, x[part, 0])
        loops.convolve(x[part, 0], weight, taps, z[tile])
        loops.add_moments(z[tile], load(counts, tile * LANES), lanes[part])
    _empty_lanes(lanes[part], sums[part])


@threaded
def backward(
    part: int,
    parts: int,
    g: Floats4,
    z: Floats4,
    terms: Floats2,
    source: Floats4,
    source_terms: Floats2,
    weight: Floats2,
    taps: Longs2,
    counts: Floats,
    sources: Longs2,
    x: Floats5,
    dz: Floats5,
    lanes: Floats4,
    dw_lanes: Floats4,
    source_g: Floats4,
    sums: Floats2,
    dw: Floats2,
) -> None:
    """From ``g``, the gradient behind this layer's ReLU, fill ``source_g``, the same for the layer before.

    ``sums`` gets those of ``source_g`` and of ``source_g * source``, and ``dw`` the weight's gradient. ``x`` and ``dz``
    are scratch space for a few tiles. So are ``lanes`` and ``dw_lanes``, which must be zero.
    """
    first, end = share(part, parts, len(z))
    held = dz.shape[1]
    while first < end:
        tiles = min(held, end - first)
        for slot in range(tiles):
            tile = first + slot
            loops.norm_backward(g[tile], z[tile], load(counts, tile * LANES), terms, dz[part, slot])
            loops.input_backward(dz[part, slot], weight, taps, source_g[tile])
            loops.activate(source[tile], source_terms, x[part, slot])
            loops.activate_backward(x[part, slot], source[tile], source_g[tile], lanes[part])
        loops.weight_backward(dz[part], x[part], sources, tiles * len(taps), dw_lanes[part])
        first += tiles
    _empty_lanes(lanes[part], sums[part])
    _empty_lanes(dw_lanes[part], dw[part])


@kernel
def track(sums: Floats, values: float, momentum: float, means: Floats, variances: Floats, moments: Doubles2) -> None:
    """Fill ``moments`` with the means and variances of a batch that has that many ``values`` in each channel.

    The running ``means`` and ``variances`` move towards them.
    """
    channels = len(means)
    for channel in range(channels):
        mean = sums[channel] / values
        variance = max(sums[channels + channel] / values - mean * mean, 0.0)
        means[channel] += momentum * (mean - means[channel])
        variances[channel] += momentum * (variance * values / max(values - 1, 1.0) - variances[channel])
        moments[0, channel] = mean
        moments[1, channel] = variance


@kernel
def normalise(moments: Doubles2, eps: float, weight: Floats, bias: Floats, terms: Floats2) -> None:
    """Set batch normalisation's scale, ``weight / sqrt(variance + eps)``, and its shift, ``bias - mean * scale``."""
    for channel in range(len(weight)):
        terms[0, channel] = weight[channel] * (moments[1, channel] + eps) ** -0.5
        terms[1, channel] = bias[channel] - moments[0, channel] * terms[0, channel]


@kernel
def normalise_backward(sums: Floats, values: float, moments: Doubles2, eps: float, terms: Floats2) -> None:
    """Turn the ``sums`` of ``g`` and ``g * z`` into the gradients of batch normalisation's bias and weight.

    The batch's own mean and variance depend on ``z`` too, which sets the last two ``terms``. With 0 ``values``, the
    running statistics were used.
    """
    channels = terms.shape[1]
    for channel in range(channels):
        mean = moments[0, channel]
        inverse = (moments[1, channel] + eps) ** -0.5
        d_bias = sums[channel]
        d_weight = (sums[channels + channel] - mean * d_bias) * inverse
        sums[channels + channel] = d_weight
        if values:
            terms[3, channel] = -terms[0, channel] * inverse * d_weight / values
            terms[2, channel] = -terms[0, channel] * d_bias / values - terms[3, channel] * mean
