"""Carrying out a search's trials on Optuna. Trials never see the test set."""

import json
import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import optuna
import pandas as pd
import sqlalchemy
import yaml
from filelock import FileLock
from optuna.samplers import PartialFixedSampler, RandomSampler, TPESampler
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from recbole_coupledcf.data.prepared import PreparedData
from recbole_coupledcf.data.task import VALID
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.experiment.folder import CONFIG, claim
from recbole_coupledcf.experiment.identity import digest, run_key
from recbole_coupledcf.experiment.loaded import Loaded, Stored, announce, as_needed
from recbole_coupledcf.experiment.result import Result
from recbole_coupledcf.experiment.run import execute
from recbole_coupledcf.experiment.tuning import slots
from recbole_coupledcf.experiment.tuning.plan import Search, SearchSummary
from recbole_coupledcf.experiment.tuning.space import grid_size, shuffled_grid
from recbole_coupledcf.files import write_atomic
from recbole_coupledcf.options.layers import SEARCH_SUMMARY
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.report.summary import smaller_is_better
from recbole_coupledcf.report.text import csv_text
from recbole_coupledcf.runtime import devices
from recbole_coupledcf.runtime.gpu_sharing import BESIDE_OTHERS, DeviceFailed, lacked_room
from recbole_coupledcf.runtime.process import runtime
from recbole_coupledcf.tables.atomic import AtomicData
from recbole_coupledcf.training.training import Training

log = logging.getLogger(__name__)
_STARTUP_TRIALS = 4  # drawn at random, and never pruned
Finished = tuple[Path, pd.DataFrame, Result | None]
"""A search's folder, its trials, and the winner's result unless another worker is still at work."""


class Worker:
    """Carries out trials until the search's budget is taken."""

    def __init__(self, search: Search, storage: str | None, loaded: Loaded, shared: bool = False) -> None:
        """A search that is ``shared`` among machines keeps its trials in a journal. SQLite is unsafe over a network."""
        self.loaded = loaded
        dataset = announce(self._dataset(search.base), search.base)
        self.search = replace(search, base=(base := dataset.with_data_defaults(search.base)))
        if not (dataset.task.phase == VALID).any():
            raise UserError("A search needs a validation set.")
        # Named for all that decides a trial's score, so that other data or options start a study of their own.
        key = digest([run_key(base, loaded.key), search.space, search.prune])
        name = f"{base.spec.name}-{base.dataset}-{key}"
        self.folder = Path(base.output or Path(base.checkpoint_dir) / f"tune-{name}").expanduser().absolute()
        claim(self.folder, "search", key)
        self.bigger = not smaller_is_better(base.valid_metric)
        pruner = (
            optuna.pruners.MedianPruner(_STARTUP_TRIALS, 3, n_min_trials=_STARTUP_TRIALS)
            if search.prune
            else optuna.pruners.NopPruner()
        )
        url = storage or self._own_storage(shared)
        direction = StudyDirection.MAXIMIZE if self.bigger else StudyDirection.MINIMIZE
        for attempts_left in (2, 1, 0):  # workers that start together race to create the tables
            try:
                self.study = optuna.create_study(
                    storage=url, study_name=name, direction=direction, pruner=pruner, load_if_exists=True
                )
                break
            except ImportError as error:
                raise UserError(f"The driver for --storage is not installed: {error.__cause__ or error}.") from None
            except sqlalchemy.exc.SQLAlchemyError as error:
                if not attempts_left:
                    raise UserError(f"Cannot open the search's database: {str(error).splitlines()[0]}") from None
                time.sleep(1)

    def _own_storage(self, shared: bool) -> Any:
        database = self.folder / "study.db"
        journal = self.folder / "study.log"
        url = sqlalchemy.URL.create("sqlite", database=str(database)).render_as_string()
        if not (shared or journal.exists()):
            return url
        lock = JournalFileOpenLock(str(journal))  # the default is a symbolic link, which Windows does not allow
        storage = JournalStorage(JournalFileBackend(str(journal), lock))
        if database.exists() and not storage.get_all_studies():  # it began on one machine
            for name in optuna.get_all_study_names(url):
                optuna.copy_study(from_study_name=name, from_storage=url, to_storage=storage)
        return storage

    def _dataset(self, options: Options) -> PreparedData:
        return self.loaded.data(as_needed(options))

    def _suggest(self, trial: optuna.Trial) -> dict[str, Any]:
        return {
            name: json.loads(trial.suggest_categorical(name, [json.dumps(choice) for choice in dimension.choices]))
            if dimension.choices
            else trial.suggest_float(name, dimension.low, dimension.high, log=dimension.log)
            for name, dimension in self.search.space.items()
        }

    def _proposals(self, slot: int, seed: int) -> Iterator[dict[str, Any]]:
        """Points for a slot, best first."""
        search = self.search
        finite = grid_size(self.search.space)
        if search.first and not slot:
            yield search.first
        guided = search.algorithm == "tpe" and slot >= _STARTUP_TRIALS
        if guided or not finite:
            # A scratch study, so that a proposal can be turned down.
            sampler = TPESampler(seed=seed, n_startup_trials=1) if guided else RandomSampler(seed)
            scratch = optuna.create_study(direction=self.study.direction, sampler=sampler)
            scratch.add_trials(self.study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED]))
            yield self._suggest(scratch.ask())
        else:
            yield next(islice(shuffled_grid(search.space, search.base.seed), slot, None))
        yield from shuffled_grid(search.space, seed)

    def _draw(self, trial: optuna.Trial, slot: int) -> dict[str, Any]:
        """The first proposal that no other trial has, recorded in ``trial``."""
        seed = (self.search.base.seed * 100_003 + slot) % 2**32
        taken = [other.user_attrs.get("point") for other in slots.counted(self.study)]
        point = next(point for point in self._proposals(slot, seed) if point not in taken)
        fixed = {name: json.dumps(value) if self.search.space[name].choices else value for name, value in point.items()}
        self.study.sampler = PartialFixedSampler(fixed, RandomSampler(seed))
        return self._suggest(trial)

    def _score(self, trial: optuna.Trial, point: dict[str, Any]) -> float:
        def after_epoch(training: Training) -> None:
            slots.report_alive(trial)
            progress = training.progress
            trial.set_user_attr("best_epoch", progress.best_epoch)
            if progress.curve[-1]["valid"] is not None:
                trial.report(progress.valid[training.metric], len(progress.curve))
                if not training.finished and trial.should_prune():
                    raise optuna.TrialPruned

        options = self.search.options(point)
        training = Training(options, self._dataset(options))
        training.fit(after_epoch)
        return training.progress.valid[training.metric]

    def work(self, job: str | None = None, most: int | None = None) -> None:
        """Run trials until the budget is taken, or the ``most`` have run."""
        if most is None:
            slots.retry_out_of_memory(self.study)
        for trial, slot in islice(iter(partial(slots.claim, self.study, self.search.trials, job), None), most):
            try:
                trial.set_user_attr("point", point := self._draw(trial, slot))
                log.info(f"Trial {slot + 1} of {self.search.trials}: {point}")
                self.study.tell(trial, self._score(trial, point))
            except optuna.TrialPruned:
                log.info("Pruned.")
                self.study.tell(trial, state=TrialState.PRUNED)
            except (ValueError, RuntimeError, MemoryError) as error:  # this point cannot be built, or diverges
                trial.set_user_attr("out_of_memory", lacked_room(error))
                log.warning(f"Trial {slot + 1} failed: {error}")
                trial.set_user_attr("cause", " ".join(str(error).split())[:300])
                self.study.tell(trial, state=TrialState.FAIL)
                # In either case, the next trials would fail too, through no fault of their own.
                if devices.has_failed(devices.choose_device(self.search.base)) and not lacked_room(error):
                    raise DeviceFailed(f"The GPU failed in trial {slot + 1}: {error}") from error
                if BESIDE_OTHERS.get() and lacked_room(error):
                    raise
            except KeyboardInterrupt:
                self.study.tell(trial, state=TrialState.FAIL, skip_if_finished=True)
                raise
            write_atomic(self.folder / "trials.csv", csv_text(self.table()))

    def outcome(self, trial: FrozenTrial) -> str:
        """A line about a trial that has ended."""
        attributes = trial.user_attrs
        result = f"valid {self.search.base.valid_metric.lower()} {trial.value:.4f}" if trial.value is not None else ""
        notes = [result, "pruned" if trial.state == TrialState.PRUNED else "", attributes.get("cause")]
        heading = f"Trial {attributes['slot'] + 1} of {self.search.trials}: {attributes.get('point')}"
        return ", ".join([heading, *filter(None, notes)])

    def table(self) -> pd.DataFrame:
        rows = [self._row(trial) for trial in slots.counted(self.study) if "point" in trial.user_attrs]
        return pd.DataFrame(rows).sort_values("trial").convert_dtypes()

    def _row(self, trial: FrozenTrial) -> dict[str, Any]:
        attributes = trial.user_attrs
        return {
            "trial": attributes["slot"] + 1,
            "state": trial.state.name.lower(),
            f"valid_{self.search.base.valid_metric.lower()}": trial.value,
            **{
                name: json.dumps(value) if isinstance(value, list | dict) else value
                for name, value in attributes["point"].items()
            },
            "best_epoch": attributes.get("best_epoch"),
            "seconds": trial.duration and round(trial.duration.total_seconds(), 1),
            "cause": attributes.get("cause"),
        }

    def best_point(self) -> dict[str, Any] | None:
        """Write it to ``best.yaml``, unless another worker is still at work and will."""
        trials = [trial for trial in slots.counted(self.study) if trial.user_attrs.get("slot", 0) < self.search.trials]
        write_atomic(self.folder / "trials.csv", csv_text(self.table()))
        if any(trial.state == TrialState.RUNNING for trial in trials):
            return None
        complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
        if not complete:
            raise UserError(f"Every trial failed. The first: {trials[0].user_attrs.get('cause')}")
        sign = -1 if self.bigger else 1
        best = min(complete, key=lambda trial: (sign * (trial.value or 0), trial.user_attrs["slot"]))
        point = best.user_attrs["point"]
        summary = SearchSummary(trials=len(trials), at_edge=self.search.edges(point))
        settings = self.search.settings(point) | {SEARCH_SUMMARY: summary.model_dump(mode="json")}
        heading = f"# The best settings on validation data: {self._dataset(self.search.base).task.description}.\n"
        write_atomic(self.folder / "best.yaml", heading + yaml.safe_dump(settings, sort_keys=False))
        return point

    def conclude(self) -> Result | None:
        """Test the winner."""
        if (point := self.best_point()) is None:
            return None
        options = self.search.options(point)
        winner = self.folder / f"best-{run_key(options, self.loaded.key)}"
        with FileLock(self.folder / ".lock"):  # a worker that comes second finds the finished result
            return execute(options.replace(output=str(winner)), (winner / CONFIG).exists(), self.loaded)


@contextmanager
def opened(
    search: Search, storage: str | None, source: Stored | AtomicData | None, shared: bool = False
) -> Iterator[Worker]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with runtime(search.base), warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        loaded = source.open() if isinstance(source, Stored) else Loaded(search.base, source)
        yield Worker(search, storage, loaded, shared)
