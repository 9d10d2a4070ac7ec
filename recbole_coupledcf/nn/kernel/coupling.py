"""``Coupling.forward`` on the compiled loops, with gradients."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from recbole_coupledcf.nn.coupling import Coupling, track_statistics
from recbole_coupledcf.nn.kernel import loops
from recbole_coupledcf.nn.kernel.lanes import LANES

Array = np.ndarray
_SCRATCH_VECTORS = 256  # 16 kB, which stays in the first-level cache


@cache
def _taps(side: int, kernel: int, padding: int) -> Array:
    grid = np.pad(np.arange(side * side).reshape(side, side), padding, constant_values=-1)
    return np.lib.stride_tricks.sliding_window_view(grid, (kernel, kernel)).reshape(-1, kernel * kernel).copy()


def _empty(*shape: int) -> Array:
    """A float32 array that starts on a cache line."""
    size = math.prod(shape)
    memory = np.empty(size + LANES, np.float32)
    start = -memory.__array_interface__["data"][0] // 4 % LANES
    return memory[start : start + size].reshape(shape)


def _zeros(*shape: int) -> Array:
    array = _empty(*shape)
    array.fill(0)
    return array


def _to_tiles(rows: Array) -> Array:
    """``[n, size] -> [tiles, size, 16]``, with rows of zeros to fill the last tile."""
    padded = np.zeros((-(-len(rows) // LANES) * LANES, rows.shape[1]), np.float32)
    padded[: len(rows)] = rows
    return padded.reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1).copy()


def _to_rows(tiles: Array, count: int) -> Tensor:
    return torch.from_numpy(tiles.transpose(0, 2, 1).reshape(-1, tiles.shape[1])[:count])


@dataclass
class _Stage:
    """Raw values ``z`` and the ``terms`` that normalise them before the next layer's ReLU."""

    z: Array
    terms: Array

    @classmethod
    def of(cls, z: Array) -> "_Stage":
        terms = np.zeros((4, z.shape[2]), np.float32)
        terms[0] = 1
        return cls(z, terms)


class _Layer:
    """One convolution over a stage. A dense layer is a convolution with one output position."""

    def __init__(self, source: _Stage, weight: Array, taps: Array, counts: Array) -> None:
        self.source, self.weight, self.taps, self.counts = source, np.ascontiguousarray(weight), taps, counts
        channels = weight.shape[2]
        self.out = _Stage.of(_empty(len(source.z), len(taps), channels, LANES))
        self.sums = _zeros(2, channels, LANES)
        self.x = _empty(max(1, _SCRATCH_VECTORS // (len(taps) * channels)), *source.z.shape[1:])
        loops.forward(source.z, source.terms, self.weight, taps, counts, self.x, self.out.z, self.sums)

    def normalise(self, norm: nn.BatchNorm2d) -> None:
        self.values = float(self.counts.sum()) * len(self.taps) if norm.training else 0
        if norm.training:
            self.mean, square = self.sums.sum(-1, dtype=np.float64) / self.values
            variance = np.maximum(square - self.mean**2, 0)
            mean_and_variance = torch.from_numpy(np.array([self.mean, variance], np.float32))
            track_statistics(norm, mean_and_variance[0], mean_and_variance[1], self.values)
        else:
            assert norm.running_mean is not None and norm.running_var is not None
            self.mean, variance = norm.running_mean.numpy(), norm.running_var.numpy()
        self.inverse_std = (variance + norm.eps) ** -0.5
        self.out.terms[0] = self.inverse_std * norm.weight.detach().numpy()
        self.out.terms[1] = norm.bias.detach().numpy() - self.mean * self.out.terms[0]

    def normalise_backward(self, sums: Array) -> tuple[Array, Array]:
        """The gradients of batch normalisation's weight and bias, from the sums of ``g`` and ``g * z``."""
        d_bias, g_times_z = sums.sum(-1, dtype=np.float64)
        d_weight = (g_times_z - self.mean * d_bias) * self.inverse_std
        if self.values:  # the batch's own mean and variance depend on z too
            terms = self.out.terms
            terms[3] = -terms[0] * self.inverse_std * d_weight / self.values
            terms[2] = -terms[0] * d_bias / self.values - terms[3] * self.mean
        return d_weight, d_bias

    def backward(self, g: Array) -> tuple[Array, Array, Array]:
        """The gradient behind the source's ReLU, its sums for ``normalise_backward``, and the weight's gradient."""
        out, source = self.out, self.source
        dz, source_g = _empty(len(self.x), *out.z.shape[1:]), _empty(*source.z.shape)
        sums, dw = _zeros(2, *source.z.shape[2:]), _zeros(*self.weight.shape, LANES)
        loops.backward(
            g, out.z, out.terms, source.z, source.terms, self.weight, self.taps, self.counts,
            self.x, dz, source_g, sums, dw,
        )  # fmt: skip
        return source_g, sums, dw @ np.ones(LANES, np.float32)


class _Couple(torch.autograd.Function):
    """From ``u`` and ``v`` to the first linear layer of the explicit MLP, less its bias.

    ``u`` and ``v`` come out of a ReLU, so the loops may treat their product like any other layer's output: one more
    ReLU changes no value, and blocks only gradients that the encoders' own would block.
    """

    @staticmethod
    def forward(
        ctx: Any, coupling: Coupling, counts: Tensor | None, u: Tensor, v: Tensor, *parameters: Tensor
    ) -> Tensor:
        ctx.u, ctx.v = _to_tiles(u.detach().numpy()), _to_tiles(v.detach().numpy())
        tiles, size = len(ctx.u), u.shape[1]
        weights = np.zeros(tiles * LANES, np.float32)  # filler rows count for nothing
        weights[: len(u)] = 1 if counts is None else counts.numpy()
        matrix = _empty(tiles, size * size, 1, LANES)
        loops.outer(ctx.u, ctx.v, matrix)

        stage, ctx.convolutions = _Stage.of(matrix), []
        for block in coupling.blocks():
            kernel = block.conv.weight.detach().numpy().transpose(2, 3, 1, 0)
            taps = _taps(block.input_side, block.kernel, block.padding)
            layer = _Layer(stage, kernel.reshape(-1, *kernel.shape[2:]), taps, weights)
            layer.normalise(block.norm)
            ctx.convolutions.append(layer)
            stage = layer.out

        dense = parameters[0].detach().numpy().T
        vectors = [stage] if ctx.convolutions else []
        if coupling.global_:
            vectors.append(_Stage.of(matrix.reshape(tiles, 1, -1, LANES)))
        ctx.dense = []
        for vector in vectors:
            _, positions, channels, _ = vector.z.shape
            part, dense = dense[: positions * channels], dense[positions * channels :]
            taps = np.arange(positions).reshape(1, -1)
            ctx.dense.append(_Layer(vector, part.reshape(positions, channels, -1), taps, weights))
        return _to_rows(np.add.reduce([layer.out.z[:, 0] for layer in ctx.dense]), len(u))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        count, width = grads[0].shape
        top = _to_tiles(grads[0].numpy()).reshape(-1, 1, width, LANES)
        du, dv = np.zeros_like(ctx.u), np.zeros_like(ctx.v)
        dense: list[Array] = []
        blocks: list[Array] = []
        for index, layer in enumerate(ctx.dense):
            g, sums, dw = layer.backward(top)
            dense.append(dw.reshape(-1, width))
            for convolution in reversed(ctx.convolutions if index == 0 else []):
                d_norm = convolution.normalise_backward(sums)
                g, sums, dw = convolution.backward(g)
                kernel = math.isqrt(len(dw))
                blocks = [dw.reshape(kernel, kernel, *dw.shape[1:]).transpose(3, 2, 0, 1), *d_norm, *blocks]
            loops.outer_backward(g, ctx.u, ctx.v, du, dv)
        parameters = (torch.from_numpy(np.array(grad, np.float32, order="C")) for grad in [np.vstack(dense).T, *blocks])
        return None, None, _to_rows(du, count), _to_rows(dv, count), *parameters


def compiled_coupling(coupling: Coupling, u: Tensor, v: Tensor, counts: Tensor | None) -> Tensor:
    """The same as ``coupling(u, v, counts)``."""
    first = coupling.mlp.linears()[0]
    blocks = [part for block in coupling.blocks() for part in (block.conv.weight, block.norm.weight, block.norm.bias)]
    x = _Couple.apply(coupling, counts, u, v, first.weight, *blocks)
    return coupling.mlp((x + first.bias).relu_(), start=1)
