"""Fitting work into memory: how much there is, how many pairs to score at once, and refusing what cannot fit."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recbole_coupledcf.errors import UserError

T = TypeVar("T")
_PROBE_PAIRS = 16


class TooLarge(UserError):
    """Work that cannot fit in this machine's memory."""


def memory(device: torch.device) -> tuple[int, int]:
    """The free and the total bytes, within a container's limit if there is one."""
    if device.type != "cpu":
        return torch.get_device_module(device).mem_get_info(device)
    host = psutil.virtual_memory()
    limit = math.inf
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limit = int(Path(path).read_text())
    return int(min(host.available, limit)), int(min(host.total, limit))


def require_memory(needed: float, device: torch.device, what: str, remedy: str) -> None:
    if needed > (total := memory(device)[1]):
        raise TooLarge(
            f"{what} needs about {needed / 1e9:,.1f} GB, and {'the machine' if device.type == 'cpu' else device} has "
            f"{total / 1e9:,.1f} GB. {remedy}"
        )


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError | TooLarge) or "can't allocate memory" in str(error)


def pairs_per_step(device: torch.device, bytes_per_pair: float = 1024) -> int:
    """What fits a CPU's cache, or keeps a GPU busy, in at most a quarter of the free memory."""
    return max(1, min(1 << 12 if device.type == "cpu" else 1 << 20, int(memory(device)[0] / 4 / bytes_per_pair)))


def pairs_per_block(device: torch.device) -> int:
    """The default ``eval_batch_size``. A GPU is only kept busy by large blocks."""
    return 1 << 20 if device.type == "cpu" else min(1 << 24, memory(device)[1] // 1024)


class _Sizes(TorchFunctionMode):
    """Adds up the bytes of every result."""

    total = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.total += result.numel() * result.element_size()
        return result


def bytes_per_pair(score: Callable[[slice], Tensor]) -> float:
    """An upper bound for a model of any kind, from what scoring a few more pairs adds."""
    with _Sizes() as more:
        count = len(score(slice(2 * _PROBE_PAIRS)))
    with _Sizes() as fewer:
        count -= len(score(slice(_PROBE_PAIRS)))
    return max((more.total - fewer.total) / max(count, 1), 1)


def in_blocks(work: Callable[[slice], T], count: int, step: int) -> Iterator[T]:
    """``work`` on ``count`` rows, ``step`` at a time, and on half as many from when memory runs out."""
    start = 0
    while start < count:
        try:
            done = work(slice(start, start + step))
        except (RuntimeError, MemoryError) as error:
            if min(step, count - start) == 1 or not is_out_of_memory(error):
                raise
            step = min(step, count - start) // 2
            continue
        start += step
        yield done


class AllocationGuard(TorchFunctionMode):
    """While a model is built, refuses a table that could not be trained, before a page of it is touched."""

    def __init__(self, name: str, device: torch.device, batch: int) -> None:
        super().__init__()
        self.name = name
        self.device = device
        self.batch = batch
        self.weights = self.widest = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn) and args:
            shape = tuple(args[0]) if isinstance(args[0], tuple | list) else args
            if all(isinstance(size, int) for size in shape):
                # Layers start their weights with `empty`. Training adds a gradient and two moments to each.
                trained = func is torch.empty and self.batch > 0
                self.weights += math.prod(shape) * (4 if trained else 1)
                self.widest = max(self.widest, shape[1] if trained and len(shape) == 2 else 0)
                if (needed := 4 * (self.weights + 3 * self.batch * self.widest)) > 1 << 28:
                    what = f"{self.name}, with a table of {' x '.join(f'{size:,}' for size in shape)} numbers,"
                    require_memory(
                        needed, self.device, what, "Lower embedding_size, the layer sizes or train_batch_size."
                    )
        return func(*args, **(kwargs or {}))
