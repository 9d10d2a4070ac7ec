"""A search whose trials each run in a process of their own, on this machine or on a cluster."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.experiment.loaded import StoredData
from recbole_coupledcf.experiment.tuning import slots
from recbole_coupledcf.experiment.tuning.plan import Search
from recbole_coupledcf.experiment.tuning.worker import Finished, Worker, opened
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.runtime.cluster import connected, run_on
from recbole_coupledcf.runtime.gpu_sharing import places
from recbole_coupledcf.runtime.jobs import Job, Runner, run_all
from recbole_coupledcf.tables.atomic import AtomicData

log = logging.getLogger(__name__)


def _work(
    search: Search, storage: str | None, data: StoredData, name: str | None, last: bool, options: Options
) -> None:
    """Do a job's work in its process: one trial, or in the ``last`` job any that are left, and the winner's test."""
    with opened(search.with_runtime_of(options), storage, data) as worker:
        if last:
            worker.work(name)
            worker.conclude()
        else:
            worker.work(name, max_trials=1)


class _Jobs:
    """A search's jobs. On a cluster they are ``named``, so that one which is redone takes over its own trial."""

    def __init__(self, search: Search, storage: str | None, worker: Worker, data: StoredData, named: bool) -> None:
        self.worker = worker
        self.named = named
        self.work = partial(_work, search, storage, data)
        self.options = search.base.replace(output=str(worker.folder))

    def _job(self, label: str, last: bool = False) -> Job:
        name = label if self.named else None
        return Job(
            label=label,
            work=partial(self.work, name, last),
            options=self.options,
            time_limit=math.inf,
            models=[self.options.spec],
            shared_folder=self.worker.folder,
            events=self.worker.loaded.events,
        )

    def run_trials(self, runner: Runner) -> None:
        """Run a job for each trial that is left of the budget, and log each trial as it ends."""
        study = self.worker.study
        slots.retry_out_of_memory(study)
        reported = {trial.number for trial in slots.counted(study) if trial.state.is_finished()}
        trials_left = self.worker.search.trials - len(slots.counted(study))
        jobs = [self._job(str(number)) for number in range(trials_left)]

        for _, status in runner(jobs):
            if status != "ok":
                log.warning(f"A trial's process failed: {status}")
            for trial in slots.counted(study):
                if trial.state.is_finished() and trial.number not in reported:
                    reported.add(trial.number)
                    log.info(self.worker.describe_trial(trial))

    def finish(self, runner: Runner) -> Finished:
        """Run the last job, and read the winner's result that it leaves."""
        ((_, status),) = runner([self._job("last", last=True)])
        if status != "ok":
            raise UserError(f"The search failed: {status}")
        return self.worker.folder, self.worker.table(), self.worker.conclude()


def on_cluster(search: Search, storage: str | None, frames: AtomicData | None, scheduler: str) -> Finished:
    """Carry out a search on the Dask cluster at the address ``scheduler``. This process itself needs no GPU."""
    on_cpu = search.with_runtime_of(search.base.replace(device="cpu"))
    with (
        connected(scheduler) as client,
        opened(on_cpu, storage, frames, shared=True) as worker,
        worker.loaded.stored(worker.folder) as data,
    ):
        jobs = _Jobs(search, storage, worker, data, named=True)
        runner = partial(run_on, client)
        slots.abandon_jobs(worker.study)  # those of an earlier start
        jobs.run_trials(runner)
        slots.abandon_jobs(worker.study)  # those that ended without finishing their trials
        return jobs.finish(runner)


def on_this_machine(search: Search, storage: str | None, frames: AtomicData | None, at_a_time: int | None) -> Finished:
    """Carry out a search in child processes, so many ``at_a_time``, or by default as many as fit."""
    with opened(search, storage, frames) as worker, _stored_apart(worker) as data:
        jobs = _Jobs(search, storage, worker, data, named=False)
        gpus = places(search.base, at_a_time, worker.loaded.events)
        log.info(f"Running {len(gpus)} at a time. Their output is in {worker.folder / 'output.log'}.")
        jobs.run_trials(partial(run_all, places=gpus))
        return jobs.finish(partial(run_all, places=gpus[:1]))


@contextmanager
def _stored_apart(worker: Worker) -> Iterator[StoredData]:
    """Store the data for a while in a folder of this process's own, since other workers may share the search's."""
    with TemporaryDirectory() as scratch, worker.loaded.stored(Path(scratch)) as data:
        yield data
