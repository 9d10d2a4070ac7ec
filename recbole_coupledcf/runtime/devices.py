"""Choosing where a model runs, and working with that device."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.schema import Options

GPU = "cuda"  # the tests put a pretend device here
_RANDOM_TENSORS = (torch.rand, torch.randn, torch.randint, torch.randperm)
_MOST_PINNED = 1 << 26  # bytes. torch never gives pinned memory back


def gpu_count() -> int:
    """The GPUs that work. With a driver that is too old, torch counts some that do not."""
    backend = torch.get_device_module(GPU)
    return backend.device_count() if backend.is_available() else 0


def gpu_ids(options: Options) -> list[str]:
    """The GPUs that a run, or several, may use. None means the CPU."""
    if options.device == "cpu" or (options.device == "auto" and not (gpu_count() and options.use_gpu)):
        return []
    chosen = options.device.partition(":")[2] or options.gpu_id
    if chosen is None or (not chosen and options.device != "auto"):
        return [str(index) for index in range(gpu_count())] or ["0"]
    return [index.strip() for index in chosen.strip("[]()").split(",") if index.strip()]


def choose_device(options: Options) -> torch.device:
    """The first of ``gpu_ids``; under torchrun, each process takes the next."""
    if not (ids := gpu_ids(options)):
        return torch.device("cpu")
    if (rank := int(os.environ.get("LOCAL_RANK", 0))) >= len(ids):
        raise UserError(f"Process {rank} has no GPU of its own among {','.join(ids)}. List one for each in gpu_id.")
    if not ids[rank].isdigit() or int(ids[rank]) >= gpu_count():
        raise UserError(f"There is no CUDA device {ids[rank]}: torch sees {gpu_count()}. Change device or gpu_id.")
    return torch.device(GPU, int(ids[rank]))


def named_device(name: str) -> torch.device:
    """``cpu``, ``cuda`` or ``cuda:N``."""
    if name != "cpu" and name not in ["cuda"][: gpu_count()] + [f"cuda:{index}" for index in range(gpu_count())]:
        raise UserError(f"There is no device {name!r}: torch sees {gpu_count()} CUDA devices. Use cpu, cuda or cuda:N.")
    return torch.device("cpu") if name == "cpu" else torch.device(GPU, int(name.partition(":")[2] or 0))


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """The array on the device. It goes by way of pinned memory, so that the host does not wait for a GPU."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu" or array.nbytes > _MOST_PINNED:
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


class DrawOnHost(TorchFunctionMode):
    """While a model is built, makes its random tensors with the CPU's generator, so that a seed gives one model.

    FwFM has such a tensor outside its saved weights, and must find it again on any device.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func not in _RANDOM_TENSORS or kwargs.get("device") is None or kwargs.get("generator") is not None:
            return func(*args, **kwargs)
        device = kwargs.pop("device")
        learns = kwargs.pop("requires_grad", False)
        return func(*args, **kwargs).to(device).requires_grad_(learns)


def has_failed(device: torch.device) -> bool:
    """Whether an error on a GPU has left it unusable, which lasts until this process ends."""
    try:
        if device.type != "cpu":
            torch.get_device_module(device).synchronize(device)
    except RuntimeError:
        return True
    return False


@contextmanager
def using_device(device: torch.device, repeatable: bool) -> Iterator[None]:
    """Make a GPU the current one for a while. If ``repeatable``, its sums are taken in a fixed order."""
    if device.type == "cpu":
        yield
        return
    before = torch.get_deterministic_debug_mode()
    settings = torch.utils.deterministic
    fills = settings.fill_uninitialized_memory  # type: ignore[attr-defined]
    if repeatable and not before:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.set_deterministic_debug_mode("warn")  # for the few operations that have no such form
        settings.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        with torch.get_device_module(device).device(device):
            yield
    finally:
        torch.set_deterministic_debug_mode(before)
        settings.fill_uninitialized_memory = fills  # type: ignore[attr-defined]
