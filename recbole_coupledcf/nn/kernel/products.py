"""A matrix product for use inside kernels, on a thread's own rows."""

from typing import Any

import numpy as np
import torch
from numba import types

from recbole_coupledcf.nn.kernel.lanes import LANES, VECTOR, emit_fma, emit_full, intrinsic
from recbole_coupledcf.nn.kernel.private import array_data, cached_njit, cgutils, without_reference_counts

Array = np.ndarray
compiled = cached_njit(error_model="numpy", **without_reference_counts())
ROWS = 6
# The sums of a tile must fit the registers. Numba keeps its cache apart for each kind of processor.
WIDE = 4 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 1


def make_tile(vectors: int, emit_step: Any = emit_fma) -> Any:
    """Adds to ``ROWS`` rows and ``vectors * 16`` columns. Rows past the ``last`` repeat it."""

    @intrinsic
    def tile(typing: Any, a: Any, b: Any, out: Any, numbers: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            a, b, out = (array_data(context, builder, *pair) for pair in zip(signature.args, args[:3], strict=False))
            first, last, column, depth, a_row, a_depth, b_row, out_row = cgutils.unpack_tuple(builder, args[3])

            def vector(start: Any, row: Any, step: Any, number: int) -> Any:
                at = builder.add(builder.add(builder.mul(row, step), column), column.type(number * LANES))
                return builder.bitcast(builder.gep(start, [at]), VECTOR.as_pointer())

            rows = [builder.add(first, first.type(row)) for row in range(ROWS)]
            rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
            cells = [[vector(out, row, out_row, number) for number in range(vectors)] for row in rows]
            sums = [[cgutils.alloca_once_value(builder, builder.load(at, align=4)) for at in row] for row in cells]
            with cgutils.for_range(builder, depth) as loop:
                right = [builder.load(vector(b, loop.index, b_row, number), align=4) for number in range(vectors)]
                for row, own in zip(rows, sums, strict=True):
                    at = builder.add(builder.mul(row, a_row), builder.mul(loop.index, a_depth))
                    left = emit_full(builder, builder.load(builder.gep(a, [at])))
                    for factor, total in zip(right, own, strict=True):
                        builder.store(emit_step(builder, left, factor, builder.load(total)), total)
            for places, own in zip(cells, sums, strict=True):
                for at, total in zip(places, own, strict=True):
                    builder.store(builder.load(total), at, align=4)

        return types.none(a, b, out, numbers), emit

    return tile


_wide_tile, _narrow_tile = make_tile(WIDE), make_tile(1)
_ANY = types.Array(types.float32, 2, "A")


@cached_njit(signature_or_function=types.none(_ANY, _ANY, _ANY), **without_reference_counts())
def add_product(a: Array, b: Array, out: Array) -> None:
    """``out += a @ b``. ``a`` may have any strides. The others' rows are contiguous, and a multiple of 16 long."""
    steps = a.strides[0] // 4, a.strides[1] // 4, b.strides[0] // 4, out.strides[0] // 4
    (rows, columns), column = out.shape, 0
    while column < columns:
        wide = columns - column >= WIDE * LANES
        for first in range(0, rows, ROWS):
            numbers = (first, rows - 1, column, len(b), *steps)
            if wide:
                _wide_tile(a, b, out, numbers)
            else:
                _narrow_tile(a, b, out, numbers)
        column += WIDE * LANES if wide else LANES


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def arrays(*tensors: torch.Tensor) -> list[Array]:
    """As a kernel takes them."""
    return [tensor.detach().contiguous().numpy() for tensor in tensors]
