"""A benchmark from start to report."""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from recbole_coupledcf.experiment.arguments import Dataset, as_options, read_frames
from recbole_coupledcf.experiment.benchmark.plan import TIME_LIMIT, Benchmark, model_list, plan
from recbole_coupledcf.experiment.benchmark.processes import run_all
from recbole_coupledcf.experiment.benchmark.records import read_record
from recbole_coupledcf.experiment.folder import CONFIG, RESULT, claim, locked
from recbole_coupledcf.experiment.identity import data_key, digest, run_key
from recbole_coupledcf.experiment.run import load_data
from recbole_coupledcf.experiment.runtime import hardware, runtime
from recbole_coupledcf.io.atomic import AtomicData
from recbole_coupledcf.options.own_models import Model
from recbole_coupledcf.options.resolve import Files
from recbole_coupledcf.options.schema import PATH_OPTIONS, TASK_OPTIONS
from recbole_coupledcf.report.benchmark import write_report

log = logging.getLogger(__name__)


def benchmark(
    models: Model | Iterable[Model] = "paper",
    dataset: Dataset = None,
    config_file_list: Files = None,
    config_dict: Mapping[str, Any] | None = None,
    *,
    seeds: int | Sequence[int] = 3,
    jobs: int = 1,
    time_limit: float = TIME_LIMIT,
    reference: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """The command ``benchmark``. Returns ``summary.csv``, a row per model, with the folder in ``attrs["path"]``."""
    given = as_options(None, dataset, config_dict, options)
    planned = Benchmark(plan(model_list(models), seeds, config_file_list, given), jobs, time_limit, reference)
    folder = run_benchmark(planned, read_frames(dataset, planned.jobs[0].options))[0]
    table = pd.read_csv(folder / "summary.csv", dtype={"model": str}, keep_default_na=False, na_values=[""])
    table.attrs["path"] = folder
    return table


def run_benchmark(
    planned: Benchmark, frames: AtomicData | None = None, published: Mapping[str, dict[str, float]] | None = None
) -> tuple[Path, str, bool]:
    """Run what is not finished yet and write the reports.

    Returns the folder, the tables as text, and whether any run succeeded.
    """
    started, jobs, slots, options = time.perf_counter(), planned.jobs, planned.slots, planned.jobs[0].options
    with runtime(options):
        dataset = load_data(options, frames)
        data = data_key(options, frames)
        keys = [run_key(job.options, data) for job in jobs]
        # The default name depends on what is asked for, so that repeating the command continues it.
        default = Path(options.checkpoint_dir) / f"benchmark-{options.dataset}-{digest(sorted(keys))}"
        folder = Path(options.output or default).expanduser().absolute()
        # Models, settings and seeds may change: their runs are all kept, so an earlier table can be had again.
        task = {key: value for key, value in options.to_dict().items() if key in TASK_OPTIONS - PATH_OPTIONS}
        claim(folder, "benchmark", digest([data, task]))
        with locked(folder):
            run_folders = [folder / "runs" / f"{job.label}-{key}" for job, key in zip(jobs, keys, strict=True)]
            statuses = {index: "ok" for index, run_folder in enumerate(run_folders) if (run_folder / RESULT).exists()}
            left = [index for index in range(len(jobs)) if index not in statuses]
            continued = any((run_folders[index] / CONFIG).exists() for index in left)
            log.info(f"{len(left)} of {len(jobs)} runs to do. Folder: {folder}")
            runs = [jobs[index].options.replace(output=str(run_folders[index])) for index in left]
            with tqdm(total=len(runs), unit="run", leave=False, disable=None if options.show_progress else True) as bar:
                for number, status in run_all(runs, frames, data, slots, planned.time_limit):
                    statuses[left[number]] = status
                    bar.clear()
                    log.info(f"{jobs[left[number]].label}: {status}")
                    bar.update()

            metric, split = options.valid_metric.lower(), dataset.task.description
            facts = {
                "Data set": dataset.headline(),
                "Split": split,
                "Split hash": dataset.task.hash,
                "Hardware": f"{hardware(options)}; {slots} at a time",
            }
            tables, fresh = [], 0.0
            for full in [False, True] if options.also_full and dataset.task.candidates else [False]:
                records = [
                    read_record(job, run_folders[index], statuses[index], dataset.task.hash, full)
                    for index, job in enumerate(jobs)
                ]
                kinds = ["evaluate"] if full else ["train", "evaluate"]
                fresh += sum(records[index].seconds.get(kind, 0) for index in left for kind in kinds)
                if full:
                    facts["Split"] = split = f"{split.partition(';')[0]}; full ranking for the test"
                title = f"{dataset.name}: {split}"
                tables.append(
                    write_report(
                        folder / "full" if full else folder, records, title=title, facts=facts, metric=metric,
                        reference=planned.reference, published=None if full else dict(published or {}),
                    )
                )  # fmt: skip
            spent = "" if continued else f", of which the runs spent {fresh / slots:.0f} s training and ranking"
            log.info(f"Took {time.perf_counter() - started:.0f} s{spent}.")
    return folder, "\n\n".join(tables), "ok" in statuses.values()
