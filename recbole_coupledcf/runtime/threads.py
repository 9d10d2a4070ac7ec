"""How many CPU threads a run uses, and how they share a machine with other programs."""

import ctypes
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import torch
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

_POLL_SECONDS = 0.2  # between two measurements of the machine's load
_TOLERATED_LOAD = 0.25  # of a core, which other programs may take from a run before the machine counts as crowded


def core_count() -> int:
    """The physical cores that this process may use, within its CPU affinity and its container's quota."""
    usable = cpu_count()
    physical = psutil.cpu_count(logical=False) or usable
    return min(usable, physical)


def default_threads() -> int:
    """torch's own number of threads, which follows ``OMP_NUM_THREADS``, but no more than the process may use."""
    return min(torch.get_num_threads(), cpu_count())


def allowed_cpus() -> list[int]:
    """The numbers of the logical processors that this process may run on."""
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):
        return process.cpu_affinity()
    return list(range(psutil.cpu_count() or 1))


@contextmanager
def using_threads(wanted: int | None) -> Iterator[None]:
    """Give torch and the numerical libraries that many threads for a while, or by default those they may use."""
    previous_threads = torch.get_num_threads()
    threads = wanted or default_threads()
    libraries = ThreadpoolController()
    limits = {library.prefix: wanted or min(threads, library.num_threads) for library in libraries.lib_controllers}
    try:
        with libraries.limit(limits=limits), _sleeping_when_crowded(threads, libraries):
            torch.set_num_threads(threads)
            yield
    finally:
        torch.set_num_threads(previous_threads)


class _LoadMeter:
    """Measures how much of this process's processors other programs take."""

    def __init__(self) -> None:
        self.cpus = allowed_cpus()
        self.last_reading = self._read()

    def _read(self) -> tuple[float, float]:
        """The clock, and the time that other programs have computed, both in seconds."""
        per_cpu = psutil.cpu_times(percpu=True)
        allowed = [times for number, times in enumerate(per_cpu) if number in self.cpus]
        busy = sum(times.user + times.system + times.nice for times in allowed)
        return time.monotonic(), busy - time.process_time()

    def free_cpus(self) -> float:
        """How many processors other programs have left free since the last call."""
        then, busy_then = self.last_reading
        self.last_reading = self._read()
        now, busy_now = self.last_reading
        return len(self.cpus) - (busy_now - busy_then) / (now - then)


@contextmanager
def _sleeping_when_crowded(threads: int, libraries: ThreadpoolController) -> Iterator[None]:
    """While the machine is crowded, have OpenMP's threads sleep when they wait for each other, and not spin.

    Spinning is a little faster on idle cores. On busy ones it takes the core that the awaited thread needs, and a run
    becomes many times slower. GNU OpenMP reads its policy only when it is loaded, but it hardly spins while it has more
    threads than there are processors. So it is given some idle ones. The results stay the same.
    """
    runtimes = [library.dynlib for library in libraries.select(prefix="libgomp").lib_controllers]
    if threads == 1 or not runtimes or not psutil.LINUX:
        yield
        return

    ended = threading.Event()
    watcher = threading.Thread(target=_watch_load, args=(_LoadMeter(), threads, runtimes, ended), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _watch_load(meter: _LoadMeter, threads: int, runtimes: list[ctypes.CDLL], ended: threading.Event) -> None:
    """Keep idle OpenMP threads alive whenever too few processors are free for the ``threads``, until ``ended``."""

    def crowded_after_a_pause() -> bool:
        if ended.wait(_POLL_SECONDS):
            return False
        return meter.free_cpus() < threads - _TOLERATED_LOAD

    while not ended.is_set():
        if crowded_after_a_pause():
            with ThreadPoolExecutor(1) as leader:  # a team lasts as long as the thread that started it
                leader.submit(_start_idle_teams, runtimes, len(meter.cpus) + 1)
                while crowded_after_a_pause():
                    pass


def _start_idle_teams(runtimes: list[ctypes.CDLL], size: int) -> None:
    """Have each OpenMP runtime start a team of ``size`` threads, by running a trivial function in parallel."""
    for runtime in runtimes:
        runtime.GOMP_parallel(runtime.omp_get_thread_num, None, size, 0)
