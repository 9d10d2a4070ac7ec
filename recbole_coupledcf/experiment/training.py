"""Training one model with early stopping on validation, in a way that can be stopped and continued."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from recbole.utils import ModelType, init_seed

from recbole_coupledcf import store
from recbole_coupledcf.model.base import AttributeRecommender
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.serving.saved import Roster, model_contents
from recbole_coupledcf.splitting.split import TEST, TRAIN, VALID
from recbole_coupledcf.toolkit import distributed
from recbole_coupledcf.toolkit.config import ResolvedConfig
from recbole_coupledcf.toolkit.dataset import SplitDataset
from recbole_coupledcf.toolkit.evaluation import Evaluation, ranking_task
from recbole_coupledcf.toolkit.loaders import train_loader
from recbole_coupledcf.toolkit.trainer import is_closed_form, make_trainer

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """``curve`` has a row per epoch. Epochs count from 1."""

    curve: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    valid: dict[str, float] = field(default_factory=dict)
    stalled: int = 0


class Training:
    """One model on one loaded data set."""

    def __init__(self, options: dict[str, Any], dataset: SplitDataset) -> None:
        started = time.perf_counter()
        self.config = config = ResolvedConfig(options)
        ours = issubclass(config.model_class, AttributeRecommender)
        self.dataset = dataset.for_model(config, feature_fields=config["MODEL_TYPE"] == ModelType.CONTEXT and not ours)
        train_part = self.dataset.part(TRAIN)
        init_seed(config["seed"], config["reproducibility"])
        self.model = config.model_class(config, train_part).to(config["device"])
        self.closed_form = is_closed_form(self.model)
        self.loader: Any = None if self.closed_form else train_loader(config, train_part)
        self.trainer = make_trainer(config, self.model)
        self.valid_task = ranking_task(config, dataset.split, VALID)
        self.metric = config["valid_metric"].lower()
        self.show_progress = config["show_progress"] and distributed.rank() == 0
        self.progress = Progress()
        self.best_weights: dict[str, torch.Tensor] = {}
        self.build_seconds = time.perf_counter() - started

    @property
    def finished(self) -> bool:
        epochs = 1 if self.closed_form else self.config["epochs"]
        return len(self.progress.curve) >= epochs or self.progress.stalled > self.config["stopping_step"]

    def fit(self, after_epoch: Callable[["Training"], None] = lambda training: None) -> None:
        """Train until validation stalls, and leave the best epoch's weights in the model."""
        sampled, everyone = len(self.valid_task.users), int((self.valid_task.held_out.getnnz(1) > 0).sum())
        if sampled < everyone:
            log.info(
                f"Validating on a fixed sample of {sampled:,} of {everyone:,} users (valid_users). The test uses all."
            )
        while not self.finished:
            self._epoch()
            after_epoch(self)
        if not self.closed_form:
            self.trainer.load_weights(self.best_weights)

    def _epoch(self) -> None:
        progress, started = self.progress, time.perf_counter()
        epoch = len(progress.curve) + 1
        loss = None if self.closed_form else self.trainer.train_epoch(self.loader, epoch, self.show_progress)
        train_seconds = self.build_seconds if self.closed_form else time.perf_counter() - started
        due = epoch % self.config["eval_step"] == 0 or epoch == self.config["epochs"] or self.closed_form
        score, improved = None, not len(self.valid_task.users)
        with self.trainer.averaged():
            if due and not improved:
                metrics = self.trainer.score(self.dataset, self.valid_task, self.show_progress).metrics
                score, sign = metrics[self.metric], 1 if self.config["valid_metric_bigger"] else -1
                improved = not progress.valid or sign * score > sign * progress.valid[self.metric]
                progress.valid, progress.stalled = (metrics, 0) if improved else (progress.valid, progress.stalled + 1)
            if improved:
                progress.best_epoch, self.best_weights = epoch, self.trainer.weights()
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

    def test(self, full: bool = False) -> Evaluation:
        return self.trainer.score(
            self.dataset, ranking_task(self.config, self.dataset.split, TEST, full), self.show_progress
        )

    @cached_property
    def _contents(self) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
        dataset, config, rosters = self.dataset, self.config, {}
        for name, ids in (("user", dataset.split.user_ids), ("item", dataset.split.item_ids)):
            side = dataset.sides[name]
            entities = Entities.of(side.trained_ids, side.matrix)
            rosters[name] = Roster(config[f"{name.upper()}_ID_FIELD"], ids, side.schema, entities)
        options = self.model.options if isinstance(self.model, AttributeRecommender) else {}
        return model_contents(config["model"], options, rosters, dataset.titles, dataset.split)

    def save_model(self, path: Path) -> None:
        """Write the best weights so far, with the id maps and vocabularies that give them meaning."""
        tensors, document = self._contents
        store.save(path, "model", tensors | store.prefixed("weights", self.best_weights), document)

    def save_checkpoint(self, path: Path) -> None:
        tensors = store.prefixed("weights", self.model.state_dict()) | store.prefixed("best", self.best_weights)
        for number, optimizer in enumerate(self.trainer.optimizers()):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= store.prefixed(f"optimizer.{number}.{index}", state)
        # Some baselines count their steps, to anneal a loss term.
        counters = {name: value for name, value in vars(self.model).items() if type(value) in (int, float)}
        store.save(path, "checkpoint", tensors, {"progress": asdict(self.progress), "counters": counters})

    def load_checkpoint(self, path: Path) -> None:
        tensors, document = store.read(path, "checkpoint")
        self.progress, self.best_weights = Progress(**document["progress"]), store.section("best", tensors)
        self.trainer.load_weights(store.section("weights", tensors))
        vars(self.model).update(document["counters"])
        for number, optimizer in enumerate(self.trainer.optimizers()):
            groups = optimizer.state_dict()["param_groups"]
            states = {index: store.section(f"optimizer.{number}.{index}", tensors) for index in groups[0]["params"]}
            optimizer.load_state_dict(
                {"state": {k: state for k, state in states.items() if state}, "param_groups": groups}
            )
