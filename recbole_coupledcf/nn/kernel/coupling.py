"""``Coupling.forward`` on the compiled loops, with gradients."""

from functools import cache, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_coupledcf.nn.coupling import ConvBlock, Coupling
from recbole_coupledcf.nn.kernel import layers, loops
from recbole_coupledcf.nn.kernel.lanes import LANES

Array = np.ndarray
_TILES_FOR_A_THREAD = 12


@cache
def _taps(side: int, kernel: int, padding: int) -> Array:
    grid = np.pad(np.arange(side * side).reshape(side, side), padding, constant_values=-1)
    return np.lib.stride_tricks.sliding_window_view(grid, (kernel, kernel)).reshape(-1, kernel * kernel).copy()


def _to_tiles(rows: Array) -> Array:
    """``[n, size] -> [tiles, size, 16]``, with rows of zeros to fill the last tile."""
    padded = np.zeros((-(-len(rows) // LANES) * LANES, rows.shape[1]), np.float32)
    padded[: len(rows)] = rows
    return padded.reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1).copy()


def _to_rows(tiles: Array, count: int) -> Tensor:
    return torch.from_numpy(tiles.transpose(0, 2, 1).reshape(-1, tiles.shape[1])[:count])


def _plain_terms(channels: int) -> Array:
    terms = np.zeros((4, channels), np.float32)
    terms[0] = 1
    return terms


class _Layer:
    """One convolution. A dense layer is a convolution with one output position.

    ``terms`` normalise its raw output ``z`` before the next layer's ReLU.
    """

    def __init__(self, weight: Array, taps: Array, source_terms: Array) -> None:
        self.view, self.taps, self.source_terms = weight, taps, source_terms
        self.terms = _plain_terms(weight.shape[-1])

    def forward(self, source: Array, counts: Array) -> Array:
        self.source, self.counts, self.parts = source, counts, len(source) // _TILES_FOR_A_THREAD
        self.weight = self.view.copy().reshape(-1, *self.view.shape[-2:])
        self.z, self.sums = layers.forward(self.parts, source, self.source_terms, self.weight, self.taps, counts)
        return self.z

    def backward(self, g: Array) -> tuple[Array, Array, Array]:
        return layers.backward(
            self.parts, g, self.z, self.terms, self.source, self.source_terms, self.weight, self.taps, self.counts
        )


class _Block(_Layer):
    def __init__(self, block: ConvBlock, source_terms: Array) -> None:
        taps, self.norm = _taps(block.input_side, block.kernel, block.padding), block.norm
        super().__init__(block.conv.weight.detach().numpy().transpose(2, 3, 1, 0), taps, source_terms)
        self.state = (
            *(each.numpy().reshape(-1) for each in self.norm.state_dict().values()),
            self.norm.eps,
            self.norm.momentum,
        )

    def forward(self, source: Array, counts: Array) -> Array:
        z, self.values = super().forward(source, counts), float(counts.sum()) * len(self.taps) * self.norm.training
        self.statistics = layers.normalise(self.sums, self.values, self.state, self.terms)
        return z


class CouplingPass:
    """From ``u`` and ``v`` to the first linear layer of the explicit MLP, less its bias, and back. All are in tiles.

    ``u`` and ``v`` come out of a ReLU, so the loops may treat their product like any other layer's output: one more
    ReLU changes no value, and blocks only gradients that the encoders' own would block.
    """

    def __init__(self, coupling: Coupling) -> None:
        first, terms, self.blocks = coupling.mlp.linears()[0], _plain_terms(1), list[_Block]()
        self.parameters, self.dense, dense = [first.weight], list[_Layer](), first.weight.detach().numpy().T
        for block in coupling.blocks():
            self.blocks.append(_Block(block, terms))
            self.parameters += [block.conv.weight, block.norm.weight, block.norm.bias]
            terms = self.blocks[-1].terms
        if self.blocks:
            positions, channels = len(self.blocks[-1].taps), terms.shape[1]
            local, dense = np.split(dense, [positions * channels])
            self.dense.append(_Layer(local.reshape(positions, channels, -1), np.arange(positions)[None], terms))
        if coupling.global_:
            self.dense.append(_Layer(dense[None], np.arange(1)[None], _plain_terms(len(dense))))

    def forward(self, u: Array, v: Array, counts: Array) -> Array:
        """``counts`` says how many rows each lane stands for, with 0 for those that fill the last tile."""
        self.u, self.v = u, v
        x = matrix = layers.tiles_of(len(u), u.shape[1] ** 2, 1)
        loops.outer(u, v, matrix)
        for block in self.blocks:
            x = block.forward(x, counts)
        sources = [x] * bool(self.blocks) + [matrix.reshape(len(u), 1, -1, LANES)]
        return reduce(np.add, [each.forward(x, counts)[:, 0] for each, x in zip(self.dense, sources, strict=False)])

    def backward(self, top: Array) -> tuple[Array, Array, list[Array]]:
        """The gradients of ``u``, of ``v`` and of the ``parameters``."""
        du, dv, dense, blocks = np.zeros_like(self.u), np.zeros_like(self.v), [], list[Array]()
        for index, layer in enumerate(self.dense):
            g, sums, dw = layer.backward(top.reshape(layer.z.shape))
            dense.append(dw.reshape(-1, top.shape[1]))
            for block in reversed(self.blocks if index == 0 else []):
                d_norm = layers.normalise_backward(sums, block.values, block.statistics, block.terms)
                g, sums, dw = block.backward(g)
                blocks = [dw.reshape(block.view.shape).transpose(3, 2, 0, 1).copy(), *d_norm, *blocks]
            loops.outer_backward(g, self.u, self.v, du, dv)
        return du, dv, [np.concatenate(dense).T.copy(), *blocks]


class _Couple(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, run: CouplingPass, counts: Tensor | None, u: Tensor, v: Tensor, *parameters: Tensor
    ) -> Tensor:
        ctx.run, weights = run, np.zeros(-(-len(u) // LANES) * LANES, np.float32)
        weights[: len(u)] = 1 if counts is None else counts.numpy()
        return _to_rows(run.forward(_to_tiles(u.detach().numpy()), _to_tiles(v.detach().numpy()), weights), len(u))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        du, dv, parameters = ctx.run.backward(_to_tiles(grads[0].numpy()))
        return None, None, _to_rows(du, len(grads[0])), _to_rows(dv, len(grads[0])), *map(torch.from_numpy, parameters)


def compiled_coupling(coupling: Coupling, u: Tensor, v: Tensor, counts: Tensor | None) -> Tensor:
    """The same as ``coupling(u, v, counts)``."""
    run = CouplingPass(coupling)
    x = _Couple.apply(run, counts, u, v, *run.parameters)
    return coupling.mlp((x + coupling.mlp.linears()[0].bias).relu_(), start=1)
