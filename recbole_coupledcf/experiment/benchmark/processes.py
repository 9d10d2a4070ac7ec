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
import torch
from tqdm import tqdm

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.experiment.runtime import keep_freed_memory
from recbole_coupledcf.nn.devices import gpu_ids
from recbole_coupledcf.options.own_models import own_classes
from recbole_coupledcf.options.registry import ModelSpec
from recbole_coupledcf.options.schema import Options

_STARTING = threading.Lock()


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
    here: Path = field(default_factory=Path.cwd)


def _work(packed: bytes, here: Path, folder: Path, report: Connection) -> None:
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
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        cause = f"needs the package {error.name}" if isinstance(error, ModuleNotFoundError) else cause
        report.send(" ".join(cause.split())[:300])
    else:
        report.send("ok")


def _in_slot(options: Options, slot: int, slots: int) -> Options:
    """Give each of the simultaneous runs its share of the cores, and the GPUs in turn."""
    if slots > 1:
        options = options.replace(threads=options.threads or max(1, torch.get_num_threads() // slots))
        if gpus := gpu_ids(options):
            options = options.replace(gpu_id=gpus[slot % len(gpus)])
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
        script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            process.start()
        finally:
            sys.modules["__main__"] = script


def _status(running: _Running, time_limit: float) -> str | None:
    """How a process ended, or None if it may go on."""
    process = running.process
    if running.report.poll():
        try:
            return running.report.recv()
        except EOFError:
            process.join()
            return (
                f"killed by signal {-process.exitcode}" if process.exitcode < 0 else f"exit status {process.exitcode}"
            )
    return f"time limit of {time_limit:g} s" if time.monotonic() >= running.deadline else None


def run_all(jobs: Sequence[Job], slots: int) -> Iterator[tuple[int, str]]:
    """Yield each job's index and status (``ok`` or the cause) as it ends."""
    # A fork server imports torch and RecBole once for all runs.
    context: Any = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
    context.set_forkserver_preload(
        [__name__, "recbole_coupledcf.experiment.benchmark.work", "recbole.model.general_recommender"]
    )
    waiting = list(enumerate(jobs))
    active: dict[int, _Running] = {}
    try:
        while waiting or active:
            for slot in [slot for slot in range(slots) if slot not in active][: len(waiting)]:
                index, job = waiting.pop(0)
                receiver, sender = context.Pipe(duplex=False)
                packed = pack(job, (job.work, _in_slot(job.options, slot, slots)))
                process = context.Process(target=_work, args=(packed, job.here, Path(job.options.output or ""), sender))
                _start(process)
                sender.close()
                active[slot] = _Running(index, process, receiver, time.monotonic() + job.time_limit)
            soonest = min(running.deadline for running in active.values())
            wait([running.report for running in active.values()], min(max(soonest - time.monotonic(), 0), 60))
            for slot, running in list(active.items()):
                if (status := _status(running, jobs[running.index].time_limit)) is not None:
                    _stop(active.pop(slot))
                    yield running.index, status
    finally:
        for running in active.values():
            _stop(running)


def _stop(running: _Running) -> None:
    running.process.kill()
    running.process.join()
    running.report.close()
