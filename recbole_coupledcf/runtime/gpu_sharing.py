"""Putting several small runs on one GPU, which one of them cannot keep busy."""

from contextvars import ContextVar

import torch

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.runtime import devices
from recbole_coupledcf.runtime.memory import is_out_of_memory, memory
from recbole_coupledcf.runtime.threads import core_count

MOST_ON_A_GPU = 4
_SMALL_DATA = 5_000_000  # events, up to which a run counts as small

# What a small run is assumed to need.
_GPU_BYTES = 6e9
_HOST_BYTES = 3e9
_CORES = 2

BESIDE_OTHERS = ContextVar("beside_others", default=False)
"""Whether this process is one of several runs at a time. If it runs out of memory, it is repeated alone."""


class DeviceFailed(UserError):
    """A GPU's error has left it unusable for this process. A new process can go on with the work."""


def lacked_room(error: BaseException) -> bool:
    """Whether the error is a lack of memory or a busy GPU, which other runs on the same machine may have caused."""
    signs = ("out of memory", "ALLOC_FAILED", "busy or unavailable")
    return is_out_of_memory(error) or any(sign in str(error) for sign in signs)


def runs_on_a_gpu(options: Options, events: int) -> int:
    """How many runs on a data set with that many ``events`` fit each of the options' GPUs, and their host."""
    gpus = devices.gpu_ids(options)
    if not gpus or events > _SMALL_DATA:
        return 1

    device = devices.choose_device(options)
    gpu_bytes = torch.get_device_module(device).get_device_properties(device).total_memory
    _, host_bytes = memory(torch.device("cpu"))
    fit_the_gpu = gpu_bytes // _GPU_BYTES
    fit_the_host = min(host_bytes // _HOST_BYTES, core_count() // _CORES)
    runs = min(MOST_ON_A_GPU, fit_the_gpu, fit_the_host // len(gpus))
    return int(max(1, runs))


def places(options: Options, jobs: int | None, events: int) -> list[str | None]:
    """The GPU, or None for the CPU, of each run that may go at a time.

    Without a number of ``jobs``, only the first GPU is used unless ``gpu_id`` names several.
    """
    gpus: list[str | None] = [*devices.gpu_ids(options)] or [None]
    if jobs is None:
        if not options.gpu_id:
            gpus = gpus[:1]
        gpu_id = ",".join(gpu for gpu in gpus if gpu)
        jobs = len(gpus) * runs_on_a_gpu(options.replace(gpu_id=gpu_id), events)
    return [gpus[job % len(gpus)] for job in range(jobs)]
