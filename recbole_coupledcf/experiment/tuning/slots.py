"""Sharing a budget of trials between workers and across restarts.

A search has numbered slots. A trial claims the lowest free one, and its parameters are drawn from the seed and that
number. An abandoned trial frees its slot, so what a kill interrupted is tried again and a grid stays complete.
"""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count

import psutil
from optuna import Study, Trial
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

_SILENCE = 3600  # seconds without finishing an epoch, after which a worker on another machine counts as gone


def counted(study: Study) -> list[FrozenTrial]:
    """The trials that hold a slot: all but the abandoned, which failed without a cause of their own."""
    retried = study.user_attrs.get("retried", [])
    trials = [trial for trial in study.get_trials(deepcopy=False) if trial.number not in retried]
    return [trial for trial in trials if trial.state != TrialState.FAIL or "cause" in trial.user_attrs]


def retry_out_of_memory(study: Study) -> None:
    """Free the slots of the trials that ran out of memory. Another job may have held it, so each start tries again."""
    trials = study.get_trials(deepcopy=False, states=[TrialState.FAIL])
    if numbers := [trial.number for trial in trials if trial.user_attrs.get("out_of_memory")]:
        study.set_user_attr("retried", numbers)


def report_alive(trial: Trial) -> None:
    me = psutil.Process()
    trial.set_user_attr("worker", [socket.gethostname(), me.pid, me.create_time(), time.time()])


def _is_gone(trial: FrozenTrial) -> bool:
    if "worker" not in trial.user_attrs:
        return trial.datetime_start is not None and time.time() - trial.datetime_start.timestamp() > 60
    host, pid, created, last_seen = trial.user_attrs["worker"]
    if host != socket.gethostname():
        return time.time() - last_seen > _SILENCE
    try:
        process = psutil.Process(pid)
        return abs(process.create_time() - created) > 2 or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _abandon(study: Study, is_over: Callable[[FrozenTrial], bool]) -> None:
    for trial in filter(is_over, study.get_trials(deepcopy=False, states=[TrialState.RUNNING])):
        with suppress(UpdateFinishedTrialError):  # another worker noticed first
            study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)


def abandon_jobs(study: Study) -> None:
    """Free the slots of a cluster's jobs, when none can be running."""
    _abandon(study, lambda trial: trial.user_attrs.get("job") is not None)


def claim(study: Study, budget: int, job: str | None = None) -> tuple[Trial, int] | None:
    """Start a trial in the lowest free slot, or return None if the budget is taken.

    A ``job`` runs in one place at a time, so a trial that it began before is over, whichever machine that was on.
    """
    _abandon(study, lambda trial: _is_gone(trial) or (job is not None and trial.user_attrs.get("job") == job))
    if len(counted(study)) >= budget:
        return None
    trial = study.ask()
    trial.set_user_attr("job", job)
    report_alive(trial)
    # Workers that ask at the same moment agree on the outcome: free slots go out in the order of trial numbers.
    others = counted(study)
    taken = {other.user_attrs["slot"] for other in others if "slot" in other.user_attrs}
    ahead = sum(other.number < trial.number and "slot" not in other.user_attrs for other in others)
    free = (slot for slot in count() if slot not in taken)
    slot = [next(free) for _ in range(ahead + 1)][-1]
    if slot >= budget:
        study.tell(trial, state=TrialState.FAIL)
        return None
    trial.set_user_attr("slot", slot)
    return trial, slot
