"""Ranking with a wide MLP whose first layer is a user's part plus an item's.

AVX-512 multiplies 16-bit integers twice as fast as floats. So each layer's inputs and weights are rounded to about 13
bits, five more than bfloat16 has, and their products are summed exactly. All else is float32. Two integers share the
place of one float, so every array is of float32 to Numba.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import prange, types
from torch import Tensor, nn

from recbole_coupledcf.nn.kernel.dense import clear
from recbole_coupledcf.nn.kernel.lanes import (
    LANES,
    VECTOR,
    add,
    fma,
    full,
    intrinsic,
    lane_max,
    lane_sum,
    larger,
    load,
    mul,
    store,
    zero,
)  # fmt: skip
from recbole_coupledcf.nn.kernel.private import array_data
from recbole_coupledcf.nn.kernel.products import ROWS, WIDE, compiled, make_tile, padded
from recbole_coupledcf.nn.kernel.threads import aligned, share, threaded

Array = np.ndarray
_ITEMS = 2 * ROWS  # that go through the layers together
_TOP_INPUT = 2**13 - 1
_TOP_WEIGHTS = 2**18  # for the sum of a unit's weights, so that no sum of products can overflow
_INT32, _INT16 = ir.IntType(32), ir.IntType(16)
_SUMS = ir.VectorType(_INT32, LANES)


def _emit_pairs(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    """Adds two products to each sum, in the form that LLVM turns into one instruction."""
    pairs = (builder.bitcast(each, ir.VectorType(_INT16, 2 * LANES)) for each in (a, b))
    products = builder.mul(*(builder.sext(each, ir.VectorType(_INT32, 2 * LANES)) for each in pairs))
    places = (ir.Constant(_SUMS, list(range(first, 2 * LANES, 2))) for first in (0, 1))
    both = builder.add(*(builder.shuffle_vector(products, products, each) for each in places))
    return builder.bitcast(builder.add(builder.bitcast(sums, _SUMS), both), VECTOR)


_wide_tile, _narrow_tile = make_tile(WIDE, _emit_pairs), make_tile(1, _emit_pairs)


@intrinsic
def _store_integers(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """``at`` counts 16-bit places."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        whole = builder.trunc(builder.fptosi(args[2], _SUMS), ir.VectorType(_INT16, LANES))
        start = builder.bitcast(array_data(context, builder, array, args[0]), _INT16.as_pointer())
        builder.store(whole, builder.bitcast(builder.gep(start, [args[1]]), whole.type.as_pointer()), align=2)

    return types.none(array, types.intp, value), emit


@intrinsic
def _as_floats(typing: Any, sums: Any) -> Any:
    return sums(sums), lambda context, builder, signature, args: builder.sitofp(builder.bitcast(args[0], _SUMS), VECTOR)


@compiled
def _layer(x: Array, top: float, inputs: int, outputs: int, weight: Array, terms: Array, scratch: Array) -> float:
    """Replace ``x [items, width]``, whose greatest number is ``top``, by the layer's output. Returns its greatest."""
    width, rounded, sums = x.shape[1], scratch[0], scratch[1]
    step = np.float32(max(top, 1e-20) / _TOP_INPUT)
    for row in range(0, x.size, width):
        for at in range(row, row + inputs, LANES):
            _store_integers(rounded, at, fma(load(x, at), full(np.float32(1) / step), full(0.5)))
    clear(sums)
    column = 0
    while column < outputs:
        wide = outputs - column >= WIDE * LANES
        for first in range(0, _ITEMS, ROWS):
            numbers = (first, _ITEMS - 1, column, inputs // 2, width // 2, 1, width, width)
            if wide:
                _wide_tile(rounded, weight, sums, numbers)
            else:
                _narrow_tile(rounded, weight, sums, numbers)
        column += WIDE * LANES if wide else LANES
    tops = zero()
    for at in range(0, outputs, LANES):
        scale, bias, own = mul(load(terms, at), full(step)), load(terms, width + at), zero()
        for row in range(_ITEMS):
            value = larger(fma(_as_floats(load(sums, row * width + at)), scale, bias), zero())
            store(x, row * width + at, value)
            own = larger(value, own)
        tops = larger(own, tops)
    return lane_max(tops)


@compiled
def _one_user(user: Array, items: Array, network: Any, scratch: Array, out: Array) -> None:
    (weights, terms, sizes, output), x, width = network, scratch[2], len(user)
    for first in range(0, len(items), _ITEMS):
        tops = zero()
        for at in range(0, sizes[0], LANES):
            own = zero()
            for row in range(_ITEMS):
                value = larger(add(load(items, (first + row) * width + at), load(user, at)), zero())
                store(x, row * width + at, value)
                own = larger(value, own)
            tops = larger(own, tops)
        top = lane_max(tops)
        for layer in range(len(weights)):
            top = _layer(x, top, sizes[layer], sizes[layer + 1], weights[layer], terms[layer], scratch)
        for row in range(_ITEMS):
            total = zero()
            for at in range(0, sizes[-1], LANES):
                total = fma(load(x, row * width + at), load(output, at), total)
            out[first + row] = lane_sum(total)


@threaded
def _scores(parts: int, users: Array, items: Array, weights: Array, terms: Array, sizes: Array, output: Array) -> Array:
    out = np.empty((len(users), len(items)), np.float32)
    for part in prange(parts):
        own, scratch = (
            share(np.int64(part), parts, len(users)),
            aligned(3 * _ITEMS * len(output)).reshape(3, _ITEMS, -1),
        )
        for user in range(own.start, own.stop):
            _one_user(users[user], items, (weights, terms, sizes, output), scratch, out[user])
    return out


class IntegerMLP:
    """``[users, items]``: ReLU of the two parts' sum, through the ``layers`` with their ReLUs, times ``output``."""

    @torch.no_grad()
    def __init__(self, item_part: Tensor, layers: Sequence[nn.Linear], output: Tensor) -> None:
        sizes = np.array([padded(size) for size in (item_part.shape[1], *(layer.out_features for layer in layers))])
        self.count, self.width = len(item_part), (width := int(sizes.max()))
        weights, terms = torch.zeros(len(layers), width, width, dtype=torch.int16), torch.zeros(len(layers), 2, width)
        for whole, (steps, bias), layer in zip(weights, terms, layers, strict=True):
            size, (outputs, inputs) = layer.weight.abs(), layer.weight.shape
            step = torch.maximum(size.sum(1) / (_TOP_WEIGHTS - inputs), size.amax(1) / (2**15 - 2)).clamp(min=1e-30)
            whole[:outputs, :inputs] = (layer.weight / step[:, None]).round()
            steps[:outputs], bias[:outputs] = step, layer.bias
        pairs = weights.view(torch.int32).mT.contiguous().view(torch.float32)  # [layers, inputs / 2, outputs]
        items = self._wide(nn.functional.pad(item_part, (0, 0, 0, -self.count % _ITEMS)))
        self.arrays = items, pairs.numpy(), terms.numpy(), sizes, self._wide(output)

    def _wide(self, tensor: Tensor) -> Array:
        return nn.functional.pad(tensor.detach(), (0, self.width - tensor.shape[-1])).contiguous().numpy()

    def __call__(self, user_part: Tensor) -> Tensor:
        return torch.from_numpy(_scores(len(user_part), self._wide(user_part), *self.arrays))[:, : self.count]
