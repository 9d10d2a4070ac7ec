"""Training one model with early stopping on validation, in a way that can be stopped and continued."""

import logging
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch

from recbole_coupledcf.adapters.model import BuiltModel
from recbole_coupledcf.data.prepared import PreparedData
from recbole_coupledcf.data.task import TEST, VALID
from recbole_coupledcf.evaluation.labels import LabelTask
from recbole_coupledcf.evaluation.metrics import evaluate
from recbole_coupledcf.evaluation.ranking import RankingTask
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.runtime import distributed
from recbole_coupledcf.scoring.contract import Scorer
from recbole_coupledcf.training.epoch_runner import EpochRunner

log = logging.getLogger(__name__)
_RUN_OFF = 5  # times as many users as validation's sample


@dataclass
class Progress:
    """``curve`` has a row per epoch. Epochs count from 1."""

    curve: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    valid: dict[str, float] = field(default_factory=dict)
    stalled: int = 0


class Training:
    """One model on one loaded data set."""

    def __init__(self, options: Options, data: PreparedData) -> None:
        started = time.perf_counter()
        self.options = options = data.with_data_defaults(options)
        self.data = data
        self.built = BuiltModel(options, data)
        self.model = self.built.module
        self.loader: Any = None
        self.epoch_runner: EpochRunner | None = None
        if not options.spec.closed_form:
            self.loader = self.built.loader()
            self.epoch_runner = resolve_name(options.spec.epoch_runner)(self.built)
        self.valid_task = self.held_out(VALID)
        self.metric = options.valid_metric.lower()
        self.bigger = bool(self.built.config["valid_metric_bigger"])
        self.show_progress = options.show_progress and sys.stderr.isatty() and distributed.rank() == 0
        self.progress = Progress()
        self.best_weights: dict[str, torch.Tensor] = {}
        self.build_seconds = time.perf_counter() - started

    @property
    def finished(self) -> bool:
        epochs = self.options.epochs if self.epoch_runner else 1
        return len(self.progress.curve) >= epochs or self.progress.stalled > self.options.stopping_step

    @property
    def _users_to_validate(self) -> int:
        """Before any are sampled. Only a ranking samples them."""
        task = self.valid_task
        return int(np.count_nonzero(task.held_out.getnnz(1))) if isinstance(task, RankingTask) else len(task.users)

    def fit(self, after_epoch: Callable[["Training"], None] = lambda training: None) -> None:
        """Train until validation stalls, and leave the best epoch's weights in the model."""
        sampled = len(self.valid_task.users)
        everyone = self._users_to_validate
        if sampled < everyone:
            log.info(
                f"Validating on a fixed sample of {sampled:,} of {everyone:,} users (valid_users). The test uses all."
            )
        while not self.finished:
            self._epoch()
            after_epoch(self)
        if self.epoch_runner:
            self.built.load_weights(self.best_weights)

    def _epoch(self) -> None:
        progress = self.progress
        started = time.perf_counter()
        epoch = len(progress.curve) + 1
        loss = self.epoch_runner.train_epoch(self.loader, epoch, self.show_progress) if self.epoch_runner else None
        train_seconds = time.perf_counter() - started if self.epoch_runner else self.build_seconds
        due = epoch % self.options.eval_step == 0 or epoch == self.options.epochs or not self.epoch_runner
        score = None
        improved = not len(self.valid_task.users)
        with self.epoch_runner.averaged() if self.epoch_runner else nullcontext():
            if due and not improved:
                metrics = self.evaluate(self.valid_task).metrics
                score = metrics[self.metric]
                improved = not progress.valid or self._beats(metrics, progress.valid) or self._wins_run_off(epoch)
                progress.valid, progress.stalled = (metrics, 0) if improved else (progress.valid, progress.stalled + 1)
            if improved:
                progress.best_epoch = epoch
                self.best_weights = self.built.weights() if self.epoch_runner else {}
        seconds = (
            (progress.curve[-1]["seconds"] if progress.curve else self.build_seconds) + time.perf_counter() - started
        )
        progress.curve.append(
            {"epoch": epoch, "seconds": seconds, "train_seconds": train_seconds, "loss": loss, "valid": score}
        )
        log.info(
            f"Epoch {epoch}: {train_seconds:.1f} s"
            + ("" if loss is None else f", loss {loss:.4f}")
            + ("" if score is None else f", valid {self.metric} {score:.4f}{' (best)' * improved}")
        )

    def _beats(self, metrics: dict[str, float], other: dict[str, float]) -> bool:
        lead = metrics[self.metric] - other[self.metric]
        return lead > 0 if self.bigger else lead < 0

    def _wins_run_off(self, epoch: int) -> bool:
        """Whether the last epoch of a falling rate beats the best one on more users.

        That epoch is usually the best, but in a small sample one of the many others often leads by chance.
        """
        options = self.options
        sampled = len(self.valid_task.users)
        if epoch < options.epochs or not options.learning_rate_decay:
            return False
        if options.valid_users != "auto" or sampled >= self._users_to_validate:
            return False
        task = RankingTask.of(self.data.task, VALID, options.replace(valid_users=_RUN_OFF * sampled))
        last = self.evaluate(task).metrics
        weights = self.built.weights()
        self.built.load_weights(self.best_weights)
        best = self.evaluate(task).metrics
        self.built.load_weights(weights)
        log.info(
            f"On {len(task.users):,} validation users, {self.metric} is {best[self.metric]:.4f} "
            f"for epoch {self.progress.best_epoch} and {last[self.metric]:.4f} for epoch {epoch}."
        )
        return self._beats(last, best)

    def held_out(self, phase: int, full: bool = False) -> RankingTask | LabelTask:
        task = self.data.task
        return LabelTask(task, phase) if task.kind.predicts_labels else RankingTask.of(task, phase, self.options, full)

    def evaluate(self, task: RankingTask | LabelTask, scorer: Scorer | None = None) -> Any:
        self.built.seed(self.options.seed)  # a few baselines draw random numbers to predict
        scorer = scorer or self.built.scorer()
        if isinstance(task, LabelTask):
            return task.evaluate(scorer, self.options)
        return evaluate(scorer, task, self.built.config, self.show_progress)

    def test(self, full: bool = False, scorer: Scorer | None = None) -> Any:
        return self.evaluate(self.held_out(TEST, full), scorer)
