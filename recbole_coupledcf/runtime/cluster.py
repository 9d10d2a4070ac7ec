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
from itertools import product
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
_CONNECT_SECONDS = 10  # for the scheduler to answer
_GPU_POLL_SECONDS = 0.5  # between two attempts to get a place on a GPU


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A Dask client that is connected to the scheduler at ``address``."""
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise UserError("--scheduler needs Dask. Install it with: pip install 'recbole-coupledcf[cluster]'") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        yield client


def run_on(client: Any, jobs: Sequence[Job]) -> Iterator[tuple[int, str]]:
    """A ``Runner`` on a cluster. Dask gives a lost worker's job to another, where it continues from its folder."""
    from distributed import KilledWorker, as_completed

    if jobs and not client.nthreads():
        log.info("The cluster has no worker yet. Waiting for one.")
    indices = {}
    for index, job in enumerate(jobs):
        future = client.submit(_on_worker, pack(job, job), __version__, pure=False, priority=-index)
        indices[future] = index

    for future in as_completed(indices, loop=client.loop):
        if future.cancelled():
            raise UserError("The scheduler has gone. Repeat the command to continue.")
        try:
            status = future.result()
        except KilledWorker:
            status = "every worker that ran it was lost"
        except UserError as error:
            status = str(error)
        yield indices[future], status


def _on_worker(packed: bytes, version: str) -> str:
    """Run a packed job on this Dask worker, and return its status. ``version`` is that of the sender's package."""
    if version != __version__:
        return f"a worker has recbole-coupledcf {__version__}, not {version}"
    job: Job = cloudpickle.loads(packed)
    for folder in (job.working_directory, job.shared_folder):
        if not folder.is_dir():
            return f"a worker cannot see {folder}. It must be on a shared file system"

    multiprocessing.current_process().daemon = False  # or a worker could not start the job's process
    threads = job.options.threads or _share_of_cores()
    job = replace(job, options=job.options.replace(threads=threads))
    status = _run_here(job, runs_on_a_gpu(job.options, job.events))
    if status == CROWDED_OUT:
        status = _run_here(job, runs_per_gpu=1)
    return status


def _run_here(job: Job, runs_per_gpu: int) -> str:
    """Run the job in a child process once a GPU has room, and return its status."""
    with _place_on_a_gpu(job.options, runs_per_gpu) as gpu:
        ((_, status),) = run_in([gpu], [job], beside_others=runs_per_gpu > 1)
    return status


def _share_of_cores() -> int:
    """This worker's cores, divided among all the tasks that may run on them. Dask itself always sets one thread."""
    from distributed import get_client, get_worker
    from distributed.comm import get_address_host

    client = get_client()
    worker = get_worker()
    host = get_address_host(worker.address)
    tasks = {address: count for address, count in client.nthreads().items() if get_address_host(address) == host}

    own_cpus = set(allowed_cpus())
    cpus_by_worker = client.run(allowed_cpus, workers=list(tasks), on_error="ignore")
    competing_tasks = sum(tasks[address] for address, cpus in cpus_by_worker.items() if own_cpus.intersection(cpus))
    return max(1, core_count() // max(competing_tasks, worker.state.nthreads))


@contextmanager
def _place_on_a_gpu(options: Options, runs_per_gpu: int) -> Iterator[str | None]:
    """Wait for a GPU with fewer than ``runs_per_gpu`` jobs of this machine, and yield its number, or None for the CPU.

    A GPU has a lock for each place on it. A job that needs it whole takes them all. The system releases a killed
    worker's locks.
    """
    gpus = devices.gpu_ids(options)
    if not gpus:
        yield None
        return
    devices.choose_device(options)  # which refuses a GPU that is not there

    any_one_place = [[place] for place in range(runs_per_gpu)]
    all_places = [list(range(MOST_ON_A_GPU))]
    alternatives = any_one_place if runs_per_gpu > 1 else all_places
    while True:
        for places, gpu in product(alternatives, gpus):
            with suppress(Timeout), ExitStack() as locks:
                for place in places:
                    locks.enter_context(_lock(gpu, place))
                yield gpu
                return
        time.sleep(_GPU_POLL_SECONDS)


def _lock(gpu: str, place: int) -> BaseFileLock:
    """The lock of one place on a GPU. It raises ``Timeout`` at once if the place is taken."""
    name = hashlib.sha256(f"{Path.home()} {_gpu_identity(gpu)} {place}".encode()).hexdigest()[:16]
    return FileLock(Path(tempfile.gettempdir(), f"coupledcf-{name}.lock"), timeout=0)


def _gpu_identity(gpu: str) -> str:
    """A name that tells this GPU from the machine's others.

    Workers that each see a GPU of their own all call it 0. Slurm may even hide the others from the driver.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    physical = visible[int(gpu)] if any(visible) else gpu
    return f"{os.environ.get('SLURM_JOB_ID')} {physical}"
