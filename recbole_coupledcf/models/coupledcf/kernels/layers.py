"""The layers of the explicit branch over a whole batch. ``loops.py`` has the layouts, and names ``x``, ``z`` and ``y``.

A name that ends in ``_in`` is that of the layer before. Each part of a threaded kernel has its own entry in the scratch
arrays and in the sums, along their first dimension.
"""

import numpy as np

from recbole_coupledcf.models.coupledcf.kernels import loops
from recbole_coupledcf.models.coupledcf.kernels.loops import CONSTANT, SCALE, SHIFT, SLOPE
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
from recbole_coupledcf.nn.kernel.threads import part_bounds, threaded

Array = np.ndarray

# The rows of ``moments [2, channels]``.
MEAN = 0
VARIANCE = 1


@kernel
def outer(u: Floats3, v: Floats3, x: Floats4) -> None:
    """Fill the coupling matrix: ``x[tile, i * size + j] = u[tile, i] * v[tile, j]``.

    ``u`` and ``v`` are ``[tiles, size, 16]``, and ``x`` is ``[tiles, size * size, 1, 16]``.
    """
    tiles, size, _ = u.shape
    for tile in range(tiles):
        for i in range(tile * size, (tile + 1) * size):
            for j in range(size):
                entry = mul(load(u, i * LANES), load(v, (tile * size + j) * LANES))
                store(x, (i * size + j) * LANES, entry)


@kernel
def outer_backward(grad_x: Floats4, u: Floats3, v: Floats3, grad_u: Floats3, grad_v: Floats3) -> None:
    """Add the gradients of ``outer``: ``grad_u[i] += grad_x[i, :] . v`` and ``grad_v[j] += grad_x[:, j] . u``."""
    tiles, size, _ = u.shape
    for tile in range(tiles):
        for i in range(tile * size, (tile + 1) * size):
            total = load(grad_u, i * LANES)
            for j in range(size):
                grad_entry = load(grad_x, (i * size + j) * LANES)
                at = (tile * size + j) * LANES
                total = fma(grad_entry, load(v, at), total)
                store(grad_v, at, fma(grad_entry, load(u, i * LANES), load(grad_v, at)))
            store(grad_u, i * LANES, total)


@helper
def _collect_lanes(lanes: Array, sums: Array) -> None:
    """Fill ``sums`` with the sum of each vector of ``lanes``, and leave those zero for the next batch."""
    for index in range(len(sums)):
        sums[index] = lane_sum(load(lanes, index * LANES))
        store(lanes, index * LANES, zero())


@threaded
def forward(
    part: int,
    parts: int,
    z_in: Floats4,
    terms_in: Floats2,
    weight: Floats2,
    taps: Longs2,
    counts: Floats,
    x: Floats5,
    lanes: Floats4,
    z: Floats4,
    sums: Floats2,
) -> None:
    """Fill ``z = convolution(ReLU(scale_in * z_in + shift_in))``.

    ``sums`` gets each channel's sum and then its sum of squares, weighted by the ``counts``. ``x`` is scratch space. So
    is ``lanes``, which must be zero.
    """
    first, end = part_bounds(part, parts, len(z))
    for tile in range(first, end):
        loops.activate(z_in[tile], terms_in, x[part, 0])
        loops.convolve(x[part, 0], weight, taps, z[tile])
        loops.add_moments(z[tile], load(counts, tile * LANES), lanes[part])
    _collect_lanes(lanes[part], sums[part])


@threaded
def backward(
    part: int,
    parts: int,
    grad_y: Floats4,
    z: Floats4,
    terms: Floats2,
    z_in: Floats4,
    terms_in: Floats2,
    weight: Floats2,
    taps: Longs2,
    counts: Floats,
    taps_t: Longs2,
    x: Floats5,
    grad_z: Floats5,
    lanes: Floats4,
    grad_weight_lanes: Floats4,
    grad_y_in: Floats4,
    sums: Floats2,
    grad_weight: Floats2,
) -> None:
    """From this layer's ``grad_y``, fill ``grad_y_in`` and ``grad_weight``.

    ``sums`` gets each channel's sum of ``grad_y_in`` and then of ``grad_y_in * z_in``. ``x`` and ``grad_z`` are scratch
    space for a few tiles. So are ``lanes`` and ``grad_weight_lanes``, which must be zero.
    """
    first, end = part_bounds(part, parts, len(z))
    slots = grad_z.shape[1]
    while first < end:
        tiles = min(slots, end - first)
        for slot in range(tiles):
            tile = first + slot
            loops.norm_backward(grad_y[tile], z[tile], load(counts, tile * LANES), terms, grad_z[part, slot])
            loops.input_backward(grad_z[part, slot], weight, taps, grad_y_in[tile])
            loops.activate(z_in[tile], terms_in, x[part, slot])
            loops.activate_backward(x[part, slot], z_in[tile], grad_y_in[tile], lanes[part])
        loops.weight_backward(grad_z[part], x[part], taps_t, tiles * len(taps), grad_weight_lanes[part])
        first += tiles
    _collect_lanes(lanes[part], sums[part])
    _collect_lanes(grad_weight_lanes[part], grad_weight[part])


@kernel
def track_statistics(
    sums: Floats, samples: float, momentum: float, running_mean: Floats, running_var: Floats, moments: Doubles2
) -> None:
    """Fill ``moments`` with a batch's means and variances, and move the running statistics towards them.

    ``sums`` are from ``forward``, over that many ``samples`` in each channel.
    """
    channels = len(running_mean)
    for channel in range(channels):
        mean = sums[channel] / samples
        variance = max(sums[channels + channel] / samples - mean * mean, 0.0)
        running_mean[channel] += momentum * (mean - running_mean[channel])
        running_var[channel] += momentum * (variance * samples / max(samples - 1, 1.0) - running_var[channel])
        moments[MEAN, channel] = mean
        moments[VARIANCE, channel] = variance


@kernel
def normalise(moments: Doubles2, eps: float, weight: Floats, bias: Floats, terms: Floats2) -> None:
    """Set batch normalisation's scale, ``weight / sqrt(variance + eps)``, and its shift, ``bias - mean * scale``."""
    for channel in range(len(weight)):
        terms[SCALE, channel] = weight[channel] * (moments[VARIANCE, channel] + eps) ** -0.5
        terms[SHIFT, channel] = bias[channel] - moments[MEAN, channel] * terms[SCALE, channel]


@kernel
def normalise_backward(sums: Floats, samples: float, moments: Doubles2, eps: float, terms: Floats2) -> None:
    """Turn the ``sums`` of ``grad_y`` and ``grad_y * z`` into the gradients of batch normalisation's bias and weight.

    The batch's own mean and variance depend on ``z`` too, which sets the last two ``terms``. In each channel::

        grad_bias = sum(grad_y)
        grad_weight = (sum(grad_y * z) - mean * grad_bias) / sqrt(variance + eps)
        slope = -scale * grad_weight / sqrt(variance + eps) / samples
        constant = -scale * grad_bias / samples - slope * mean

    With 0 ``samples``, the running statistics were used, and the ``terms`` stay as they are.
    """
    channels = terms.shape[1]
    for channel in range(channels):
        mean = moments[MEAN, channel]
        inverse_std = (moments[VARIANCE, channel] + eps) ** -0.5
        grad_bias = sums[channel]
        grad_weight = (sums[channels + channel] - mean * grad_bias) * inverse_std
        sums[channels + channel] = grad_weight
        if samples:
            terms[SLOPE, channel] = -terms[SCALE, channel] * inverse_std * grad_weight / samples
            terms[CONSTANT, channel] = -terms[SCALE, channel] * grad_bias / samples - terms[SLOPE, channel] * mean
