"""A benchmark from start to report."""

import json
import logging
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from recbole_coupledcf.experiment.arguments import Dataset, as_options, read_frames
from recbole_coupledcf.experiment.benchmark import work
from recbole_coupledcf.experiment.benchmark.plan import TIME_LIMIT, Benchmark, Row
from recbole_coupledcf.experiment.benchmark.records import read_record
from recbole_coupledcf.experiment.folder import RESULT, claim, locked
from recbole_coupledcf.experiment.identity import digest, run_key
from recbole_coupledcf.experiment.loaded import Loaded, announce
from recbole_coupledcf.experiment.tuning.plan import SearchSummary, for_table
from recbole_coupledcf.options.declarations import PATH_OPTIONS, TASK_OPTIONS
from recbole_coupledcf.options.own_models import Model
from recbole_coupledcf.options.resolve import Files, Traits, with_data_defaults
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.report.benchmark import write_report
from recbole_coupledcf.report.sheets import Published
from recbole_coupledcf.report.summary import Section, summarise
from recbole_coupledcf.runtime.cluster import connected, run_on
from recbole_coupledcf.runtime.gpu_sharing import places
from recbole_coupledcf.runtime.jobs import Job, Runner, run_all
from recbole_coupledcf.runtime.process import hardware, runtime
from recbole_coupledcf.tables.atomic import AtomicData

log = logging.getLogger(__name__)


def benchmark(
    models: Model | Iterable[Model] | None = None,
    dataset: Dataset | Sequence[str] = None,
    config_file_list: Files = None,
    config_dict: Mapping[str, Any] | None = None,
    *,
    seeds: int | Sequence[int] = 3,
    tune: int = 0,
    jobs: int | None = None,
    time_limit: float = TIME_LIMIT,
    reference: str | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """The command ``benchmark``. Returns ``summary.csv``, with the folder in ``attrs["path"]``."""
    source: Any = ",".join(dataset) if isinstance(dataset, list | tuple) else dataset
    given = as_options(None, source, config_dict, options)
    planned = Benchmark(models, config_file_list, given, seeds, tune, jobs, time_limit, reference, scheduler)
    folder = run_benchmark(planned, read_frames(source, planned.options))[0]
    names = {"model": str, "dataset": str}
    table = pd.read_csv(folder / "summary.csv", dtype=names, keep_default_na=False, na_values=[""])
    table.attrs["path"] = folder
    return table


@dataclass
class _DataSet:
    """What is kept of a data set once it has been read."""

    name: str
    key: str
    rows: list[Row]
    facts: dict[str, str]
    sampled: bool
    traits: Traits
    events: int
    source: Any
    """The data as it was ``Loaded``, and once there is a folder, ``Stored`` in it."""

    @classmethod
    def read(cls, planned: Benchmark, first: Row, frames: AtomicData | None) -> "_DataSet":
        loaded = Loaded(first.options, frames)
        data = announce(loaded.data(first.options), first.options)
        facts = {"Data set": data.headline(), "Split": data.task.description, "Split hash": data.task.hash}
        rows = planned.rows(data.name, data)
        return cls(data.name, loaded.key, rows, facts, bool(data.task.candidates), data.traits, loaded.events, loaded)

    def folder(self, parent: Path, row: Row, suffix: str, options: Options) -> Path:
        name = re.sub(r"[^\w.+=-]", "_", row.name)[:80]
        return parent / f"{name}{suffix}-{run_key(options, self.key)}"


def run_benchmark(
    planned: Benchmark, frames: AtomicData | None = None, published: Mapping[str, Published] | None = None
) -> tuple[Path, str, bool]:
    """Run what is not finished yet and write the reports.

    Returns the folder, the tables as text, and whether any run succeeded.
    """
    started = time.perf_counter()
    options = planned.options
    with runtime(options.replace(device="cpu") if planned.scheduler else options), _cluster(planned) as client:
        datasets = [_DataSet.read(planned, rows[0], frames) for rows in planned.rows_before_data]
        if client:
            runner: Runner = partial(run_on, client)
            machines = "a Dask cluster"
        else:
            gpus = places(options, planned.jobs, max(data.events for data in datasets))
            runner = partial(run_all, places=gpus)
            machines = f"{hardware(options)}; {len(gpus)} at a time"
        for data in datasets:
            data.facts["Hardware"] = machines
        # The default name depends on what is asked for, so that repeating the command continues it.
        asked = sorted(run_key(row.options, data.key) for data in datasets for row in data.rows)
        name = f"benchmark-{'+'.join(planned.datasets)[:80]}-{digest([asked, planned.seeds, planned.tune])}"
        folder = Path(options.output or Path(options.checkpoint_dir) / name).expanduser().absolute()
        # Models, settings and seeds may change: their runs are all kept, so an earlier table can be had again.
        tasks = [
            (data.key, data.rows[0].options.model_dump(mode="json", include=set(TASK_OPTIONS - PATH_OPTIONS)))
            for data in datasets
        ]
        claim(folder, "benchmark", digest(tasks))
        with locked(folder), ExitStack() as copies:
            log.info(f"Folder: {folder}")
            for data in datasets:
                data.source = copies.enter_context(data.source.stored(folder))
            if planned.tune:
                _tune(planned, runner, datasets, folder / "searches")
            runs = _train(planned, runner, datasets, folder / "runs")
            tables = []
            for full in [False, True] if options.also_full and any(data.sampled for data in datasets) else [False]:
                sections = [
                    _section(
                        planned, data, runs, full and data.sampled, {} if full else (published or {}).get(data.name, {})
                    )
                    for data in datasets
                ]
                tables.append(write_report(folder / "full" if full else folder, sections))
            log.info(f"Took {time.perf_counter() - started:.0f} s.")
    return folder, "\n\n".join(tables), any(status == "ok" for _, status in runs.values())


def _cluster(planned: Benchmark) -> AbstractContextManager[Any]:
    return connected(planned.scheduler) if planned.scheduler else nullcontext()


def _carry_out(planned: Benchmark, runner: Runner, what: str, jobs: Mapping[Path, Job]) -> dict[Path, str]:
    """Each job's status, by the file that it writes last. Those whose file exists are done."""
    statuses = dict.fromkeys(jobs, "ok")
    left = [path for path in jobs if not path.exists()]
    log.info(f"{len(left)} of {len(jobs)} {what} to do.")
    with tqdm(total=len(left), leave=False, disable=None if planned.options.show_progress else True) as bar:
        for index, status in runner([jobs[path] for path in left]):
            statuses[left[index]] = status
            bar.clear()
            log.info(f"{jobs[left[index]].label}: {status}")
            bar.update()
    return statuses


def _label(planned: Benchmark, data: _DataSet, name: str) -> str:
    return f"{data.name}: " * (len(planned.datasets) > 1) + name


def _tune(planned: Benchmark, runner: Runner, datasets: list[_DataSet], parent: Path) -> None:
    """Give each row that has options to search the best of the same number of trials."""
    jobs = {}
    searches = []
    for data in datasets:
        for index, row in enumerate(data.rows):
            if search := for_table(row.resolve, row.options, planned.tune):
                folder = data.folder(parent, row, f"-{digest(search.space)}", row.options)
                path = work.best_point_file(folder, search)
                task = partial(work.search, search, data.source)
                options = row.options.replace(output=str(folder))
                specs = [each.options.spec for each in data.rows]
                jobs[path] = Job(
                    _label(planned, data, f"{row.name}, search"),
                    task,
                    options,
                    planned.time_limit * search.trials,
                    specs,
                    parent.parent,
                    data.events,
                )
                searches.append((data, index, search, path))
    statuses = _carry_out(planned, runner, "searches", jobs)
    for data, index, search, path in searches:
        if statuses[path] != "ok":
            data.rows[index] = replace(data.rows[index], failure=f"its search failed: {statuses[path]}")
            continue
        point = json.loads(path.read_bytes())
        options = with_data_defaults(search.options(point), data.traits)
        search_summary = SearchSummary(trials=search.trials, at_edge=search.edges(point))
        data.rows[index] = replace(data.rows[index], options=options, settings="tuned", search_summary=search_summary)


Runs = dict[tuple[str, str, int], tuple[Path, str]]
"""Each run's folder and status, by its data set, row and seed."""


def _train(planned: Benchmark, runner: Runner, datasets: list[_DataSet], parent: Path) -> Runs:
    """Seed by seed, so that an interrupted benchmark has already covered every model."""
    jobs = {}
    runs = Runs()
    for seed in planned.seeds:
        for data in datasets:
            for row in data.rows:
                options = row.options.replace(seed=seed)
                folder = data.folder(parent, row, f"-seed{seed}", options)
                runs[data.name, row.name, seed] = folder, row.failure or ""
                if not row.failure:
                    label = _label(planned, data, f"{row.name}-seed{seed}")
                    task = partial(work.train, data.source)
                    jobs[folder / RESULT] = Job(
                        label,
                        task,
                        options.replace(output=str(folder)),
                        planned.time_limit,
                        [options.spec],
                        parent.parent,
                        data.events,
                    )
    statuses = _carry_out(planned, runner, "runs", jobs)
    return {key: (folder, failure or statuses[folder / RESULT]) for key, (folder, failure) in runs.items()}


def _section(planned: Benchmark, data: _DataSet, runs: Runs, full: bool, published: Published) -> Section:
    facts = dict(data.facts)
    if full:
        facts["Split"] = f"{facts['Split'].partition(';')[0]}; full ranking for the test"
    records = [
        read_record(row, seed, *runs[data.name, row.name, seed], facts["Split hash"], full)
        for seed in planned.seeds
        for row in data.rows
    ]
    summary = summarise(records, data.rows[0].options.valid_metric.lower(), planned.reference)
    return Section(data.name, f"{data.name}: {facts['Split']}", facts, summary, published)
