"""Running each job in a process of its own, under a time limit."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path
from pickle import PickleError
from types import ModuleType
from typing import Any

import cloudpickle
from tqdm import tqdm

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.own_models import own_classes
from recbole_coupledcf.options.registry import ModelSpec
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.runtime.gpu_sharing import BESIDE_OTHERS, DeviceFailed, lacked_room
from recbole_coupledcf.runtime.process import keep_freed_memory
from recbole_coupledcf.runtime.threads import default_threads

_STARTING = threading.Lock()
# Two statuses that ask for the job to be started again.
CROWDED_OUT = "it ran out of memory beside other runs"
_IN_A_NEW_PROCESS = "its GPU failed"


@dataclass
class _Running:
    index: int
    process: Any
    report: Connection
    deadline: float


@dataclass(frozen=True)
class Job:
    """``work(options)``, in the folder ``options.output``."""

    label: str
    work: Callable[[Options], object]
    options: Options
    time_limit: float
    models: Sequence[ModelSpec]
    """All that ``work`` refers to."""
    shared: Path
    """A folder that exists already, by which another machine can tell whether it has the same files."""
    events: int
    """The size of its data set."""
    here: Path = field(default_factory=Path.cwd)


Runner = Callable[[Sequence[Job]], Iterator[tuple[int, str]]]
"""What carries out jobs, and yields each one's index and status (``ok`` or the cause) as it ends."""


def _work(packed: bytes, here: Path, folder: Path, beside_others: bool, report: Connection) -> None:
    """The child's side. It reports the cause of a failure, and ends if the benchmark itself is killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def follow_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    tqdm.set_lock(threading.RLock())  # its own is a system semaphore, which a killed process would leave behind
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    keep_freed_memory()
    BESIDE_OTHERS.set(beside_others)
    gc.freeze()  # searching what was imported for cycles would copy all its pages
    os.chdir(here)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "output.log").open("ab") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    try:
        work, options = cloudpickle.loads(packed)
        work(options)
    except Exception as error:
        traceback.print_exc()
        report.send(_cause(error))
    else:
        report.send("ok")


def _cause(error: Exception) -> str:
    if isinstance(error, DeviceFailed):
        return _IN_A_NEW_PROCESS
    if BESIDE_OTHERS.get() and lacked_room(error):
        return CROWDED_OUT
    if isinstance(error, ModuleNotFoundError):
        return f"needs the package {error.name}"
    cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return " ".join(cause.split())[:300]


def _in_place(options: Options, gpu: str | None, at_a_time: int) -> Options:
    """Give one of the simultaneous runs its share of the cores, and its GPU."""
    if at_a_time > 1:
        options = options.replace(threads=options.threads or max(1, default_threads() // at_a_time))
    if gpu is not None:
        options = options.replace(gpu_id=gpu)
    return options.replace(show_progress=False)


def pack(job: Job, content: object) -> bytes:
    """For another process. A user's class travels whole, since a notebook or a script cannot be imported."""
    own = [kind for spec in job.models if not spec.built_in for kind in own_classes(spec.model_class())]
    modules = {sys.modules[kind.__module__] for kind in own if kind.__module__ in sys.modules}
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(content)
    except (TypeError, RuntimeError, PickleError) as error:
        raise UserError(f"{job.options.spec.name} cannot be sent to a benchmark's process: {error}.") from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _start(process: Any) -> None:
    """Keep multiprocessing from running the user's script again in the child, which needs nothing from it."""
    with _STARTING:  # a cluster's worker may start several at once
        script = sys.modules["__main__"]
        sys.modules["__main__"] = ModuleType("__main__")
        try:
            process.start()
        finally:
            sys.modules["__main__"] = script


def _status(running: _Running, time_limit: float) -> str | None:
    """How a process ended, or None if it may go on."""
    process = running.process
    try:
        if running.report.poll():
            return running.report.recv()
    except (EOFError, BrokenPipeError):  # Windows raises the second, and already in `poll`
        process.join()
        return f"killed by signal {-process.exitcode}" if process.exitcode < 0 else f"exit status {process.exitcode}"
    return f"time limit of {time_limit:g} s" if time.monotonic() >= running.deadline else None


def run_all(jobs: Sequence[Job], places: Sequence[str | None]) -> Iterator[tuple[int, str]]:
    """A ``Runner`` with a job at a time in each of the ``places``. One that lacks room there ends up running alone."""
    crowded_out = []
    for index, status in run_in(places, jobs, beside_others=min(len(places), len(jobs)) > 1):
        if status == CROWDED_OUT:
            crowded_out.append(index)
        else:
            yield index, status
    for number, status in run_in(places[:1], [jobs[index] for index in crowded_out], beside_others=False):
        yield crowded_out[number], status


def run_in(places: Sequence[str | None], jobs: Sequence[Job], beside_others: bool) -> Iterator[tuple[int, str]]:
    """Each place is a GPU's number, or None for the job's own choice of device."""
    context: Any = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
    if os.name == "posix":  # a fork server imports torch and RecBole once for all runs
        context.set_forkserver_preload(
            [__name__, "recbole_coupledcf.experiment.benchmark.work", "recbole.model.general_recommender"]
        )
    waiting = list(enumerate(jobs))
    active: dict[int, _Running] = {}
    try:
        while waiting or active:
            for slot in [slot for slot in range(len(places)) if slot not in active][: len(waiting)]:
                index, job = waiting.pop(0)
                receiver, sender = context.Pipe(duplex=False)
                packed = pack(job, (job.work, _in_place(job.options, places[slot], len(places))))
                folder = Path(job.options.output or "")
                process = context.Process(target=_work, args=(packed, job.here, folder, beside_others, sender))
                _start(process)
                sender.close()
                active[slot] = _Running(index, process, receiver, time.monotonic() + job.time_limit)
            soonest = min(running.deadline for running in active.values())
            wait([running.report for running in active.values()], min(max(soonest - time.monotonic(), 0), 60))
            for slot, running in list(active.items()):
                if (status := _status(running, jobs[running.index].time_limit)) is not None:
                    _stop(active.pop(slot))
                    if status == _IN_A_NEW_PROCESS:
                        waiting.insert(0, (running.index, jobs[running.index]))
                    else:
                        yield running.index, status
    finally:
        for running in active.values():
            _stop(running)


def _stop(running: _Running) -> None:
    running.process.kill()
    running.process.join()
    running.report.close()
