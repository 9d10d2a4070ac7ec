"""Sharing a budget of trials between workers and across restarts.

A search has numbered slots. A trial claims the lowest free one, and its parameters are drawn from the seed and that
number. An abandoned trial frees its slot, so what a kill interrupted is tried again and a grid stays complete.
"""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count, islice

import psutil
from optuna import Study, Trial
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

# Three spans in seconds.
_LONGEST_SILENCE = 3600  # without finishing an epoch, after which a worker on another machine counts as gone
_LONGEST_START = 60  # for a new trial's worker to report itself
_START_TIME_TOLERANCE = 2  # within which two readings of a process's start time mean the same process


def counted(study: Study) -> list[FrozenTrial]:
    """The trials that hold a slot: all but the retried and the abandoned, which failed without a cause of their own."""
    retried = study.user_attrs.get("retried", [])
    trials = [trial for trial in study.get_trials(deepcopy=False) if trial.number not in retried]
    return [trial for trial in trials if not _was_abandoned(trial)]


def _was_abandoned(trial: FrozenTrial) -> bool:
    return trial.state == TrialState.FAIL and "cause" not in trial.user_attrs


def retry_out_of_memory(study: Study) -> None:
    """Free the slots of the trials that ran out of memory. Another job may have held it, so each start tries again."""
    failed = study.get_trials(deepcopy=False, states=[TrialState.FAIL])
    numbers = [trial.number for trial in failed if trial.user_attrs.get("out_of_memory")]
    if numbers:
        study.set_user_attr("retried", numbers)


def report_alive(trial: Trial) -> None:
    """Record which process runs the trial, and that it is at work now."""
    process = psutil.Process()
    trial.set_user_attr("worker", [socket.gethostname(), process.pid, process.create_time(), time.time()])


def _worker_is_gone(trial: FrozenTrial) -> bool:
    """Whether the process of a running trial has ended. On another machine, that can only be told from its silence."""
    if "worker" not in trial.user_attrs:
        started = trial.datetime_start
        return started is not None and time.time() - started.timestamp() > _LONGEST_START

    host, pid, created, last_seen = trial.user_attrs["worker"]
    if host != socket.gethostname():
        return time.time() - last_seen > _LONGEST_SILENCE
    try:
        process = psutil.Process(pid)
        pid_was_reused = abs(process.create_time() - created) > _START_TIME_TOLERANCE
        return pid_was_reused or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _abandon(study: Study, is_over: Callable[[FrozenTrial], bool]) -> None:
    """Mark the running trials for which ``is_over`` holds as failed, which frees their slots."""
    for trial in study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
        if is_over(trial):
            with suppress(UpdateFinishedTrialError):  # another worker noticed first
                study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)


def abandon_jobs(study: Study) -> None:
    """Free the slots of a cluster's jobs, when none can be running."""
    _abandon(study, lambda trial: trial.user_attrs.get("job") is not None)


def claim(study: Study, budget: int, job: str | None = None) -> tuple[Trial, int] | None:
    """Start a trial in the lowest free slot, or return None if the budget is taken.

    A ``job`` runs in one place at a time, so a trial that it began before is over, whichever machine that was on.
    """

    def is_over(running: FrozenTrial) -> bool:
        begun_by_this_job = job is not None and running.user_attrs.get("job") == job
        return _worker_is_gone(running) or begun_by_this_job

    _abandon(study, is_over)
    if len(counted(study)) >= budget:
        return None

    trial = study.ask()
    trial.set_user_attr("job", job)
    report_alive(trial)
    slot = _free_slot(study, trial)
    if slot >= budget:
        study.tell(trial, state=TrialState.FAIL)
        return None
    trial.set_user_attr("slot", slot)
    return trial, slot


def _free_slot(study: Study, trial: Trial) -> int:
    """The slot for a new trial.

    Workers that ask at the same moment agree on the outcome: free slots go out in the order of trial numbers.
    """
    taken = set()
    waiting_ahead = 0
    for other in counted(study):
        if "slot" in other.user_attrs:
            taken.add(other.user_attrs["slot"])
        elif other.number < trial.number:
            waiting_ahead += 1
    free = (slot for slot in count() if slot not in taken)
    return next(islice(free, waiting_ahead, None))
