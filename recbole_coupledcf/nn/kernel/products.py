"""A matrix product for use inside kernels, on a thread's own rows."""

from typing import Any

from numba import types

from recbole_coupledcf.nn.kernel.compiling import Strided2, kernel
from recbole_coupledcf.nn.kernel.lanes import HAS_AVX512, LANES, VECTOR, emit_fma, emit_full, intrinsic
from recbole_coupledcf.nn.kernel.private import array_data, cgutils

# The product is computed a tile at a time, and the sums of a tile must fit the registers.
_TILE_ROWS = 6
_WIDE_TILE_VECTORS = 4 if HAS_AVX512 else 1
_FLOAT_BYTES = 4


@intrinsic(prefer_literal=True)
def _add_tile(typing: Any, a: Any, b: Any, out: Any, layout: Any, vectors: Any) -> Any:
    """Add six rows and ``vectors * 16`` columns of ``a @ b`` to ``out``. Rows past the last one repeat it.

    ``layout`` holds the tile's first row, the product's last row, the tile's first column and the length of ``b``.
    Then come the strides, in floats, of ``a``'s rows, ``a``'s columns, ``b``'s rows and ``out``'s rows.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a_data = array_data(context, builder, signature.args[0], args[0])
        b_data = array_data(context, builder, signature.args[1], args[1])
        out_data = array_data(context, builder, signature.args[2], args[2])
        first_row, last_row, first_column, depth, *strides = cgutils.unpack_tuple(builder, args[3])
        a_row_stride, a_column_stride, b_row_stride, out_row_stride = strides

        def vector_pointers(data: Any, row: Any, row_stride: Any) -> list[Any]:
            """Pointers to the tile's vectors in one row of a matrix."""
            offset = builder.add(builder.mul(row, row_stride), first_column)
            first = builder.bitcast(builder.gep(data, [offset]), VECTOR.as_pointer())
            return [builder.gep(first, [first_column.type(index)]) for index in range(vectors.literal_value)]

        rows = [builder.add(first_row, first_row.type(row)) for row in range(_TILE_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in rows]
        out_pointers = [vector_pointers(out_data, row, out_row_stride) for row in rows]

        # sums = out[tile]
        sums = []
        for pointers in out_pointers:
            sums.append([cgutils.alloca_once_value(builder, builder.load(pointer, align=4)) for pointer in pointers])

        # for k in range(depth): sums[row] += a[row, k] * b[k]
        with cgutils.for_range(builder, depth) as loop:
            b_pointers = vector_pointers(b_data, loop.index, b_row_stride)
            b_vectors = [builder.load(pointer, align=4) for pointer in b_pointers]
            for row, row_sums in zip(rows, sums, strict=True):
                offset = builder.add(builder.mul(row, a_row_stride), builder.mul(loop.index, a_column_stride))
                a_value = emit_full(builder, builder.load(builder.gep(a_data, [offset])))
                for b_vector, total in zip(b_vectors, row_sums, strict=True):
                    builder.store(emit_fma(builder, a_value, b_vector, builder.load(total)), total)

        # out[tile] = sums
        for pointers, row_sums in zip(out_pointers, sums, strict=True):
            for pointer, total in zip(pointers, row_sums, strict=True):
                builder.store(builder.load(total), pointer, align=4)

    return types.none(a, b, out, layout, vectors), emit


@kernel
def add_product(a: Strided2, b: Strided2, out: Strided2) -> None:
    """Add ``a [rows, depth] @ b [depth, columns]`` to ``out [rows, columns]``.

    ``a`` may have any strides. The others' rows are contiguous, and a multiple of 16 long.
    """
    strides = (
        a.strides[0] // _FLOAT_BYTES,
        a.strides[1] // _FLOAT_BYTES,
        b.strides[0] // _FLOAT_BYTES,
        out.strides[0] // _FLOAT_BYTES,
    )
    rows, columns = out.shape
    column = 0
    while column < columns:
        wide = _WIDE_TILE_VECTORS > 1 and columns - column >= _WIDE_TILE_VECTORS * LANES
        for first_row in range(0, rows, _TILE_ROWS):
            layout = (first_row, rows - 1, column, len(b), *strides)
            if wide:
                _add_tile(a, b, out, layout, _WIDE_TILE_VECTORS)
            else:
                _add_tile(a, b, out, layout, 1)
        column += _WIDE_TILE_VECTORS * LANES if wide else LANES


def padded(count: int) -> int:
    """The ``count`` rounded up to a multiple of 16."""
    return (count + LANES - 1) // LANES * LANES
