"""Running jobs on the workers of a Dask cluster that shares this machine's files."""

import hashlib
import logging
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from filelock import FileLock, Timeout

from recbole_coupledcf import __version__
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.experiment.benchmark.processes import Job, pack, run_all
from recbole_coupledcf.nn import devices
from recbole_coupledcf.options.schema import Options

log = logging.getLogger(__name__)
_PATIENCE = 10  # seconds for the scheduler to answer


@contextmanager
def connected(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise UserError("--scheduler needs Dask. Install it with: pip install 'recbole-coupledcf[cluster]'") from None
    try:
        client = Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        yield client


def run_on(client: Any, jobs: Sequence[Job]) -> Iterator[tuple[int, str]]:
    """As ``run_all``. Dask gives a lost worker's job to another, where it continues from its folder."""
    from distributed import KilledWorker, as_completed

    if jobs and not client.nthreads():
        log.info("The cluster has no worker yet. Waiting for one.")
    futures = {
        client.submit(_on_worker, pack(job, job), __version__, pure=False, priority=-index): index
        for index, job in enumerate(jobs)
    }
    for future in as_completed(futures, loop=client.loop):
        if future.cancelled():
            raise UserError("The scheduler has gone. Repeat the command to continue.")
        try:
            status = future.result()
        except KilledWorker:
            status = "every worker that ran it was lost"
        except UserError as error:
            status = str(error)
        yield futures[future], status


def _on_worker(packed: bytes, version: str) -> str:
    from distributed import get_worker

    if version != __version__:
        return f"a worker has recbole-coupledcf {__version__}, not {version}"
    job: Job = cloudpickle.loads(packed)
    if not (job.here.is_dir() and job.shared.is_dir()):
        return (
            f"a worker cannot see {job.shared if job.here.is_dir() else job.here}. It must be on a shared file system"
        )
    multiprocessing.current_process().daemon = False  # or a worker could not start the job's process
    threads = job.options.threads or max(1, torch.get_num_threads() // get_worker().state.nthreads)
    with _own_gpu(job.options.replace(threads=threads)) as options:
        ((_, status),) = run_all([replace(job, options=options)], 1)
    return status


@contextmanager
def _own_gpu(options: Options) -> Iterator[Options]:
    """Wait for a GPU that no other job on this machine has. A killed worker's lock is released by the system."""
    if not (gpus := devices.gpu_ids(options)):
        yield options
        return
    devices.choose_device(options)  # which refuses a GPU that is not there
    while True:
        for gpu in gpus:
            name = hashlib.sha256(f"{Path.home()} {_identity(gpu)}".encode()).hexdigest()[:16]
            with suppress(Timeout), FileLock(Path(tempfile.gettempdir(), f"coupledcf-{name}.lock"), timeout=0):
                yield options.replace(gpu_id=gpu)
                return
        time.sleep(0.5)


def _identity(gpu: str) -> str:
    """Workers that each see a GPU of their own all call it 0. Slurm may even hide the others from the driver."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return f"{os.environ.get('SLURM_JOB_ID')} {visible[int(gpu)] if any(visible) else gpu}"
