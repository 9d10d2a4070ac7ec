"""``Coupling.forward`` on the compiled loops, with gradients."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_coupledcf.models.coupledcf.coupling import ConvBlock, Coupling
from recbole_coupledcf.models.coupledcf.kernels import layers
from recbole_coupledcf.nn.kernel.compiling import arrays, empty, zeros
from recbole_coupledcf.nn.kernel.lanes import LANES
from recbole_coupledcf.nn.kernel.threads import parts_for, total

Array = np.ndarray
_TILES_FOR_A_THREAD = 12
_SCRATCH_VECTORS = 256  # 16 kB, which stays in the first-level cache


def _convolution_taps(block: ConvBlock) -> Array:
    side = block.input_side
    grid = np.arange(side * side * block.conv.in_channels).reshape(side, side, -1)
    grid = np.pad(grid, [(block.padding,) * 2] * 2 + [(0, 0)], constant_values=-1)
    window = (block.kernel, block.kernel, grid.shape[2])
    return np.lib.stride_tricks.sliding_window_view(grid, window).reshape(-1, np.prod(window)).copy()


def rows_to_tiles(rows: Array) -> Array:
    """``[n, size] -> [tiles, size, 16]``, with rows of zeros to fill the last tile."""
    if extra := -len(rows) % LANES:
        rows = np.pad(rows, ((0, extra), (0, 0)))
    return rows.reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1).copy()


def tiles_to_rows(tiles: Array) -> Array:
    return tiles.transpose(0, 2, 1).copy().reshape(-1, tiles.shape[1])


def _plain_terms(channels: int) -> Array:
    terms = np.zeros((4, channels), np.float32)
    terms[0] = 1
    return terms


class _Space:
    """A layer's outputs and working space, for up to that many ``tiles`` in that many ``parts``."""

    def __init__(self, tiles: int, parts: int, source: tuple[int, ...], taps: Array, outputs: int) -> None:
        self.tiles = tiles
        self.parts = parts
        held = max(1, _SCRATCH_VECTORS // (len(taps) * outputs))
        inputs = source[1]
        self.z = empty(tiles, len(taps), outputs, LANES)
        self.source_g = empty(tiles, *source)
        self.x = empty(parts, held, *source)
        self.dz = empty(parts, held, len(taps), outputs, LANES)
        shifted = [np.where(taps < 0, -1, taps + slot * source[0] * inputs) for slot in range(held)]
        self.sources = np.concatenate(shifted).T.copy()
        self.output_lanes = zeros(parts, 2, outputs, LANES)
        self.output_sums = empty(parts, 2 * outputs)
        self.input_lanes = zeros(parts, 2, inputs, LANES)
        self.input_sums = empty(parts, 2 * inputs)
        self.dw_lanes = zeros(parts, taps.shape[1], outputs, LANES)
        self.dw = empty(parts, taps.shape[1] * outputs)


class _Layer:
    """One convolution. A dense layer is a convolution with one output position.

    ``view`` is a view of its weight with the outputs last, and ``terms`` normalise its raw output ``z`` before the
    next layer's ReLU. What it returns is valid until the next batch.
    """

    def __init__(self, view: Array, taps: Array, source_terms: Array) -> None:
        self.view = view
        self.taps = taps
        self.source_terms = source_terms
        self.terms = _plain_terms(view.shape[-1])
        self.space: _Space | None = None

    def forward(self, source: Array, counts: Array) -> Array:
        tiles = len(source)
        parts = parts_for(tiles // _TILES_FOR_A_THREAD)
        if self.space is None or tiles > self.space.tiles or parts != self.space.parts:
            self.space = _Space(tiles, parts, source.shape[1:], self.taps, self.view.shape[-1])
        space = self.space
        weight = self.view.copy().reshape(-1, self.view.shape[-1])
        self.inputs = (source, self.source_terms, weight, self.taps, counts)
        self.z = space.z[:tiles]
        layers.forward(parts, *self.inputs, space.x, space.output_lanes, self.z, space.output_sums)
        self.sums = total(space.output_sums)
        return self.z

    def backward(self, g: Array) -> tuple[Array, Array, Array]:
        """The gradient behind the source's ReLU, the sums of that and of that times the source, and the weight's."""
        space = self.space
        assert space
        source_g = space.source_g[: len(g)]
        scratch = (space.sources, space.x, space.dz, space.input_lanes, space.dw_lanes)
        layers.backward(
            space.parts, g, self.z, self.terms, *self.inputs, *scratch, source_g, space.input_sums, space.dw
        )
        return source_g, total(space.input_sums), total(space.dw).reshape(self.view.shape)


class _Block(_Layer):
    """A convolution with its batch normalisation."""

    def __init__(self, block: ConvBlock, source_terms: Array) -> None:
        view = block.conv.weight.detach().numpy().transpose(2, 3, 1, 0)
        super().__init__(view, _convolution_taps(block), source_terms)
        self.norm = block.norm
        self.state = {name: tensor.numpy() for name, tensor in block.norm.state_dict().items()}
        self.moments = np.empty((2, block.conv.out_channels))

    def forward(self, source: Array, counts: Array) -> Array:
        z = super().forward(source, counts)
        running = (self.state["running_mean"], self.state["running_var"])
        if self.norm.training:
            self.values = float(counts.sum()) * len(self.taps)
            layers.track(self.sums, self.values, self.norm.momentum, *running, self.moments)
            self.state["num_batches_tracked"] += 1
        else:
            self.values = 0.0
            self.moments[:] = running
        layers.normalise(self.moments, self.norm.eps, self.state["weight"], self.state["bias"], self.terms)
        return z

    def norm_backward(self, sums: Array) -> list[Array]:
        """The gradients of the normalisation's weight and bias, from the next layer's ``sums``."""
        layers.normalise_backward(sums, self.values, self.moments, self.norm.eps, self.terms)
        channels = len(sums) // 2
        return [sums[channels:], sums[:channels]]


class CouplingPass:
    """From ``u`` and ``v`` to the first linear layer of the explicit MLP, less its bias, and back. All are in tiles.

    ``u`` and ``v`` come out of a ReLU, so the loops may treat their product like any other layer's output: one more
    ReLU changes no value, and blocks only gradients that the encoders' own would block.
    """

    def __init__(self, coupling: Coupling) -> None:
        first = coupling.mlp.linears()[0]
        self.parameters = [first.weight]
        self.blocks: list[_Block] = []
        terms = _plain_terms(1)
        for block in coupling.blocks():
            self.blocks.append(_Block(block, terms))
            self.parameters += [block.conv.weight, block.norm.weight, block.norm.bias]
            terms = self.blocks[-1].terms
        local_size = len(self.blocks[-1].taps) * terms.shape[1] if self.blocks else 0
        local, global_ = np.split(first.weight.detach().numpy().T, [local_size])
        self.local = _Layer(local, np.arange(len(local))[None], terms) if len(local) else None
        self.global_ = _Layer(global_, np.arange(len(global_))[None], _plain_terms(1)) if len(global_) else None

    def forward(self, u: Array, v: Array, counts: Array) -> Array:
        """``counts`` says how many rows each lane stands for, with 0 for those that fill the last tile."""
        self.u = u
        self.v = v
        matrix = empty(len(u), u.shape[1] ** 2, 1, LANES)
        layers.outer(u, v, matrix)
        outputs = []
        if self.local:
            x = matrix
            for block in self.blocks:
                x = block.forward(x, counts)
            outputs.append(self.local.forward(x, counts))
        if self.global_:
            outputs.append(self.global_.forward(matrix, counts))
        return sum(outputs[1:], outputs[0])[:, 0]

    def backward(self, top: Array) -> tuple[Array, Array, list[Array]]:
        """The gradients of ``u``, of ``v`` and of the ``parameters``. The last are not all contiguous."""
        du = np.zeros(self.u.shape, np.float32)
        dv = np.zeros(self.v.shape, np.float32)
        dense: list[Array] = []
        blocks: list[Array] = []
        if self.local:
            g, sums, dw = self.local.backward(top[:, None])
            dense.append(dw)
            for block in reversed(self.blocks):
                d_norm = block.norm_backward(sums)
                g, sums, dw = block.backward(g)
                blocks = [dw.transpose(3, 2, 0, 1), *d_norm, *blocks]
            layers.outer_backward(g, self.u, self.v, du, dv)
        if self.global_:
            g, _, dw = self.global_.backward(top[:, None])
            dense.append(dw)
            layers.outer_backward(g, self.u, self.v, du, dv)
        return du, dv, [np.concatenate(dense).T, *blocks]


class _Couple(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, run: CouplingPass, counts: Tensor | None, u: Tensor, v: Tensor, *parameters: Tensor
    ) -> Tensor:
        ctx.run = run
        u_tiles, v_tiles = map(rows_to_tiles, arrays(u, v))
        weights = np.zeros(len(u_tiles) * LANES, np.float32)
        weights[: len(u)] = 1 if counts is None else counts.numpy()
        return torch.from_numpy(tiles_to_rows(run.forward(u_tiles, v_tiles, weights))[: len(u)])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        du, dv, parameters = ctx.run.backward(rows_to_tiles(grads[0].numpy()))
        vectors = [tiles_to_rows(tiles)[: len(grads[0])] for tiles in (du, dv)]
        return None, None, *(torch.from_numpy(grad.copy()) for grad in (*vectors, *parameters))


def compiled_coupling(coupling: Coupling, u: Tensor, v: Tensor, counts: Tensor | None) -> Tensor:
    """The same as ``coupling(u, v, counts)``."""
    run = CouplingPass(coupling)
    x = _Couple.apply(run, counts, u, v, *run.parameters)
    return coupling.mlp((x + coupling.mlp.linears()[0].bias).relu_(), start=1)
