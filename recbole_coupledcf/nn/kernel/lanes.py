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

from recbole_coupledcf.nn.kernel.private import array_data

intrinsic: Any = _intrinsic  # Numba passes the first argument itself, which its type hints do not know

LANES = 16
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
    name, kind = f"llvm.fmuladd.v{LANES}f32", ir.FunctionType(VECTOR, [VECTOR] * 3)
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), factors_and_term)


@intrinsic
def zero(typing: Any) -> Any:
    return _lanes(), lambda context, builder, signature, args: _ZERO


@intrinsic
def one(typing: Any) -> Any:
    return _lanes(), lambda context, builder, signature, args: _all(1)


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """``array.flat[at : at + 16]``, from float32 or int16."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        if array.dtype == types.int16:
            whole = builder.bitcast(address, ir.VectorType(ir.IntType(16), LANES).as_pointer())
            return builder.sitofp(builder.load(whole, align=2), VECTOR)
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
def sub(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(a, b), lambda context, builder, signature, args: builder.fsub(*args)


@intrinsic
def div(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(a, b), lambda context, builder, signature, args: builder.fdiv(*args)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``."""
    return _lanes(a, b, c), lambda context, builder, signature, args: emit_fma(builder, *args)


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
        rounder, whole = _all(1.5 * 2**23 + 127), ir.VectorType(ir.IntType(32), LANES)
        rounded = emit_fma(builder, x, _all(1 / math.log(2)), rounder)
        n, high = builder.fsub(rounded, rounder), 355 / 512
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
    """Zero where ``test <= 0``, else ``value``. Like torch's ReLU, it lets a NaN through."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", args[0], _ZERO), _ZERO, args[1])

    return _lanes(test, value), emit


def _across_lanes(join: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, index = args[0], ir.IntType(32)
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
