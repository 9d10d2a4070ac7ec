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
from recbole_coupledcf.store.saved_model import MODEL_FILE, SavedModel
from recbole_coupledcf.store.writing import ModelWriter
from recbole_coupledcf.tables.sources import Source
from recbole_coupledcf.training.training import Training
from recbole_coupledcf.version import __version__

log = logging.getLogger(__name__)
_OPTIONS = ("epochs", "learning_rate", "seed", "device", "threads", "show_progress", "state")
_RATE = 0.5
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
    for name in options.keys() - {*EVENT_OPTIONS, *_OPTIONS}:
        raise unknown("option of an update", name, [*EVENT_OPTIONS, *_OPTIONS])
    sources = {"interactions": interactions, "user": users, "item": items}
    if all(source is None for source in sources.values()):
        raise UserError("An update needs something new. Give --interactions, --users or --items.")
    saved = load(run, "cpu", model, dataset).model
    if folder.resolve().is_relative_to(saved.file.parent.resolve()) and Path(run).expanduser().is_dir():
        raise UserError(f"An update leaves {run} as it is. Choose an --output outside it.")
    run_folder.refuse_occupied(folder, "update")
    reading, given = ({name: options[name] for name in names if name in options} for names in (EVENT_OPTIONS, _OPTIONS))
    as_trained = _options(saved, {name: value for name, value in given.items() if name in RUNTIME_OPTIONS})
    with runtime(as_trained) as run_log:
        updated = updated_data(saved, as_trained.dataset, sources, reading)
        for note in updated.data.notes:
            log.info(note)
        training = _continued(saved, updated, as_trained, given)
        writer = ModelWriter(as_trained, updated.data, training.model, updated.cold_start)
        folder.mkdir(parents=True, exist_ok=True)
        with run_folder.locked(folder):
            run_folder.refuse_occupied(folder, "update")
            writer.save(folder / MODEL_FILE, training.built.weights() if training.epoch_runner else {})
            record: dict[str, Any] = {"model": saved.spec.name, "dataset": updated.data.summary()}
            record |= {"untaught_events": int(updated.untrained.sum()), "epochs": len(training.progress.curve)}
            record |= {"notes": updated.data.notes, "seconds": round(time.perf_counter() - started, 4)}
            write_json(folder / run_folder.UPDATE, record | {"version": __version__})
            run_log.path = folder / run_folder.LOG
            log.info(f"{updated.data.headline()}. Took {record['seconds']:.1f} s.")
    return folder


def _options(model: SavedModel, given: Mapping[str, Any]) -> Options:
    stored = model.run_options if model.in_order else None
    stored = stored or legacy_models.options_beside(model.file, model.document)
    return restore(model.spec, portable(stored) | dict(given))


def _continued(model: SavedModel, updated: UpdatedData, as_trained: Options, given: Mapping[str, Any]) -> Training:
    """A few epochs on the new events and a sample of the old, with a learning rate that falls to zero."""
    epochs = min(max(round(as_trained.epochs / 3), 1), 5)
    schedule = {"epochs": epochs, "learning_rate": as_trained.learning_rate * _RATE, "learning_rate_decay": 1.0}
    training = Training(_options(model, schedule | dict(given)), updated.data)
    if not training.epoch_runner:
        return training
    old = [table.trained | (not model.task.kind.has_unseen_ids) for table in (model.users, model.items)]
    weights = tensor_file.section("weights", tensor_file.read(model.file, "model")[0])
    if not carry_over(training.built, weights, *(np.r_[0, np.flatnonzero(rows[1:]) + 1] for rows in old)):
        raise UserError(f"The weights of {model.spec.name} cannot take in more users or items. Train it anew.")
    if not (count := int(updated.untrained.sum())):
        return training
    training.epoch_runner.continue_with(updated.untrained)
    replayed = max(_REPLAYED * count, _FEWEST_BATCHES * as_trained.train_batch_size)
    share = replayed / max(len(updated.untrained) - count, 1)
    random = np.random.default_rng(training.options.seed)

    def choose_events(training: Training) -> None:
        if hasattr(training.loader, "focus"):  # RecBole's own loaders go through everything
            training.loader.focus(updated.untrained, share, random)

    choose_events(training)
    training.fit(choose_events)
    return training
