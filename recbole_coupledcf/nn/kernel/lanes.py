"""A vector of 16 floats for Numba.

LLVM maps it onto the processor's widest registers. Its own vectoriser does not keep the sums of a small convolution
in registers, which is where the speed comes from. Indices are flat offsets into C-ordered float32 arrays, unchecked.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, register_model

from recbole_coupledcf.nn.kernel.private import array_data, cgutils, processor

intrinsic: Any = _intrinsic  # Numba passes the first argument itself, which its type hints do not know

LANES = 16
HAS_AVX512 = "+avx512f" in processor()[2]
"""Whether 32 vectors fit the registers. Otherwise count on 8, as with AVX2 or NEON."""
VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZERO = ir.Constant(VECTOR, None)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


_lanes = _Lanes()


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(array_data(context, builder, signature.args[0], args[0]), [args[1]])


def _all(number: float) -> Any:
    return ir.Constant(VECTOR, [float(number)] * LANES)


def emit_full(builder: Any, number: Any) -> Any:
    index = ir.IntType(32)
    first = builder.insert_element(_ZERO, number, index(0))
    return builder.shuffle_vector(first, _ZERO, ir.Constant(ir.VectorType(index, LANES), None))


def emit_fma(builder: Any, *factors_and_term: Any) -> Any:
    name = f"llvm.fmuladd.v{LANES}f32"
    kind = ir.FunctionType(VECTOR, [VECTOR] * 3)
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), factors_and_term)


@intrinsic
def zero(typing: Any) -> Any:
    return _lanes(), lambda context, builder, signature, args: _ZERO


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """``array.flat[at : at + 16]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return builder.load(builder.bitcast(address, VECTOR.as_pointer()), align=4)

    return _lanes(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """``array.flat[at : at + 16] = value``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), VECTOR.as_pointer())
        builder.store(args[2], address, align=4)

    return types.none(array, types.intp, _lanes), emit


@intrinsic
def spread(typing: Any, array: Any, at: Any) -> Any:
    """``array.flat[at]`` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_full(builder, builder.load(_address(context, builder, signature, args)))

    return _lanes(array, types.intp), emit


@intrinsic
def full(typing: Any, number: Any) -> Any:
    return _lanes(types.float32), lambda context, builder, signature, args: emit_full(builder, args[0])


@intrinsic
def add(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(a, b), lambda context, builder, signature, args: builder.fadd(*args)


@intrinsic
def mul(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(a, b), lambda context, builder, signature, args: builder.fmul(*args)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``."""
    return _lanes(a, b, c), lambda context, builder, signature, args: emit_fma(builder, *args)


@intrinsic
def relu(typing: Any, x: Any) -> Any:
    """Like torch's, it lets a NaN through."""
    return _lanes(x), lambda context, builder, signature, args: _emit_larger(builder, _ZERO, args[0])


def _emit_larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def larger(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(a, b), lambda context, builder, signature, args: _emit_larger(builder, *args)


@intrinsic
def exp(typing: Any, x: Any) -> Any:
    """To float32's precision between -40 and 80. It is 0 below, which keeps slow subnormals away, and flat above."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = builder.select(builder.fcmp_ordered(">", args[0], _all(80)), _all(80), args[0])
        # x = n log 2 + rest. Adding this number rounds n, and leaves the exponent of 2 ** n in the lowest bits.
        rounder = _all(1.5 * 2**23 + 127)
        whole = ir.VectorType(ir.IntType(32), LANES)
        rounded = emit_fma(builder, x, _all(1 / math.log(2)), rounder)
        n = builder.fsub(rounded, rounder)
        high = 355 / 512
        rest = emit_fma(builder, n, _all(high - math.log(2)), emit_fma(builder, n, _all(-high), x))
        series = _all(1 / math.factorial(6))
        for power in reversed(range(6)):
            series = emit_fma(builder, series, rest, _all(1 / math.factorial(power)))
        scale = builder.shl(builder.bitcast(rounded, whole), ir.Constant(whole, [23] * LANES))
        value = builder.fmul(series, builder.bitcast(scale, VECTOR))
        return builder.select(builder.fcmp_ordered("<", x, _all(-40)), _ZERO, value)

    return _lanes(x), emit


@intrinsic
def gate(typing: Any, test: Any, value: Any) -> Any:
    """Zero where ``test <= 0``, else ``value``: the gradient behind a ReLU."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # A product, because LLVM turns a choice into a masked store, which is ten times as slow on AMD processors.
        return builder.fmul(builder.select(builder.fcmp_ordered("<=", args[0], _ZERO), _ZERO, _all(1)), args[1])

    return _lanes(test, value), emit


def _across_lanes(join: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        index = ir.IntType(32)
        for half in (8, 4, 2, 1):
            low, high = (ir.Constant(ir.VectorType(index, half), list(range(at, at + half))) for at in (0, half))
            value = join(builder, *(builder.shuffle_vector(value, value, lanes) for lanes in (low, high)))
        return builder.extract_element(value, index(0))

    return emit


@intrinsic
def lane_sum(typing: Any, a: Any) -> Any:
    return types.float32(a), _across_lanes(ir.IRBuilder.fadd)


@intrinsic
def lane_max(typing: Any, a: Any) -> Any:
    return types.float32(a), _across_lanes(_emit_larger)


# A group is a tuple of vectors, which LLVM keeps in registers. Its ``size`` must be a constant.


def _group(size: Any) -> Any:
    return types.UniTuple(_lanes, size.literal_value)


def _addresses(context: Any, builder: Any, signature: Any, args: Any, count: int) -> list[Any]:
    """For the arguments ``array, at, step``: ``count`` places, which start ``at`` and lie ``step`` apart."""
    first = _address(context, builder, signature, args)
    step = args[2]
    return [builder.gep(first, [builder.mul(step, step.type(index))]) for index in range(count)]


@intrinsic(prefer_literal=True)
def zero_group(typing: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [_ZERO] * size.literal_value)

    return _group(size)(size), emit


@intrinsic(prefer_literal=True)
def load_group(typing: Any, array: Any, at: Any, step: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = _addresses(context, builder, signature, args, size.literal_value)
        vectors = [builder.load(builder.bitcast(place, VECTOR.as_pointer()), align=4) for place in places]
        return cgutils.pack_array(builder, vectors)

    return _group(size)(array, types.intp, types.intp, size), emit


@intrinsic(prefer_literal=True)
def spread_group(typing: Any, array: Any, at: Any, step: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = _addresses(context, builder, signature, args, size.literal_value)
        return cgutils.pack_array(builder, [emit_full(builder, builder.load(place)) for place in places])

    return _group(size)(array, types.intp, types.intp, size), emit


@intrinsic
def store_group(typing: Any, array: Any, at: Any, step: Any, group: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        places = _addresses(context, builder, signature, args, len(group))
        for place, vector in zip(places, cgutils.unpack_tuple(builder, args[3]), strict=True):
            builder.store(vector, builder.bitcast(place, VECTOR.as_pointer()), align=4)

    return types.none(array, types.intp, types.intp, group), emit


@intrinsic
def accumulate(typing: Any, sums: Any, group: Any, x: Any) -> Any:
    """The group of ``sums[i] + group[i] * x``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(*(cgutils.unpack_tuple(builder, each) for each in args[:2]), strict=True)
        return cgutils.pack_array(builder, [emit_fma(builder, factor, args[2], total) for total, factor in pairs])

    return sums(sums, group, x), emit


@intrinsic
def add_dot(typing: Any, total: Any, a: Any, b: Any) -> Any:
    """``total`` plus the sum of ``a[i] * b[i]`` over two groups."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[0]
        for factors in zip(*(cgutils.unpack_tuple(builder, each) for each in args[1:]), strict=True):
            result = emit_fma(builder, *factors, result)
        return result

    return _lanes(total, a, b), emit
