"""Running jobs on the workers of a Dask cluster that shares this machine's files."""

import hashlib
import logging
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle
from filelock import BaseFileLock, FileLock, Timeout

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.runtime import devices
from recbole_coupledcf.runtime.gpu_sharing import MOST_ON_A_GPU, runs_on_a_gpu
from recbole_coupledcf.runtime.jobs import CROWDED_OUT, Job, pack, run_in
from recbole_coupledcf.runtime.threads import allowed_cpus, core_count
from recbole_coupledcf.version import __version__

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
    """A ``Runner``. Dask gives a lost worker's job to another, where it continues from its folder."""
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
    if version != __version__:
        return f"a worker has recbole-coupledcf {__version__}, not {version}"
    job: Job = cloudpickle.loads(packed)
    if not (job.here.is_dir() and job.shared.is_dir()):
        return (
            f"a worker cannot see {job.shared if job.here.is_dir() else job.here}. It must be on a shared file system"
        )
    multiprocessing.current_process().daemon = False  # or a worker could not start the job's process
    job = replace(job, options=job.options.replace(threads=job.options.threads or _share_of_cores()))
    status = _run_here(job, runs_on_a_gpu(job.options, job.events))
    return _run_here(job, 1) if status == CROWDED_OUT else status


def _run_here(job: Job, on_a_gpu: int) -> str:
    with _place_on_a_gpu(job.options, on_a_gpu) as gpu:
        ((_, status),) = run_in([gpu], [job], beside_others=on_a_gpu > 1)
    return status


def _share_of_cores() -> int:
    """This worker's cores, divided among all the tasks that may run on them. Dask itself always sets one thread."""
    from distributed import get_client, get_worker
    from distributed.comm import get_address_host

    client = get_client()
    worker = get_worker()
    host = get_address_host(worker.address)
    tasks = {address: count for address, count in client.nthreads().items() if get_address_host(address) == host}
    own = set(allowed_cpus())
    theirs = client.run(allowed_cpus, workers=list(tasks), on_error="ignore")
    rivals = sum(tasks[address] for address, cpus in theirs.items() if own.intersection(cpus))
    return max(1, core_count() // max(rivals, worker.state.nthreads))


@contextmanager
def _place_on_a_gpu(options: Options, on_a_gpu: int) -> Iterator[str | None]:
    """Wait for a GPU with fewer than that many jobs of this machine. The system releases a killed worker's locks."""
    if not (gpus := devices.gpu_ids(options)):
        yield None
        return
    devices.choose_device(options)  # which refuses a GPU that is not there
    # A GPU has a lock for each place on it. A job that needs it whole takes them all.
    choices = [[place] for place in range(on_a_gpu)] if on_a_gpu > 1 else [list(range(MOST_ON_A_GPU))]
    while True:
        for wanted in choices:
            for gpu in gpus:
                with suppress(Timeout), ExitStack() as locks:
                    for place in wanted:
                        locks.enter_context(_lock(gpu, place))
                    yield gpu
                    return
        time.sleep(0.5)


def _lock(gpu: str, place: int) -> BaseFileLock:
    name = hashlib.sha256(f"{Path.home()} {_identity(gpu)} {place}".encode()).hexdigest()[:16]
    return FileLock(Path(tempfile.gettempdir(), f"coupledcf-{name}.lock"), timeout=0)


def _identity(gpu: str) -> str:
    """Workers that each see a GPU of their own all call it 0. Slurm may even hide the others from the driver."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return f"{os.environ.get('SLURM_JOB_ID')} {visible[int(gpu)] if any(visible) else gpu}"
