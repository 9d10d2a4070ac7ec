"""Choosing where a model runs."""

import os

import torch

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.schema import Options

GPU = "cuda"  # the tests put a pretend device here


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
