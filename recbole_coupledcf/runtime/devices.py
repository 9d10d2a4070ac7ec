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
    """The number of GPUs that work. With a driver that is too old, torch counts some that do not."""
    backend = torch.get_device_module(GPU)
    return backend.device_count() if backend.is_available() else 0


def gpu_ids(options: Options) -> list[str]:
    """The numbers of the GPUs that a run, or several, may use. An empty list means the CPU."""
    automatic = options.device == "auto"
    if options.device == "cpu" or (automatic and not (gpu_count() and options.use_gpu)):
        return []

    # An empty gpu_id means the CPU, unless `device` asks for a GPU.
    chosen = options.device.partition(":")[2] or options.gpu_id
    if chosen is None or (not chosen and not automatic):
        every_gpu = [str(index) for index in range(gpu_count())]
        return every_gpu or ["0"]  # which `choose_device` then refuses
    return [index.strip() for index in chosen.strip("[]()").split(",") if index.strip()]


def choose_device(options: Options) -> torch.device:
    """This process's device: the first of ``gpu_ids``, or the CPU. Under torchrun, each process takes the next GPU."""
    ids = gpu_ids(options)
    if not ids:
        return torch.device("cpu")
    rank = int(os.environ.get("LOCAL_RANK", 0))
    if rank >= len(ids):
        raise UserError(f"Process {rank} has no GPU of its own among {','.join(ids)}. List one for each in gpu_id.")
    gpu = ids[rank]
    if not gpu.isdigit() or int(gpu) >= gpu_count():
        raise UserError(f"There is no CUDA device {gpu}: torch sees {gpu_count()}. Change device or gpu_id.")
    return torch.device(GPU, int(gpu))


def named_device(name: str) -> torch.device:
    """The device called ``cpu``, ``cuda`` or ``cuda:N``. One that does not exist is refused."""
    if name == "cpu":
        return torch.device("cpu")
    count = gpu_count()
    indices = {f"cuda:{index}": index for index in range(count)}
    if count:
        indices["cuda"] = 0
    if name not in indices:
        raise UserError(f"There is no device {name!r}: torch sees {count} CUDA devices. Use cpu, cuda or cuda:N.")
    return torch.device(GPU, indices[name])


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """The array as a tensor on the device. It goes through pinned memory, so that the host does not wait for a GPU."""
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
        draws_on_a_device = func in _RANDOM_TENSORS and kwargs.get("device") is not None
        if not draws_on_a_device or kwargs.get("generator") is not None:
            return func(*args, **kwargs)
        device = kwargs.pop("device")
        requires_grad = kwargs.pop("requires_grad", False)
        return func(*args, **kwargs).to(device).requires_grad_(requires_grad)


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

    settings = torch.utils.deterministic
    previous_mode = torch.get_deterministic_debug_mode()
    previous_fill = settings.fill_uninitialized_memory  # type: ignore[attr-defined]
    if repeatable and not previous_mode:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.set_deterministic_debug_mode("warn")  # for the few operations that have no deterministic form
        settings.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        with torch.get_device_module(device).device(device):
            yield
    finally:
        torch.set_deterministic_debug_mode(previous_mode)
        settings.fill_uninitialized_memory = previous_fill  # type: ignore[attr-defined]
