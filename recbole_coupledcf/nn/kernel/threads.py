"""Sharing a compiled loop among torch's threads.

A loop is cut into parts, one for each thread. Numba compiles a parallel loop's body several times over. So there is
only one such loop, which calls any kernel by its address. A call of a ``threaded`` function goes:

    run -> _start -> _each_part -> run_part, which ``_bind`` emits -> the kernel
"""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import prange, types

from recbole_coupledcf.nn.kernel.compiling import argument_types, c_kernel, helper, kernel
from recbole_coupledcf.nn.kernel.lanes import intrinsic
from recbole_coupledcf.nn.kernel.private import cgutils

log = logging.getLogger(__name__)
_INT = ir.IntType(64)


def _thread_count() -> int:
    """The number of threads for a kernel. Numba cannot start more than there are cores, though torch can."""
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def parts_for(most: int) -> int:
    """The number of parts to cut a loop into, if at ``most`` that many are worth having."""
    return max(min(most, _thread_count()), 1)


@helper
def part_bounds(part: int, parts: int, count: int) -> tuple[int, int]:
    """The start and the end of one part of ``count`` things."""
    start = count * part // parts
    end = count * (part + 1) // parts
    return start, end


def sum_parts(sums: np.ndarray) -> np.ndarray:
    """Add up what each part has summed: ``[parts, ...] -> [...]``. With one part, the result is a view."""
    return sums[0] if len(sums) == 1 else sums.sum(0)


def _emit_call(builder: Any, address: Any, arguments: list[Any]) -> None:
    """Emit a call of the C function at ``address``, which returns nothing."""
    function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    function = builder.inttoptr(address, function_type.as_pointer())
    builder.call(function, arguments)


@intrinsic
def _call(typing: Any, address: Any, first: Any, second: Any, third: Any) -> Any:
    """Call the C function at ``address`` with three integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _emit_call(builder, args[0], list(args[1:]))

    return types.none(types.int64, types.int64, types.int64, types.int64), emit


@intrinsic
def _bind(typing: Any, call: Any) -> Any:
    """Two addresses: of a function ``run_part(part, parts, copy)``, and of a ``copy`` of ``call`` on the stack.

    ``call`` holds a kernel's address and its arguments, with which ``run_part`` calls it.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        copy = cgutils.alloca_once_value(builder, args[0])

        run_part = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [_INT, _INT, _INT]), "run_part")
        run_part.linkage = "internal"
        body = ir.IRBuilder(run_part.append_basic_block())
        part, parts, copy_address = run_part.args
        loaded_call = body.load(body.inttoptr(copy_address, copy.type))
        kernel_address, *arguments = cgutils.unpack_tuple(body, loaded_call, len(call))
        _emit_call(body, kernel_address, [part, parts, *arguments])
        body.ret_void()

        addresses = [builder.ptrtoint(run_part, _INT), builder.ptrtoint(copy, _INT)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(call), emit


def _each_part(run_part: int, parts: int, call: int) -> None:
    """The one loop over parts. ``run_part`` and ``call`` are the two addresses from ``_bind``."""
    for part in prange(parts):
        _call(run_part, part, parts, call)


def _start(loop: int, parts: int, call: Any) -> None:
    """Run every part of a ``call``, with the serial or parallel ``_each_part`` whose address is ``loop``."""
    run_part, copy = _bind(call)
    _call(loop, run_part, parts, copy)


_serial_loop = c_kernel(_each_part)


@cache
def _parallel_loop() -> Any:
    """The loop that gives each part a thread. If Numba has no threads, one after another gives the same results."""
    threads = torch.get_num_threads()
    try:
        numba.get_num_threads()  # which starts them
        return c_kernel(_each_part, parallel=True)
    except Exception as error:
        log.warning(f"The kernels use one thread, because Numba cannot start more: {error}")
        return _serial_loop
    finally:
        torch.set_num_threads(threads)  # Numba's start resets the OpenMP that the two share


def threaded(function: Callable[..., None]) -> Callable[..., None]:
    """Compile ``function(part, parts, ...)``. The result is called as ``(parts, ...)``, and runs every part."""
    compiled = c_kernel(function)
    types_after_parts = argument_types(function)[2:]
    call_type = types.Tuple([types.int64, *types_after_parts])
    start = kernel(_start, [types.int64, types.int64, call_type])

    def run(parts: int, *arguments: Any) -> None:
        loop = _parallel_loop() if parts > 1 else _serial_loop
        if loop is not _serial_loop and numba.get_num_threads() != _thread_count():
            numba.set_num_threads(_thread_count())
        call = (compiled.address, *arguments)
        start(loop.address, parts, call)

    return run
