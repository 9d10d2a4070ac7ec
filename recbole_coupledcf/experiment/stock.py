"""A model on RecBole's own sampler, loaders and trainer, which our speed is measured against.

Only the data set is ours, so that both sides have the same split. Our models take their plain form.
"""

import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

from recbole.data.dataloader import FullSortEvalDataLoader, TrainDataLoader
from recbole.sampler import Sampler
from recbole.trainer import Trainer
from recbole.utils import get_model, init_seed

from recbole_coupledcf.adapters.config import ResolvedConfig
from recbole_coupledcf.adapters.dataset import TaskDataset
from recbole_coupledcf.data.prepared import PreparedData
from recbole_coupledcf.data.task import PHASES
from recbole_coupledcf.options.registry import ModelSpec
from recbole_coupledcf.options.schema import Options

_WARM_UP = 3  # batches that are not timed


class _Stopwatch:
    """Lets batches through for ``most_seconds``, and measures how long each takes its consumer."""

    def __init__(self, most_seconds: float) -> None:
        self.most_seconds = most_seconds
        self.per_batch = float("nan")

    def timed(self, batches: Iterable[Any], count: int) -> Iterator[Any]:
        skipped = min(_WARM_UP, count - 1)
        for number, batch in enumerate(batches):
            if number == skipped:
                started = time.perf_counter()
            yield batch
            if number >= skipped:
                seconds = time.perf_counter() - started
                self.per_batch = seconds / (number - skipped + 1)
                if seconds > self.most_seconds:
                    return


class _TimedLoader(FullSortEvalDataLoader):
    stopwatch: _Stopwatch | None = None

    def __iter__(self) -> Iterator[Any]:
        batches = super().__iter__()
        return self.stopwatch.timed(batches, len(self)) if self.stopwatch else batches


@dataclass
class Stock:
    """RecBole's trainer and its loaders. A sequential model gets none for validation."""

    trainer: Any
    train: Any
    valid: _TimedLoader | None

    def epoch_seconds(self, most_seconds: float) -> float:
        """If an epoch takes longer than ``most_seconds``, its time is scaled up from that part."""
        stopwatch = _Stopwatch(most_seconds)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # about RecBole's use of torch
            self.trainer._train_epoch(stopwatch.timed(self.train, len(self.train)), 0)
        return stopwatch.per_batch * len(self.train)

    def ranking_seconds(self, most_seconds: float) -> float:
        if self.valid is None:
            return float("nan")
        self.valid.stopwatch = stopwatch = _Stopwatch(most_seconds)
        self.trainer.evaluate(self.valid, load_best_model=False)
        return stopwatch.per_batch * len(self.valid)


def has_stock_form(options: Options, data: PreparedData) -> bool:
    """Whether RecBole's own trainer and loaders do for this model and task what ours do."""
    spec = options.spec
    plain_steps = spec.epoch_runner == ModelSpec.model_fields["epoch_runner"].default and spec.loss not in (
        "none",
        "per_user",
    )
    return plain_steps and data.task.kind_name in ("next_item", "unordered") and not data.task.candidates


@contextmanager
def on_stock_recbole(options: Options, data: PreparedData) -> Iterator[Stock]:
    options = data.with_data_defaults(options)
    spec = options.spec
    sequential = spec.family == "sequential"
    config = ResolvedConfig(options.replace(tuned=False))
    # RecBole's default block of 4,096 pairs suits a CPU, and would leave a GPU idle.
    config["eval_batch_size"] = 4096 if config["device"].type == "cpu" else 1 << 18
    # RecBole joins a context-aware model's features to every batch, and stores a list for every event.
    if spec.network or sequential:
        inputs = spec.inputs | {"prefix_table" if sequential else "feature_fields"}
        config.options = options.replace(spec=spec.model_copy(update={"inputs": inputs}))
    phases = dict(list(PHASES.items())[:1]) if sequential else PHASES
    parts = [TaskDataset(config, data, phase) for phase in phases.values()]
    sampler = Sampler(list(phases), parts)
    if sequential:
        rows = parts[0].inter_feat
        parts[0].inter_feat = rows[rows[config["ITEM_LIST_LENGTH_FIELD"]] > 0]
    init_seed(options.seed, options.reproducibility)
    kind = config.model_class if spec.network else get_model(spec.name)
    train = TrainDataLoader(config, parts[0], sampler.set_phase("train"), shuffle=True)
    valid = None if sequential else _TimedLoader(config, parts[1], sampler.set_phase("valid"))
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        config["checkpoint_dir"] = scratch
        with chdir(scratch):  # the trainer makes a folder for its logs
            trainer = Trainer(config, kind(config, parts[0]).to(config["device"]))
        try:
            yield Stock(trainer, train, valid)
        finally:
            trainer.tensorboard.close()
