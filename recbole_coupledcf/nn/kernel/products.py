"""A matrix product for use inside kernels, on a thread's own rows."""

from typing import Any

from numba import types

from recbole_coupledcf.nn.kernel.compiling import Strided2, kernel
from recbole_coupledcf.nn.kernel.lanes import HAS_AVX512, LANES, VECTOR, emit_fma, emit_full, intrinsic
from recbole_coupledcf.nn.kernel.private import array_data, cgutils

# The sums of a tile must fit the registers.
_ROWS = 6
_WIDE = 4 if HAS_AVX512 else 1


@intrinsic(prefer_literal=True)
def _add_tile(typing: Any, a: Any, b: Any, out: Any, numbers: Any, vectors: Any) -> Any:
    """Add to six rows and ``vectors * 16`` columns of the product. Rows past the ``last`` repeat it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a, b, out = (array_data(context, builder, *pair) for pair in zip(signature.args, args[:3], strict=False))
        first, last, column, depth, a_row, a_depth, b_row, out_row = cgutils.unpack_tuple(builder, args[3])

        def places(start: Any, row: Any, step: Any) -> list[Any]:
            at = builder.gep(start, [builder.add(builder.mul(row, step), column)])
            at = builder.bitcast(at, VECTOR.as_pointer())
            return [builder.gep(at, [column.type(number)]) for number in range(vectors.literal_value)]

        rows = [builder.add(first, first.type(row)) for row in range(_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        cells = [places(out, row, out_row) for row in rows]
        sums = [[cgutils.alloca_once_value(builder, builder.load(at, align=4)) for at in row] for row in cells]
        with cgutils.for_range(builder, depth) as loop:
            right = [builder.load(at, align=4) for at in places(b, loop.index, b_row)]
            for row, own in zip(rows, sums, strict=True):
                at = builder.add(builder.mul(row, a_row), builder.mul(loop.index, a_depth))
                left = emit_full(builder, builder.load(builder.gep(a, [at])))
                for factor, total in zip(right, own, strict=True):
                    builder.store(emit_fma(builder, left, factor, builder.load(total)), total)
        for row_cells, own in zip(cells, sums, strict=True):
            for at, total in zip(row_cells, own, strict=True):
                builder.store(builder.load(total), at, align=4)

    return types.none(a, b, out, numbers, vectors), emit


@kernel
def add_product(a: Strided2, b: Strided2, out: Strided2) -> None:
    """``out += a @ b``. ``a`` may have any strides. The others' rows are contiguous, and a multiple of 16 long."""
    steps = (a.strides[0] // 4, a.strides[1] // 4, b.strides[0] // 4, out.strides[0] // 4)
    rows, columns = out.shape
    column = 0
    while column < columns:
        wide = _WIDE > 1 and columns - column >= _WIDE * LANES
        for first in range(0, rows, _ROWS):
            numbers = (first, rows - 1, column, len(b), *steps)
            if wide:
                _add_tile(a, b, out, numbers, _WIDE)
            else:
                _add_tile(a, b, out, numbers, 1)
        column += _WIDE * LANES if wide else LANES


def padded(count: int) -> int:
    """The next multiple of 16."""
    return -(-count // LANES) * LANES
