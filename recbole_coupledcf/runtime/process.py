"""The process around a run: logging, threads and memory."""

import ctypes
import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from recbole_coupledcf.data.attributes import pretrained
from recbole_coupledcf.errors import printable
from recbole_coupledcf.files import naming
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.runtime.devices import choose_device, using_device
from recbole_coupledcf.runtime.threads import core_count, using_threads

# Two parameters of glibc's `mallopt`, by their numbers in malloc.h, and the bytes that they are set to.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_TRIM_BYTES = 256 << 20
_MMAP_BYTES = 32 << 20


class RunLog(logging.Handler):
    """Prints the package's messages to stderr, and keeps them for a file whose ``path`` may be set later."""

    def __init__(self, printed_level: int) -> None:
        super().__init__()
        self.printed_level = printed_level
        self.unwritten: list[str] = []
        self.path: Path | None = None

    def emit(self, record: logging.LogRecord) -> None:
        message = printable(record.getMessage())
        if record.levelno >= self.printed_level:
            with suppress(OSError):  # a reader that has gone is no reason to lose the work
                print(message, file=sys.stderr, flush=True)

        timestamp = logging.Formatter().formatTime(record)
        self.unwritten.append(f"{timestamp} {message}\n")
        if self.path:
            with naming(self.path), self.path.open("a", encoding="utf-8") as file:
                file.writelines(self.unwritten)
            self.unwritten.clear()


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's buffers to the system, only to fault them in again on the next.

    This lasts as long as the process, so it is only for processes of our own.
    """
    # oneDNN keeps a kernel for each shape of batch. Windows come in many, and a thousand kernels take 0.4 GB.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_BYTES)


@contextmanager
def runtime(options: Options, quiet: bool = False) -> Iterator[RunLog]:
    """Set up logging, threads and the device for a run, and put the caller's back afterwards."""
    printed_level = logging.ERROR if quiet else getattr(logging, options.state.upper())
    device = choose_device(options)
    with (
        _logging_to(RunLog(printed_level)) as run_log,
        using_threads(options.threads),
        using_device(device, options.reproducibility),
        pretrained.on(str(device)),
    ):
        yield run_log


@contextmanager
def _logging_to(run_log: RunLog) -> Iterator[RunLog]:
    """Send the package's messages to ``run_log``, and nowhere else, for a while."""
    logger = logging.getLogger("recbole_coupledcf")
    previous_level = logger.level
    previous_propagate = logger.propagate
    previous_handlers = logger.handlers

    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.handlers = [run_log]
    try:
        yield run_log
    finally:
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate
        logger.handlers = previous_handlers


def hardware(options: Options) -> str:
    """The name of the run's GPU, or that of the processor with its number of cores."""
    device = choose_device(options)
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{_processor_name()}, {core_count()} cores"


def _processor_name() -> str:
    capabilities = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return capabilities.get("cpu_name") or platform.processor() or platform.machine()
