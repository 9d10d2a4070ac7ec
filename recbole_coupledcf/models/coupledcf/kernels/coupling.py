"""The fast form of ``Coupling.forward``, with gradients, on the compiled layers.

``CouplingPass`` has the equations. ``loops.py`` has the layouts of tiles, ``taps`` and ``terms``.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from recbole_coupledcf.models.coupledcf.coupling import ConvBlock, Coupling
from recbole_coupledcf.models.coupledcf.kernels import layers
from recbole_coupledcf.models.coupledcf.kernels.loops import SCALE
from recbole_coupledcf.nn.kernel.compiling import arrays, empty, zeros
from recbole_coupledcf.nn.kernel.lanes import LANES
from recbole_coupledcf.nn.kernel.threads import parts_for, sum_parts

Array = np.ndarray
_TILES_FOR_A_THREAD = 12
_SCRATCH_VECTORS = 256  # 16 kB, which stays in the first-level cache


def rows_to_tiles(rows: Array) -> Array:
    """Rows ``[n, size]`` as tiles ``[tiles, size, 16]``, with rows of zeros to fill the last tile."""
    extra_rows = -len(rows) % LANES
    if extra_rows:
        rows = np.pad(rows, ((0, extra_rows), (0, 0)))
    return rows.reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1).copy()


def tiles_to_rows(tiles: Array) -> Array:
    """Tiles ``[tiles, size, 16]`` as rows ``[tiles * 16, size]``."""
    return tiles.transpose(0, 2, 1).copy().reshape(-1, tiles.shape[1])


def _convolution_taps(block: ConvBlock) -> Array:
    """The ``taps`` of a convolution: the windows of an image that holds each input's own index."""
    side = block.input_side
    channels = block.conv.in_channels
    indices = np.arange(side * side * channels).reshape(side, side, channels)
    border = (block.padding, block.padding)
    indices = np.pad(indices, [border, border, (0, 0)], constant_values=-1)

    window_shape = (block.kernel, block.kernel, channels)
    windows = np.lib.stride_tricks.sliding_window_view(indices, window_shape)
    return windows.reshape(-1, np.prod(window_shape)).copy()


def _identity_terms(channels: int) -> Array:
    """The ``terms`` of a layer without normalisation."""
    terms = np.zeros((4, channels), np.float32)
    terms[SCALE] = 1
    return terms


class _Workspace:
    """A layer's outputs and scratch space, for up to that many ``tiles`` in that many ``parts``.

    ``input_shape`` is that of one tile of the input. The kernels in ``layers.py`` describe the arrays.
    """

    def __init__(self, tiles: int, parts: int, input_shape: tuple[int, ...], taps: Array, outputs: int) -> None:
        self.tiles = tiles
        self.parts = parts
        input_positions, inputs, _ = input_shape
        positions, kernel_size = taps.shape
        self.z = empty(tiles, positions, outputs, LANES)
        self.grad_y_in = empty(tiles, *input_shape)

        # The backward pass holds several tiles at a time, each in a slot, and needs the taps into all of them.
        slots = max(1, _SCRATCH_VECTORS // (positions * outputs))
        self.x = empty(parts, slots, *input_shape)
        self.grad_z = empty(parts, slots, positions, outputs, LANES)
        slot_size = input_positions * inputs
        slot_taps = [np.where(taps < 0, -1, taps + slot * slot_size) for slot in range(slots)]
        self.taps_t = np.concatenate(slot_taps).T.copy()

        # Each sum over the batch is taken lane by lane first, and then across the lanes.
        self.output_lanes = zeros(parts, 2, outputs, LANES)
        self.output_sums = empty(parts, 2 * outputs)
        self.input_lanes = zeros(parts, 2, inputs, LANES)
        self.input_sums = empty(parts, 2 * inputs)
        self.grad_weight_lanes = zeros(parts, kernel_size, outputs, LANES)
        self.grad_weight = empty(parts, kernel_size * outputs)


class _Layer:
    """One convolution. A dense layer is a convolution with one output position.

    ``weight`` is a view of its parameter with the outputs last. ``terms`` normalise its raw output ``z`` before the
    next layer's ReLU, and ``terms_in`` are those of the layer before. What it returns is valid until the next batch.
    """

    def __init__(self, weight: Array, taps: Array, terms_in: Array) -> None:
        self.weight = weight
        self.outputs = weight.shape[-1]
        self.taps = taps
        self.terms_in = terms_in
        self.terms = _identity_terms(self.outputs)
        self.space: _Workspace | None = None

    def forward(self, z_in: Array, counts: Array) -> Array:
        """The raw output ``z [tiles, positions, outputs, 16]``, from that of the layer before."""
        tiles = len(z_in)
        parts = parts_for(tiles // _TILES_FOR_A_THREAD)
        if self.space is None or tiles > self.space.tiles or parts != self.space.parts:
            self.space = _Workspace(tiles, parts, z_in.shape[1:], self.taps, self.outputs)
        space = self.space

        weight = self.weight.copy().reshape(-1, self.outputs)
        self.inputs = (z_in, self.terms_in, weight, self.taps, counts)
        self.z = space.z[:tiles]
        layers.forward(parts, *self.inputs, space.x, space.output_lanes, self.z, space.output_sums)
        self.sums = sum_parts(space.output_sums)
        return self.z

    def backward(self, grad_y: Array) -> tuple[Array, Array, Array]:
        """The gradients ``grad_y_in, sums, grad_weight``. The ``sums`` are for the layer before's normalisation.

        They hold each channel's sum of ``grad_y_in`` and then of ``grad_y_in * z_in``.
        """
        space = self.space
        assert space
        grad_y_in = space.grad_y_in[: len(grad_y)]
        scratch = (space.taps_t, space.x, space.grad_z, space.input_lanes, space.grad_weight_lanes)
        results = (grad_y_in, space.input_sums, space.grad_weight)
        layers.backward(space.parts, grad_y, self.z, self.terms, *self.inputs, *scratch, *results)

        sums = sum_parts(space.input_sums)
        grad_weight = sum_parts(space.grad_weight).reshape(self.weight.shape)
        return grad_y_in, sums, grad_weight


def _dense_layer(weight: Array, terms_in: Array) -> _Layer | None:
    """The layer of a ``weight [inputs, outputs]``, or None if it has no inputs."""
    if not len(weight):
        return None
    taps = np.arange(len(weight))[None]
    return _Layer(weight, taps, terms_in)


class _Block(_Layer):
    """A convolution with its batch normalisation."""

    def __init__(self, block: ConvBlock, terms_in: Array) -> None:
        weight = block.conv.weight.detach().numpy().transpose(2, 3, 1, 0)  # [kernel, kernel, inputs, outputs]
        super().__init__(weight, _convolution_taps(block), terms_in)
        self.norm = block.norm
        self.state = {name: tensor.numpy() for name, tensor in block.norm.state_dict().items()}
        self.moments = np.empty((2, block.conv.out_channels))

    def forward(self, z_in: Array, counts: Array) -> Array:
        """The raw output ``z``. It also sets the scale and shift in ``terms``, which the next layer applies."""
        z = super().forward(z_in, counts)
        running_statistics = (self.state["running_mean"], self.state["running_var"])
        if self.norm.training:
            self.samples = float(counts.sum()) * len(self.taps)
            layers.track_statistics(self.sums, self.samples, self.norm.momentum, *running_statistics, self.moments)
            self.state["num_batches_tracked"] += 1
        else:
            self.samples = 0.0
            self.moments[:] = running_statistics
        layers.normalise(self.moments, self.norm.eps, self.state["weight"], self.state["bias"], self.terms)
        return z

    def norm_backward(self, sums: Array) -> list[Array]:
        """The gradients of the normalisation's weight and bias, from the next layer's ``sums``.

        It completes the ``terms``, so it must come before ``backward``.
        """
        layers.normalise_backward(sums, self.samples, self.moments, self.norm.eps, self.terms)
        grad_bias = sums[: self.outputs]
        grad_weight = sums[self.outputs :]
        return [grad_weight, grad_bias]


class CouplingPass:
    """The coupling, from ``u`` and ``v`` to the first linear layer of the explicit MLP, less its bias, and back.

    It is tested against ``Coupling.forward``. All is in tiles. For one row, whose ``u`` and ``v`` are
    ``[attribute_size]``, and with that layer's weight split into ``W_local`` and ``W_global``::

        X = outer(u, v), which is the first block's x
        in each block:  z = convolution(x),  y = scale * z + shift,  the next x = ReLU(y)
        out = flatten(the last x) @ W_local + flatten(X) @ W_global             [explicit_hidden_size[0]]

    The gradients of the parameters are summed over the rows. Backwards::

        grad_W_local = outer(flatten(the last x), grad_out),  its grad_x = W_local @ grad_out,  and so for W_global
        in each block:  grad_y = (the next grad_x) * (y > 0)
                        grad_z = scale * grad_y + counts * (constant + slope * z)
                        grad_x[taps[position]] += weight @ grad_z[position]
                        grad_weight += outer(x[taps[position]], grad_z[position])
        grad_X = the first block's grad_x + the global vector's
        grad_u = grad_X @ v,  grad_v = grad_X.T @ u

    ``layers.normalise`` has the scale and shift. ``layers.normalise_backward`` has the constant and slope, and the
    gradients of the normalisation's own parameters.

    ``u`` and ``v`` come out of a ReLU, so the loops may treat their product like any other layer's output: one more
    ReLU changes no value, and blocks only gradients that the encoders' own would block.
    """

    def __init__(self, coupling: Coupling) -> None:
        first_linear = coupling.mlp.linears()[0]
        self.parameters = [first_linear.weight]
        self.blocks: list[_Block] = []
        terms = _identity_terms(1)
        local_size = 0
        for plain_block in coupling.blocks():
            block = _Block(plain_block, terms)
            self.blocks.append(block)
            self.parameters += [plain_block.conv.weight, plain_block.norm.weight, plain_block.norm.bias]
            terms = block.terms
            local_size = len(block.taps) * block.outputs

        weight_t = first_linear.weight.detach().numpy().T
        self.local = _dense_layer(weight_t[:local_size], terms)
        self.global_ = _dense_layer(weight_t[local_size:], _identity_terms(1))

    def forward(self, u: Array, v: Array, counts: Array) -> Array:
        """The output ``[tiles, size, 16]`` for ``u`` and ``v [tiles, attribute_size, 16]``.

        ``counts [tiles * 16]`` says how many rows each lane stands for, with 0 for those that fill the last tile.
        """
        self.u = u
        self.v = v
        tiles, attribute_size, _ = u.shape
        matrix = empty(tiles, attribute_size**2, 1, LANES)
        layers.outer(u, v, matrix)

        outputs = []
        if self.local:
            z = matrix
            for block in self.blocks:
                z = block.forward(z, counts)
            outputs.append(self.local.forward(z, counts))
        if self.global_:
            outputs.append(self.global_.forward(matrix, counts))
        out = outputs[0] if len(outputs) == 1 else outputs[0] + outputs[1]
        return out[:, 0]  # a dense layer's only position

    def backward(self, grad_out: Array) -> tuple[Array, Array, list[Array]]:
        """The gradients of ``u``, of ``v`` and of the ``parameters``. The last are not all contiguous."""
        grad_out = grad_out[:, None]  # a dense layer's only position
        grad_u = np.zeros(self.u.shape, np.float32)
        grad_v = np.zeros(self.v.shape, np.float32)
        grad_dense_weights: list[Array] = []
        grad_block_parameters: list[Array] = []

        if self.local:
            grad_y, sums, grad_weight = self.local.backward(grad_out)
            grad_dense_weights.append(grad_weight)
            for block in reversed(self.blocks):
                grad_norm = block.norm_backward(sums)
                grad_y, sums, grad_weight = block.backward(grad_y)
                grad_conv = grad_weight.transpose(3, 2, 0, 1)  # in torch's layout again
                grad_block_parameters = [grad_conv, *grad_norm, *grad_block_parameters]
            layers.outer_backward(grad_y, self.u, self.v, grad_u, grad_v)
        if self.global_:
            grad_matrix, _, grad_weight = self.global_.backward(grad_out)
            grad_dense_weights.append(grad_weight)
            layers.outer_backward(grad_matrix, self.u, self.v, grad_u, grad_v)

        grad_first_linear = np.concatenate(grad_dense_weights).T
        return grad_u, grad_v, [grad_first_linear, *grad_block_parameters]


class _CouplingFunction(torch.autograd.Function):
    """A ``CouplingPass`` under autograd, on rows instead of tiles: ``u, v [n, attribute_size] -> [n, size]``.

    The pass reads its ``parameters`` itself. They are arguments only so that autograd gives them their gradients.
    """

    @staticmethod
    def forward(
        ctx: Any, coupling_pass: CouplingPass, counts: Tensor | None, u: Tensor, v: Tensor, *parameters: Tensor
    ) -> Tensor:
        ctx.coupling_pass = coupling_pass
        rows = len(u)
        u_rows, v_rows = arrays(u, v)
        u_tiles = rows_to_tiles(u_rows)
        v_tiles = rows_to_tiles(v_rows)
        lane_counts = np.zeros(len(u_tiles) * LANES, np.float32)
        lane_counts[:rows] = 1 if counts is None else counts.numpy()

        out_tiles = coupling_pass.forward(u_tiles, v_tiles, lane_counts)
        return torch.from_numpy(tiles_to_rows(out_tiles)[:rows])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        grad_out = grads[0].numpy()
        rows = len(grad_out)
        grad_u, grad_v, grad_parameters = ctx.coupling_pass.backward(rows_to_tiles(grad_out))
        grad_inputs = [tiles_to_rows(grad_u)[:rows], tiles_to_rows(grad_v)[:rows], *grad_parameters]
        return None, None, *(torch.from_numpy(grad.copy()) for grad in grad_inputs)


def compiled_coupling(coupling: Coupling, u: Tensor, v: Tensor, counts: Tensor | None) -> Tensor:
    """The same as ``coupling(u, v, counts)``, which it is tested against. ``CouplingPass`` does most of it."""
    coupling_pass = CouplingPass(coupling)
    x = _CouplingFunction.apply(coupling_pass, counts, u, v, *coupling_pass.parameters)
    first_bias = coupling.mlp.linears()[0].bias
    return coupling.mlp((x + first_bias).relu_(), start=1)
