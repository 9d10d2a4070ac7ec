"""A vector of 16 floats for Numba.

LLVM maps it onto the processor's widest registers. Its own vectoriser does not keep the sums of a small convolution
in registers, which is where the speed comes from. Indices are flat offsets into C-ordered float32 arrays, unchecked.

Kernels call the intrinsics here. Numba runs each while it compiles, with the types of the arguments, and gets back a
signature and a function that emits the LLVM instructions. The ``emit_`` functions are steps of those.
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
_INT32 = ir.IntType(32)
_INT_VECTOR = ir.VectorType(_INT32, LANES)

# For ``exp``.
_EXP_LOWEST = -40
_EXP_HIGHEST = 80
_EXP_DEGREE = 6  # of its Taylor series
_LOG2_HIGH = 355 / 512  # log 2 in so few bits that its products with small whole numbers are exact
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127


class _Lanes(types.Type):
    """The vector's type in Numba."""

    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    """The link from the vector's type in Numba to its type in LLVM."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


_lanes = _Lanes()


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The pointer to ``array.flat[at]``, in an intrinsic whose first arguments are ``array, at``."""
    data = array_data(context, builder, signature.args[0], args[0])
    return builder.gep(data, [args[1]])


def _emit_load(builder: Any, address: Any) -> Any:
    """The vector that starts at the ``address`` of a float."""
    return builder.load(builder.bitcast(address, VECTOR.as_pointer()), align=4)


def _emit_store(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, VECTOR.as_pointer()), align=4)


def _constant(number: float) -> Any:
    """A constant in every lane."""
    return ir.Constant(VECTOR, [float(number)] * LANES)


def emit_full(builder: Any, number: Any) -> Any:
    """A ``number`` that is known only at run time, in every lane."""
    in_first_lane = builder.insert_element(_ZERO, number, _INT32(0))
    always_lane_zero = ir.Constant(_INT_VECTOR, None)
    return builder.shuffle_vector(in_first_lane, _ZERO, always_lane_zero)


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """The fused multiply-add ``a * b + c``."""
    name = f"llvm.fmuladd.v{LANES}f32"
    function = builder.module.globals.get(name)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(VECTOR, [VECTOR, VECTOR, VECTOR]), name)
    return builder.call(function, (a, b, c))


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    """The larger of ``a`` and ``b`` in each lane, or ``b`` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def zero(typing: Any) -> Any:
    return _lanes(), lambda context, builder, signature, args: _ZERO


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """The vector ``array.flat[at : at + 16]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return _emit_load(builder, address)

    return _lanes(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Set ``array.flat[at : at + 16] = value``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args)
        _emit_store(builder, address, args[2])

    return types.none(array, types.intp, _lanes), emit


@intrinsic
def broadcast(typing: Any, array: Any, at: Any) -> Any:
    """The number ``array.flat[at]`` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return emit_full(builder, builder.load(address))

    return _lanes(array, types.intp), emit


@intrinsic
def full(typing: Any, number: Any) -> Any:
    """The ``number`` in every lane."""
    return _lanes(types.float32), lambda context, builder, signature, args: emit_full(builder, args[0])


@intrinsic
def add(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(a, b), lambda context, builder, signature, args: builder.fadd(*args)


@intrinsic
def mul(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(a, b), lambda context, builder, signature, args: builder.fmul(*args)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """The fused multiply-add ``a * b + c``."""
    return _lanes(a, b, c), lambda context, builder, signature, args: emit_fma(builder, *args)


@intrinsic
def relu(typing: Any, x: Any) -> Any:
    """The larger of ``x`` and zero. Like torch's, it lets a NaN through."""
    return _lanes(x), lambda context, builder, signature, args: _emit_maximum(builder, _ZERO, args[0])


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(a, b), lambda context, builder, signature, args: _emit_maximum(builder, *args)


@intrinsic
def exp(typing: Any, x: Any) -> Any:
    """The exponential, to float32's precision between -40 and 80.

    It is 0 below, which keeps slow subnormals away, and flat above. With ``x = n * log(2) + rest`` for a whole ``n``,
    it computes ``2 ** n`` times a Taylor series for ``exp(rest)``.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        too_high = builder.fcmp_ordered(">", args[0], _constant(_EXP_HIGHEST))
        x = builder.select(too_high, _constant(_EXP_HIGHEST), args[0])

        # Adding this number rounds n, and leaves the exponent of 2 ** n in the lowest bits.
        rounder = _constant(1.5 * 2**_MANTISSA_BITS + _EXPONENT_BIAS)
        rounded = emit_fma(builder, x, _constant(1 / math.log(2)), rounder)
        n = builder.fsub(rounded, rounder)
        rest = emit_fma(builder, n, _constant(-_LOG2_HIGH), x)
        rest = emit_fma(builder, n, _constant(_LOG2_HIGH - math.log(2)), rest)

        series = _constant(1 / math.factorial(_EXP_DEGREE))
        for power in reversed(range(_EXP_DEGREE)):
            series = emit_fma(builder, series, rest, _constant(1 / math.factorial(power)))

        shift = ir.Constant(_INT_VECTOR, [_MANTISSA_BITS] * LANES)
        exponent_bits = builder.shl(builder.bitcast(rounded, _INT_VECTOR), shift)
        power_of_two = builder.bitcast(exponent_bits, VECTOR)
        value = builder.fmul(series, power_of_two)
        too_low = builder.fcmp_ordered("<", x, _constant(_EXP_LOWEST))
        return builder.select(too_low, _ZERO, value)

    return _lanes(x), emit


@intrinsic
def gate(typing: Any, test: Any, value: Any) -> Any:
    """Zero where ``test <= 0``, else ``value``: how a ReLU with output ``test`` passes a gradient back."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # A product, because LLVM turns a choice into a masked store, which is ten times as slow on AMD processors.
        blocked = builder.fcmp_ordered("<=", args[0], _ZERO)
        mask = builder.select(blocked, _ZERO, _constant(1))
        return builder.fmul(mask, args[1])

    return _lanes(test, value), emit


def _across_lanes(join: Any) -> Any:
    """An emitter that reduces a vector to one number, by joining its two halves again and again."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        for half in (8, 4, 2, 1):
            indices = ir.VectorType(_INT32, half)
            low = builder.shuffle_vector(value, value, ir.Constant(indices, list(range(half))))
            high = builder.shuffle_vector(value, value, ir.Constant(indices, list(range(half, 2 * half))))
            value = join(builder, low, high)
        return builder.extract_element(value, _INT32(0))

    return emit


@intrinsic
def lane_sum(typing: Any, a: Any) -> Any:
    """The sum of a vector's 16 numbers."""
    return types.float32(a), _across_lanes(ir.IRBuilder.fadd)


@intrinsic
def lane_max(typing: Any, a: Any) -> Any:
    """The largest of a vector's 16 numbers."""
    return types.float32(a), _across_lanes(_emit_maximum)


# A group is a tuple of vectors, which LLVM keeps in registers. Its ``size`` must be a constant.


def _group(size: Any) -> Any:
    return types.UniTuple(_lanes, size.literal_value)


def _addresses(context: Any, builder: Any, signature: Any, args: Any, count: int) -> list[Any]:
    """The pointers to ``array.flat[at + i * step]`` for ``i < count``, where those are the first three arguments."""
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
    """The group of ``load(array, at + i * step)``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _addresses(context, builder, signature, args, size.literal_value)
        vectors = [_emit_load(builder, address) for address in addresses]
        return cgutils.pack_array(builder, vectors)

    return _group(size)(array, types.intp, types.intp, size), emit


@intrinsic(prefer_literal=True)
def broadcast_group(typing: Any, array: Any, at: Any, step: Any, size: Any) -> Any:
    """The group of ``broadcast(array, at + i * step)``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _addresses(context, builder, signature, args, size.literal_value)
        vectors = [emit_full(builder, builder.load(address)) for address in addresses]
        return cgutils.pack_array(builder, vectors)

    return _group(size)(array, types.intp, types.intp, size), emit


@intrinsic
def store_group(typing: Any, array: Any, at: Any, step: Any, group: Any) -> Any:
    """Store each ``group[i]`` at ``array.flat[at + i * step]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        addresses = _addresses(context, builder, signature, args, len(group))
        vectors = cgutils.unpack_tuple(builder, args[3])
        for address, vector in zip(addresses, vectors, strict=True):
            _emit_store(builder, address, vector)

    return types.none(array, types.intp, types.intp, group), emit


@intrinsic
def accumulate(typing: Any, sums: Any, group: Any, x: Any) -> Any:
    """The group of ``sums[i] + group[i] * x``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        totals = cgutils.unpack_tuple(builder, args[0])
        factors = cgutils.unpack_tuple(builder, args[1])
        results = [emit_fma(builder, factor, args[2], total) for total, factor in zip(totals, factors, strict=True)]
        return cgutils.pack_array(builder, results)

    return sums(sums, group, x), emit


@intrinsic
def add_dot(typing: Any, total: Any, a: Any, b: Any) -> Any:
    """The vector ``total`` plus the sum of ``a[i] * b[i]`` over two groups."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[0]
        a_vectors = cgutils.unpack_tuple(builder, args[1])
        b_vectors = cgutils.unpack_tuple(builder, args[2])
        for a_vector, b_vector in zip(a_vectors, b_vectors, strict=True):
            result = emit_fma(builder, a_vector, b_vector, result)
        return result

    return _lanes(total, a, b), emit
