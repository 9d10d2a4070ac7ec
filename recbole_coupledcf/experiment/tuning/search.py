"""A search from start to end, in this process or in others."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.experiment.arguments import Dataset, as_options, read_frames
from recbole_coupledcf.experiment.tuning import parallel
from recbole_coupledcf.experiment.tuning.plan import Search, plan
from recbole_coupledcf.experiment.tuning.worker import Finished, opened
from recbole_coupledcf.options.own_models import Model
from recbole_coupledcf.options.resolve import Files
from recbole_coupledcf.runtime import devices
from recbole_coupledcf.tables.atomic import AtomicData


def run_search(
    search: Search,
    storage: str | None,
    frames: AtomicData | None = None,
    scheduler: str | None = None,
    jobs: int | None = None,
) -> Finished:
    """Carry out a planned search, and test its winner.

    Trials run in this process only on a CPU, one at a time. On a GPU, one error would spoil all that follow.
    """
    if jobs is not None and (jobs < 1 or (scheduler and jobs > 1)):
        raise UserError("jobs must be at least 1. With a scheduler, the cluster decides, so leave it out.")
    if scheduler:
        return parallel.on_cluster(search, storage, frames, scheduler)
    if (jobs or 1) > 1 or devices.gpu_ids(search.base):
        return parallel.on_this_machine(search, storage, frames, jobs)
    with opened(search, storage, frames) as worker:
        worker.work()
        return worker.folder, worker.table(), worker.conclude()


def tune(
    model: Model | None = None,
    dataset: Dataset = None,
    config_file_list: Files = None,
    config_dict: Mapping[str, Any] | None = None,
    *,
    params_file: str | Path | Mapping[str, Any] | None = None,
    trials: int | None = None,
    algo: str = "tpe",
    prune: bool = True,
    storage: str | None = None,
    scheduler: str | None = None,
    jobs: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Search a model's options, as the command ``tune`` does.

    Returns a row per trial, with the folder in ``attrs["path"]`` and the winner's ``Result`` in ``attrs["winner"]``.
    """
    overrides = as_options(model, dataset, config_dict, options)
    search = plan(config_file_list, overrides, params_file, algo, trials, prune)
    frames = read_frames(dataset, search.base)
    folder, table, winner = run_search(search, storage, frames, scheduler, jobs)
    table.attrs |= {"path": folder, "winner": winner}
    return table.reset_index(drop=True)
