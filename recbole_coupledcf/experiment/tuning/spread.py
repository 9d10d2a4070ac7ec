"""A search whose trials run side by side on a cluster."""

import logging
import math
from functools import partial
from pathlib import Path

import pandas as pd

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.experiment.benchmark.cluster import connected, run_on
from recbole_coupledcf.experiment.benchmark.processes import Job
from recbole_coupledcf.experiment.loaded import Stored
from recbole_coupledcf.experiment.result import Result
from recbole_coupledcf.experiment.tuning import slots
from recbole_coupledcf.experiment.tuning.plan import Search
from recbole_coupledcf.experiment.tuning.search import opened
from recbole_coupledcf.io.atomic import AtomicData
from recbole_coupledcf.options.schema import Options

log = logging.getLogger(__name__)


def _work(search: Search, storage: str | None, data: Stored, job: str, options: Options) -> None:
    """One trial, or in the last job any that are left and then the winner's test."""
    with opened(search.where(options), storage, data) as worker:
        worker.work(job, 1 if job != "last" else None)
        if job == "last":
            worker.conclude()


def spread_search(
    search: Search, storage: str | None, frames: AtomicData | None, scheduler: str
) -> tuple[Path, pd.DataFrame, Result | None]:
    here = search.where(search.base.replace(device="cpu"))
    with (
        connected(scheduler) as client,
        opened(here, storage, frames, shared=True) as worker,
        worker.loaded.stored(worker.folder) as data,
    ):
        options = search.base.replace(output=str(worker.folder))

        def job(name: str) -> Job:
            return Job(
                name, partial(_work, search, storage, data, name), options, math.inf, [options.spec], worker.folder
            )

        slots.retry_out_of_memory(worker.study)
        slots.abandon_jobs(worker.study)
        left = search.trials - len(slots.counted(worker.study))
        for done, (_, status) in enumerate(run_on(client, [job(str(number)) for number in range(left)]), 1):
            log.info(f"Trial {done} of {left}: {status}")
        slots.abandon_jobs(worker.study)
        ((_, status),) = run_on(client, [job("last")])
        if status != "ok":
            raise UserError(f"The search failed on the cluster: {status}")
        return worker.folder, worker.table(), worker.conclude()
