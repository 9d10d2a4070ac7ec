"""Sharing a compiled loop among torch's threads.

Numba compiles a parallel loop's body several times over. So there is only one such loop, which calls any kernel by its
address.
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
    """Numba cannot start more threads than there are cores, though torch can."""
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def parts_for(most: int) -> int:
    """The number of parts to cut a loop into, if at ``most`` that many are worth having."""
    return max(min(most, _thread_count()), 1)


@helper
def share(part: int, parts: int, count: int) -> tuple[int, int]:
    """The start and the end of one part of ``count`` things."""
    return count * part // parts, count * (part + 1) // parts


def total(sums: np.ndarray) -> np.ndarray:
    """Add up what each part has summed."""
    return sums[0] if len(sums) == 1 else sums.sum(0)


def _emit_call(builder: Any, address: Any, arguments: list[Any]) -> None:
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


@intrinsic
def _call(typing: Any, address: Any, first: Any, second: Any, third: Any) -> Any:
    """Call the C function at ``address`` with three integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _emit_call(builder, args[0], list(args[1:]))

    return types.none(*[types.int64] * 4), emit


@intrinsic
def _bind(typing: Any, call: Any) -> Any:
    """Two addresses: of a function ``run(part, parts, copy)``, and of a ``copy`` of ``call`` on the stack.

    ``call`` holds a kernel's address and its arguments, with which ``run`` calls it.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        copy = cgutils.alloca_once_value(builder, args[0])
        run = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [_INT] * 3), "run_part")
        run.linkage = "internal"
        body = ir.IRBuilder(run.append_basic_block())
        part, parts, place = run.args
        address, *arguments = cgutils.unpack_tuple(body, body.load(body.inttoptr(place, copy.type)), len(call))
        _emit_call(body, address, [part, parts, *arguments])
        body.ret_void()
        addresses = [builder.ptrtoint(pointer, _INT) for pointer in (run, copy)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(call), emit


def _each_part(run: int, parts: int, call: int) -> None:
    for part in prange(parts):
        _call(run, part, parts, call)


def _start(loop: int, parts: int, call: Any) -> None:
    run, copy = _bind(call)
    _call(loop, run, parts, copy)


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
    call_type = types.Tuple([types.int64, *argument_types(function)[2:]])
    start = kernel(_start, [types.int64, types.int64, call_type])

    def run(parts: int, *arguments: Any) -> None:
        loop = _parallel_loop() if parts > 1 else _serial_loop
        if loop is not _serial_loop and numba.get_num_threads() != _thread_count():
            numba.set_num_threads(_thread_count())
        start(loop.address, parts, (compiled.address, *arguments))

    return run
