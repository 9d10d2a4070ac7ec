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

_LOOK_EVERY = 0.2  # seconds
_SPARE = 0.25  # of a core, which other programs may take from a run before the machine counts as crowded


def core_count() -> int:
    """The physical cores that this process may use, within its CPU affinity and its container's quota."""
    return min(cpu_count(), psutil.cpu_count(logical=False) or cpu_count())


def default_threads() -> int:
    """torch's own choice, which follows ``OMP_NUM_THREADS``, but no more than the process may use."""
    return min(torch.get_num_threads(), cpu_count())


def allowed_cpus() -> list[int]:
    """The numbers of the logical processors that this process may run on."""
    process = psutil.Process()
    return process.cpu_affinity() if hasattr(process, "cpu_affinity") else list(range(psutil.cpu_count() or 1))


@contextmanager
def using_threads(wanted: int | None) -> Iterator[None]:
    """Give torch and the numerical libraries that many threads for a while, or by default those they may use."""
    before = torch.get_num_threads()
    threads = wanted or default_threads()
    libraries = ThreadpoolController()
    limits = {each.prefix: wanted or min(threads, each.num_threads) for each in libraries.lib_controllers}
    try:
        with libraries.limit(limits=limits), _giving_way(threads, libraries):
            torch.set_num_threads(threads)
            yield
    finally:
        torch.set_num_threads(before)


class _Load:
    """Measures how much of this process's processors other programs take."""

    def __init__(self) -> None:
        self.cpus = allowed_cpus()
        self.last = self._seconds()

    def _seconds(self) -> tuple[float, float]:
        """The clock, and the time that other programs have computed."""
        times = [each for number, each in enumerate(psutil.cpu_times(percpu=True)) if number in self.cpus]
        busy = sum(each.user + each.system + each.nice for each in times)
        return time.monotonic(), busy - time.process_time()

    def free_cpus(self) -> float:
        """How many processors the others have left since the last call."""
        then, busy_then = self.last
        now, busy_now = self.last = self._seconds()
        return len(self.cpus) - (busy_now - busy_then) / (now - then)


@contextmanager
def _giving_way(threads: int, libraries: ThreadpoolController) -> Iterator[None]:
    """While the machine is crowded, have OpenMP's threads sleep when they wait for each other, and not spin.

    Spinning is a little faster on idle cores. On busy ones it takes the core that the awaited thread needs, and a run
    becomes many times slower. GNU OpenMP reads its policy only when it is loaded, but it hardly spins while it has more
    threads than there are processors. So it is given some idle ones. The results stay the same.
    """
    runtimes = [library.dynlib for library in libraries.select(prefix="libgomp").lib_controllers]
    if threads == 1 or not runtimes or not psutil.LINUX:
        yield
        return
    load = _Load()
    ended = threading.Event()

    def crowded() -> bool:
        return not ended.wait(_LOOK_EVERY) and load.free_cpus() < threads - _SPARE

    def watch() -> None:
        while not ended.is_set():
            if crowded():
                with ThreadPoolExecutor(1) as leader:  # a team lasts as long as the thread that started it
                    leader.submit(_start_idle_teams, runtimes, len(load.cpus) + 1)
                    while crowded():
                        pass

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _start_idle_teams(runtimes: list[ctypes.CDLL], size: int) -> None:
    for runtime in runtimes:
        runtime.GOMP_parallel(runtime.omp_get_thread_num, None, size, 0)
