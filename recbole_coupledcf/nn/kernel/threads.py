"""Sharing a compiled loop among torch's threads."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch

from recbole_coupledcf.nn.kernel.lanes import LANES, lane_sum, load
from recbole_coupledcf.nn.kernel.private import cached_njit

_ONLY_PRANGE = dict.fromkeys(
    ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"), False
)


def parts_for(most: int) -> int:
    """How many parts a loop is cut into. Numba cannot start more threads than there are cores, though torch can."""
    return max(min(most, torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS), 1)  # type: ignore[attr-defined]


def threaded(function: Any) -> Callable[..., Any]:
    """``function(parts, ...)`` loops over ``prange(parts)``. Its caller gives the most parts that are worth having.

    A single part runs a form of its own, which starts no threads.
    """
    twin = FunctionType(function.__code__, function.__globals__, function.__name__)
    twin.__qualname__ = f"{function.__qualname__}_in_threads"  # so that it is cached apart
    alone, together = cached_njit()(function), cached_njit(parallel=dict(_ONLY_PRANGE))(twin)

    def call(most: int, *arguments: Any) -> Any:
        threads = torch.get_num_threads()
        if (parts := parts_for(most)) == 1:
            return alone(1, *arguments)
        if numba.get_num_threads() != parts:
            numba.set_num_threads(parts)
        if torch.get_num_threads() != threads:  # Numba's first start resets the OpenMP that they share
            torch.set_num_threads(threads)
        return together(parts, *arguments)

    return call


@cached_njit()
def share(part: int, parts: int, count: int) -> slice:
    return slice(count * part // parts, count * (part + 1) // parts)


@cached_njit()
def aligned(size: int) -> np.ndarray:
    """An empty float32 array that starts on a cache line."""
    memory = np.empty(size + LANES, np.float32)
    start = (LANES - np.int64(memory.ctypes.data) // 4 % LANES) % LANES
    return memory[start : start + size]


@cached_njit()
def zeroed(size: int) -> np.ndarray:
    array = aligned(size)
    array.fill(0)
    return array


@cached_njit()
def add_lanes(sums: np.ndarray, out: np.ndarray) -> None:
    """``[..., 16]``, added up over the lanes. Each thread does so for its own sums, while they are in its cache."""
    for cell in range(len(out)):
        out[cell] = lane_sum(load(sums, cell * LANES))


@cached_njit()
def total(sums: np.ndarray) -> np.ndarray:
    """``[parts, cells]``, added up over the parts."""
    out = sums[0]
    for part in range(1, len(sums)):
        for cell in range(len(out)):
            out[cell] += sums[part, cell]
    return out
