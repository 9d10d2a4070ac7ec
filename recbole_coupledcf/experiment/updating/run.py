"""``update``: a saved model continues its training on what is new to it, into another folder."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.experiment import folder as run_folder
from recbole_coupledcf.experiment.updating.data import UpdatedData, updated_data
from recbole_coupledcf.experiment.updating.transfer import carry_over
from recbole_coupledcf.files import write_json
from recbole_coupledcf.options.declarations import RUNTIME_OPTIONS
from recbole_coupledcf.options.own_models import Model
from recbole_coupledcf.options.resolve import restore
from recbole_coupledcf.options.schema import Options, portable
from recbole_coupledcf.runtime.process import runtime
from recbole_coupledcf.serving.recommender import load
from recbole_coupledcf.serving.request import EVENT_OPTIONS
from recbole_coupledcf.store import legacy_models, tensor_file
from recbole_coupledcf.store.entity_table import EntityTable
from recbole_coupledcf.store.saved_model import MODEL_FILE, SavedModel
from recbole_coupledcf.store.writing import ModelWriter
from recbole_coupledcf.tables.sources import Source
from recbole_coupledcf.training.training import Training
from recbole_coupledcf.version import __version__

log = logging.getLogger(__name__)
_TRAINING_OPTIONS = ("epochs", "learning_rate", "seed", "device", "threads", "show_progress", "state")
_LEARNING_RATE_SHARE = 0.5  # of the rate that the model was trained with
_EPOCH_DIVISOR = 3  # an update takes a third of the run's epochs
_MOST_EPOCHS = 5
_REPLAYED = 1.0  # old events for each new one, so that the model does not forget
_FEWEST_BATCHES = 16  # of old events


def update(
    run: str | Path,
    interactions: Source | None = None,
    users: Source | None = None,
    items: Source | None = None,
    *,
    output: str | Path,
    model: Model | None = None,
    dataset: str | None = None,
    **options: Any,
) -> Path:
    """Write ``run``'s model with new events, users and items to the folder ``output``, and return that folder.

    ``options`` say how to read the interactions, as in ``import_data``, or are ``epochs``, ``learning_rate``, ``seed``,
    ``device`` and ``threads``.
    """
    started = time.perf_counter()
    folder = Path(output).expanduser()
    sources = {"interactions": interactions, "user": users, "item": items}
    _check_arguments(sources, options)
    saved = load(run, "cpu", model, dataset).model
    if folder.resolve().is_relative_to(saved.file.parent.resolve()) and Path(run).expanduser().is_dir():
        raise UserError(f"An update leaves {run} as it is. Choose an --output outside it.")
    run_folder.refuse_occupied(folder, "update")

    read_options = {name: options[name] for name in EVENT_OPTIONS if name in options}
    overrides = {name: options[name] for name in _TRAINING_OPTIONS if name in options}
    runtime_overrides = {name: value for name, value in overrides.items() if name in RUNTIME_OPTIONS}
    as_trained = _stored_options(saved, runtime_overrides)

    with runtime(as_trained) as run_log:
        updated = updated_data(saved, as_trained.dataset, sources, read_options)
        for note in updated.data.notes:
            log.info(note)
        training = _continue_training(saved, updated, as_trained, overrides)
        writer = ModelWriter(as_trained, updated.data, training.model, updated.cold_start)

        folder.mkdir(parents=True, exist_ok=True)
        with run_folder.locked(folder):
            run_folder.refuse_occupied(folder, "update")
            writer.save(folder / MODEL_FILE, training.built.weights() if training.epoch_runner else {})
            record = _describe(saved, updated, training, started)
            write_json(folder / run_folder.UPDATE, record)
            run_log.path = folder / run_folder.LOG
            log.info(f"{updated.data.headline()}. Took {record['seconds']:.1f} s.")
    return folder


def _check_arguments(sources: Mapping[str, Source | None], options: Mapping[str, Any]) -> None:
    """Refuse an option that an update does not take, and an update with nothing new."""
    known = [*EVENT_OPTIONS, *_TRAINING_OPTIONS]
    for name in options:
        if name not in known:
            raise unknown("option of an update", name, known)
    if all(source is None for source in sources.values()):
        raise UserError("An update needs something new. Give --interactions, --users or --items.")


def _describe(model: SavedModel, updated: UpdatedData, training: Training, started: float) -> dict[str, Any]:
    """The fields of ``update.json``."""
    return {
        "model": model.spec.name,
        "dataset": updated.data.summary(),
        "untaught_events": int(updated.untrained.sum()),
        "epochs": len(training.progress.curve),
        "notes": updated.data.notes,
        "seconds": round(time.perf_counter() - started, 4),
        "version": __version__,
    }


def _stored_options(model: SavedModel, overrides: Mapping[str, Any]) -> Options:
    """The options that the model was trained with, and the ``overrides`` on top."""
    if model.in_order and model.run_options:
        stored = model.run_options
    else:
        stored = legacy_models.options_beside(model.file, model.document)
    return restore(model.spec, portable(stored) | dict(overrides))


def _continue_training(
    model: SavedModel, updated: UpdatedData, as_trained: Options, overrides: Mapping[str, Any]
) -> Training:
    """Build the model on the updated data, and train it on from its old weights.

    That takes a few epochs on the new events and a sample of the old, with a learning rate that falls to zero.
    """
    epochs = max(round(as_trained.epochs / _EPOCH_DIVISOR), 1)
    schedule = {
        "epochs": min(epochs, _MOST_EPOCHS),
        "learning_rate": as_trained.learning_rate * _LEARNING_RATE_SHARE,
        "learning_rate_decay": 1.0,
    }
    training = Training(_stored_options(model, schedule | dict(overrides)), updated.data)
    if not training.epoch_runner:  # a closed form, which building has fitted
        return training

    _load_old_weights(training, model)
    if updated.untrained.any():
        training.epoch_runner.continue_with(updated.untrained)
        _fit_with_replay(training, updated.untrained, as_trained.train_batch_size)
    return training


def _load_old_weights(training: Training, model: SavedModel) -> None:
    weights = tensor_file.section("weights", tensor_file.read(model.file, "model")[0])
    user_rows = _rows_with_weights(model, model.users)
    item_rows = _rows_with_weights(model, model.items)
    if not carry_over(training.built, weights, user_rows, item_rows):
        raise UserError(f"The weights of {model.spec.name} cannot take in more users or items. Train it anew.")


def _rows_with_weights(model: SavedModel, table: EntityTable) -> np.ndarray:
    """The numbers of the users, or the items, that the old weights have rows for. The first is the padding."""
    if not model.task.kind.has_unseen_ids:
        return np.arange(len(table.trained))
    trained = np.flatnonzero(table.trained[1:]) + 1
    return np.r_[0, trained]


def _fit_with_replay(training: Training, untrained: np.ndarray, batch_size: int) -> None:
    """Train on the events that ``untrained`` marks, and in each epoch on another sample of the others."""
    new_count = int(untrained.sum())
    old_count = len(untrained) - new_count
    replayed = max(_REPLAYED * new_count, _FEWEST_BATCHES * batch_size)
    share = replayed / max(old_count, 1)
    random = np.random.default_rng(training.options.seed)

    def choose_events(training: Training) -> None:
        if hasattr(training.loader, "focus"):  # RecBole's own loaders go through everything
            training.loader.focus(untrained, share, random)

    choose_events(training)
    training.fit(choose_events)
