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

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


class RunLog(logging.Handler):
    """Prints the package's messages to stderr, and keeps them for a file that may be named later."""

    def __init__(self, shown: int) -> None:
        super().__init__()
        self.shown = shown
        self.waiting = list[str]()
        self.path: Path | None = None

    def emit(self, record: logging.LogRecord) -> None:
        message = printable(record.getMessage())
        if record.levelno >= self.shown:
            with suppress(OSError):  # a reader that has gone is no reason to lose the work
                print(message, file=sys.stderr, flush=True)
        self.waiting.append(f"{logging.Formatter().formatTime(record)} {message}\n")
        if self.path:
            with naming(self.path), self.path.open("a", encoding="utf-8") as file:
                file.writelines(self.waiting)
            self.waiting.clear()


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's buffers to the system, only to fault them in again on the next.

    This lasts as long as the process, so it is only for processes of our own.
    """
    # oneDNN keeps a kernel for each shape of batch. Windows come in many, and a thousand kernels take 0.4 GB.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


@contextmanager
def runtime(options: Options, quiet: bool = False) -> Iterator[RunLog]:
    """Set up logging, threads and the device for a run, and put the caller's back afterwards."""
    logger = logging.getLogger("recbole_coupledcf")
    handler = RunLog(logging.ERROR if quiet else getattr(logging, options.state.upper()))
    before = logger.level, logger.propagate, logger.handlers
    device = choose_device(options)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.handlers = [handler]
    try:
        with using_threads(options.threads), using_device(device, options.reproducibility), pretrained.on(str(device)):
            yield handler
    finally:
        logger.setLevel(before[0])
        logger.propagate, logger.handlers = before[1:]


def hardware(options: Options) -> str:
    device = choose_device(options)
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{_processor_name()}, {core_count()} cores"


def _processor_name() -> str:
    if hasattr(torch.cpu, "get_capabilities") and (name := torch.cpu.get_capabilities().get("cpu_name")):
        return name
    return platform.processor() or platform.machine()
