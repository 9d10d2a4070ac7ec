"""A benchmark from start to report."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

from recbole_coupledcf.benchmark.plan import Job
from recbole_coupledcf.benchmark.processes import run_all
from recbole_coupledcf.benchmark.records import read_record
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.experiment.folder import CONFIG, RESULT, locked
from recbole_coupledcf.experiment.run import load_dataset
from recbole_coupledcf.experiment.runtime import hardware, runtime
from recbole_coupledcf.options.identity import data_key, digest, run_key
from recbole_coupledcf.report.benchmark import write_report

log = logging.getLogger(__name__)


def run_benchmark(
    jobs: Sequence[Job],
    slots: int,
    time_limit: float,
    reference: str | None = None,
    published: Mapping[str, dict[str, float]] | None = None,
) -> tuple[str, bool]:
    """Run what is not finished yet and write the reports. Returns the tables as text, and whether any run succeeded."""
    started, options = time.perf_counter(), jobs[0].options
    with runtime(options):
        dataset = load_dataset(options)
        data = data_key(options)
        keys = [run_key(job.options, data) for job in jobs]
        # The default name depends on what is asked for, so that repeating the command continues it.
        default = Path(options["checkpoint_dir"]) / f"benchmark-{options['dataset']}-{digest(sorted(keys))}"
        folder = Path(options["output"] or default).expanduser().absolute()
        if (folder / CONFIG).exists():
            raise UserError(f"{folder} holds a single run. Choose another --output.")
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            places = [folder / "runs" / f"{job.label}-{key}" for job, key in zip(jobs, keys, strict=True)]
            statuses = {index: "ok" for index, place in enumerate(places) if (place / RESULT).exists()}
            left = [index for index in range(len(jobs)) if index not in statuses]
            continued = any((places[index] / CONFIG).exists() for index in left)
            log.info(f"{len(left)} of {len(jobs)} runs to do. Folder: {folder}")
            runs = [jobs[index].options | {"output": str(places[index])} for index in left]
            with tqdm(total=len(runs), unit="run", leave=False, disable=not options["show_progress"]) as bar:
                for number, status in run_all(runs, data, slots, time_limit):
                    statuses[left[number]] = status
                    bar.clear()
                    log.info(f"{jobs[left[number]].label}: {status}")
                    bar.update()

            summary, metric = dataset.summary(), options["valid_metric"].lower()
            facts = {
                "Data set": "{name}: {users:,} users, {items:,} items, {interactions:,} interactions".format(**summary),
                "Protocol": "{}; validation {valid}, test {test}".format(
                    options["protocol"], **options["eval_args"]["mode"]
                ),
                "Split hash": dataset.split.hash,
                "Hardware": f"{hardware(options)}; {slots} at a time",
            }
            tables, fresh = [], 0.0
            for full in [False, True] if options["also_full"] and dataset.split.candidates else [False]:
                records = [
                    read_record(job, places[index], statuses[index], dataset.split.hash, full)
                    for index, job in enumerate(jobs)
                ]
                kinds = ["evaluate"] if full else ["train", "evaluate"]
                fresh += sum(records[index].seconds.get(kind, 0) for index in left for kind in kinds)
                if full:
                    facts["Protocol"] = f"{options['protocol']} for validation, full ranking for the test"
                title = f"{summary['name']}, {'full ranking' if full else 'protocol ' + options['protocol']}"
                tables.append(
                    write_report(
                        folder / "full" if full else folder, records, title=title, facts=facts, metric=metric,
                        reference=reference, published=None if full else dict(published or {}),
                    )
                )  # fmt: skip
            spent = "" if continued else f", of which the runs spent {fresh / slots:.0f} s training and ranking"
            log.info(f"Took {time.perf_counter() - started:.0f} s{spent}.")
    return "\n\n".join([*tables, f"Saved in {folder}"]), "ok" in statuses.values()
