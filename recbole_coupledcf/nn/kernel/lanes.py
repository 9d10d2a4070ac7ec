"""A vector of 16 floats for Numba.

LLVM maps it onto the processor's widest registers. Its own vectoriser does not keep the sums of a small convolution
in registers, which is where the speed comes from. Indices are flat offsets into C-ordered float32 arrays, unchecked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, register_model

from recbole_coupledcf.nn.kernel.private import array_data

intrinsic: Any = _intrinsic  # Numba passes the first argument itself, which its type hints do not know

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZERO = ir.Constant(_VECTOR, None)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _Lanes()


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(array_data(context, builder, signature.args[0], args[0]), [args[1]])


@intrinsic
def zero(typing: Any) -> Any:
    return _lanes(), lambda context, builder, signature, args: _ZERO


@intrinsic
def one(typing: Any) -> Any:
    return _lanes(), lambda context, builder, signature, args: ir.Constant(_VECTOR, [1.0] * LANES)


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """``array.flat[at : at + 16]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(_address(context, builder, signature, args), _VECTOR.as_pointer()), align=4)

    return _lanes(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """``array.flat[at : at + 16] = value``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), _VECTOR.as_pointer())
        builder.store(args[2], address, align=4)

    return types.none(array, types.intp, _lanes), emit


@intrinsic
def spread(typing: Any, array: Any, at: Any) -> Any:
    """``array.flat[at]`` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index = ir.IntType(32)
        first = builder.insert_element(_ZERO, builder.load(_address(context, builder, signature, args)), index(0))
        return builder.shuffle_vector(first, _ZERO, ir.Constant(ir.VectorType(index, LANES), None))

    return _lanes(array, types.intp), emit


@intrinsic
def add(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(a, b), lambda context, builder, signature, args: builder.fadd(*args)


@intrinsic
def mul(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(a, b), lambda context, builder, signature, args: builder.fmul(*args)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, kind = f"llvm.fmuladd.v{LANES}f32", ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), args)

    return _lanes(a, b, c), emit


@intrinsic
def gate(typing: Any, test: Any, value: Any) -> Any:
    """Zero where ``test <= 0``, else ``value``. Like torch's ReLU, it lets a NaN through."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", args[0], _ZERO), _ZERO, args[1])

    return _lanes(test, value), emit


@intrinsic
def lane_sum(typing: Any, a: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, index = args[0], ir.IntType(32)
        for half in (8, 4, 2, 1):
            low, high = (ir.Constant(ir.VectorType(index, half), list(range(at, at + half))) for at in (0, half))
            value = builder.fadd(*(builder.shuffle_vector(value, value, lanes) for lanes in (low, high)))
        return builder.extract_element(value, index(0))

    return types.float32(a), emit
