"""A search whose trials each run in a process of their own, on this machine or on a cluster."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.experiment.loaded import Stored
from recbole_coupledcf.experiment.tuning import slots
from recbole_coupledcf.experiment.tuning.plan import Search
from recbole_coupledcf.experiment.tuning.worker import Finished, Worker, opened
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.runtime.cluster import connected, run_on
from recbole_coupledcf.runtime.gpu_sharing import places
from recbole_coupledcf.runtime.jobs import Job, Runner, run_all
from recbole_coupledcf.tables.atomic import AtomicData

log = logging.getLogger(__name__)


def _work(search: Search, storage: str | None, data: Stored, name: str | None, last: bool, options: Options) -> None:
    """One trial, or in the ``last`` job any that are left and then the winner's test."""
    with opened(search.where(options), storage, data) as worker:
        worker.work(name, None if last else 1)
        if last:
            worker.conclude()


class _Jobs:
    """A search's jobs. On a cluster they are ``named``, so that one which is redone takes over its own trial."""

    def __init__(self, search: Search, storage: str | None, worker: Worker, data: Stored, named: bool) -> None:
        self.worker = worker
        self.named = named
        self.work = partial(_work, search, storage, data)
        options = search.base.replace(output=str(worker.folder))
        self.blank = Job("", print, options, math.inf, [options.spec], worker.folder, worker.loaded.events)

    def _job(self, name: str) -> Job:
        return replace(self.blank, label=name, work=partial(self.work, name if self.named else None, name == "last"))

    def run_trials(self, runner: Runner) -> None:
        study = self.worker.study
        budget = self.worker.search.trials
        slots.retry_out_of_memory(study)
        reported = {trial.number for trial in slots.counted(study) if trial.state.is_finished()}
        left = budget - len(slots.counted(study))
        for _, status in runner([self._job(str(number)) for number in range(left)]):
            if status != "ok":
                log.warning(f"A trial's process failed: {status}")
            for trial in slots.counted(study):
                if trial.state.is_finished() and trial.number not in reported:
                    reported.add(trial.number)
                    log.info(self.worker.outcome(trial))

    def finish(self, runner: Runner) -> Finished:
        ((_, status),) = runner([self._job("last")])
        if status != "ok":
            raise UserError(f"The search failed: {status}")
        return self.worker.folder, self.worker.table(), self.worker.conclude()


def on_cluster(search: Search, storage: str | None, frames: AtomicData | None, scheduler: str) -> Finished:
    here = search.where(search.base.replace(device="cpu"))
    with (
        connected(scheduler) as client,
        opened(here, storage, frames, shared=True) as worker,
        worker.loaded.stored(worker.folder) as data,
    ):
        jobs = _Jobs(search, storage, worker, data, named=True)
        slots.abandon_jobs(worker.study)
        jobs.run_trials(partial(run_on, client))
        slots.abandon_jobs(worker.study)
        return jobs.finish(partial(run_on, client))


def on_this_machine(search: Search, storage: str | None, frames: AtomicData | None, at_a_time: int | None) -> Finished:
    with opened(search, storage, frames) as worker, _stored_apart(worker) as data:
        jobs = _Jobs(search, storage, worker, data, named=False)
        gpus = places(search.base, at_a_time, worker.loaded.events)
        log.info(f"Running {len(gpus)} at a time. Their output is in {worker.folder / 'output.log'}.")
        jobs.run_trials(partial(run_all, places=gpus))
        return jobs.finish(partial(run_all, places=gpus[:1]))


@contextmanager
def _stored_apart(worker: Worker) -> Iterator[Stored]:
    """The data in a folder of this process's own, since other workers may share the search's."""
    with TemporaryDirectory() as scratch, worker.loaded.stored(Path(scratch)) as data:
        yield data
