"""Running each job in a process of its own, under a time limit."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.experiment.folder import CONFIG
from recbole_coupledcf.experiment.run import execute
from recbole_coupledcf.options.identity import data_key
from recbole_coupledcf.options.resolve import Options


@dataclass
class _Running:
    index: int
    process: Any
    report: Connection
    deadline: float


def _work(options: Options, data: str, report: Connection) -> None:
    """The child's side. It reports the cause of a failure, and ends if the benchmark itself is killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def follow_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    tqdm.set_lock(threading.RLock())  # its own is a system semaphore, which a killed process would leave behind
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    folder = Path(options["output"])
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "output.log").open("ab") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    try:
        if data_key(options) != data:
            raise UserError("the data files changed during the benchmark")
        execute(options, resume=(folder / CONFIG).exists())
    except Exception as error:
        traceback.print_exc()
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        cause = f"needs the package {error.name}" if isinstance(error, ModuleNotFoundError) else cause
        report.send(" ".join(cause.split())[:300])
    else:
        report.send("ok")


def _in_slot(options: Options, slot: int, slots: int) -> Options:
    """Give each of the simultaneous runs its share of the cores, and the GPUs in turn."""
    placed = options | {"show_progress": False}
    if slots > 1:
        placed["threads"] = options["threads"] or max(1, torch.get_num_threads() // slots)
        listed = options["gpu_id"].split(",")
        gpus = listed if listed != ["0"] else [str(gpu) for gpu in range(torch.cuda.device_count())] or listed
        placed["gpu_id"] = gpus[slot % len(gpus)]
    return placed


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


def run_all(runs: Sequence[Options], data: str, slots: int, time_limit: float) -> Iterator[tuple[int, str]]:
    """Yield each run's index and status (``ok`` or the cause) as it ends."""
    # A fork server imports torch and RecBole once for all runs.
    context: Any = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
    context.set_forkserver_preload([__name__, "recbole.model.general_recommender"])
    waiting = list(enumerate(runs))
    active: dict[int, _Running] = {}
    try:
        while waiting or active:
            for slot in [slot for slot in range(slots) if slot not in active][: len(waiting)]:
                index, options = waiting.pop(0)
                receiver, sender = context.Pipe(duplex=False)
                process = context.Process(target=_work, args=(_in_slot(options, slot, slots), data, sender))
                process.start()
                sender.close()
                active[slot] = _Running(index, process, receiver, time.monotonic() + time_limit)
            soonest = min(running.deadline for running in active.values())
            wait([running.report for running in active.values()], min(max(soonest - time.monotonic(), 0), 60))
            for slot, running in list(active.items()):
                if (status := _status(running, time_limit)) is not None:
                    _stop(active.pop(slot))
                    yield running.index, status
    finally:
        for running in active.values():
            _stop(running)


def _stop(running: _Running) -> None:
    running.process.kill()
    running.process.join()
    running.report.close()
