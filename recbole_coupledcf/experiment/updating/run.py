"""``update``: a saved model continues its training on what is new to it, into another folder."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from recbole_coupledcf import __version__
from recbole_coupledcf.adapters.transfer import carry_over
from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.experiment import folder as run_folder
from recbole_coupledcf.experiment.runtime import runtime
from recbole_coupledcf.experiment.updating.data import Grown, grow
from recbole_coupledcf.files import write_json
from recbole_coupledcf.io import store
from recbole_coupledcf.io.sources import Source
from recbole_coupledcf.options.own_models import Model
from recbole_coupledcf.options.parse import read_yaml
from recbole_coupledcf.options.resolve import restore
from recbole_coupledcf.options.schema import RUNTIME_OPTIONS, Options, portable
from recbole_coupledcf.serving.later import READING
from recbole_coupledcf.serving.recommender import load
from recbole_coupledcf.serving.saved import MODEL_FILE, SavedModel
from recbole_coupledcf.serving.writing import ModelWriter
from recbole_coupledcf.training.training import Training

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
    started, folder = time.perf_counter(), Path(output).expanduser()
    for name in options.keys() - {*READING, *_OPTIONS}:
        raise unknown("option of an update", name, [*READING, *_OPTIONS])
    sources = {"interactions": interactions, "user": users, "item": items}
    if all(source is None for source in sources.values()):
        raise UserError("An update needs something new. Give --interactions, --users or --items.")
    saved = load(run, "cpu", model, dataset).model
    if folder.resolve().is_relative_to(saved.file.parent.resolve()) and Path(run).expanduser().is_dir():
        raise UserError(f"An update leaves {run} as it is. Choose an --output outside it.")
    run_folder.refuse_occupied(folder, "update")
    reading, given = ({name: options[name] for name in names if name in options} for names in (READING, _OPTIONS))
    as_trained = _options(saved, {name: value for name, value in given.items() if name in RUNTIME_OPTIONS})
    with runtime(as_trained) as run_log:
        grown = grow(saved, as_trained.dataset, sources, reading)
        for note in grown.data.notes:
            log.info(note)
        training = _continued(saved, grown, as_trained, given)
        writer = ModelWriter(as_trained, grown.data, training.model, grown.newcomers)
        folder.mkdir(parents=True, exist_ok=True)
        with run_folder.locked(folder):
            run_folder.refuse_occupied(folder, "update")
            writer.save(folder / MODEL_FILE, training.built.weights() if training.trainer else {})
            record: dict[str, Any] = {"model": saved.spec.name, "dataset": grown.data.summary()}
            record |= {"untaught_events": int(grown.untaught.sum()), "epochs": len(training.progress.curve)}
            record |= {"notes": grown.data.notes, "seconds": round(time.perf_counter() - started, 4)}
            write_json(folder / run_folder.UPDATE, record | {"version": __version__})
            run_log.path = folder / run_folder.LOG
            log.info(f"{grown.data.headline()}. Took {record['seconds']:.1f} s.")
    return folder


def _options(model: SavedModel, given: Mapping[str, Any]) -> Options:
    config = model.file.with_name(run_folder.CONFIG)
    if not model.in_order:
        raise UserError(f"{model.file} is from release 0.1, which did not save the order of events. Train it anew.")
    if not model.run_options and not config.is_file():
        raise UserError(f"{model.file} is from release 0.2. To update it, keep its run's {config.name} beside it.")
    return restore(model.spec, portable(model.run_options or read_yaml(config)) | dict(given))


def _continued(model: SavedModel, grown: Grown, as_trained: Options, given: Mapping[str, Any]) -> Training:
    """A few epochs on the new events and a sample of the old, with a learning rate that falls to zero."""
    epochs = min(max(round(as_trained.epochs / 3), 1), 5)
    schedule = {"epochs": epochs, "learning_rate": as_trained.learning_rate * _RATE, "learning_rate_decay": 1.0}
    training = Training(_options(model, schedule | dict(given)), grown.data)
    if not training.trainer:
        return training
    old = [table.trained | (not model.task.cuts_catalogue) for table in (model.users, model.items)]
    weights = store.section("weights", store.read(model.file, "model")[0])
    if not carry_over(training.built, weights, *(np.r_[0, np.flatnonzero(rows[1:]) + 1] for rows in old)):
        raise UserError(f"The weights of {model.spec.name} cannot take in more users or items. Train it anew.")
    if not (count := int(grown.untaught.sum())):
        return training
    training.trainer.continue_with(grown.untaught)
    replayed = max(_REPLAYED * count, _FEWEST_BATCHES * as_trained.train_batch_size)
    share, random = replayed / max(len(grown.untaught) - count, 1), np.random.default_rng(training.options.seed)

    def choose_events(training: Training) -> None:
        if hasattr(training.loader, "focus"):  # RecBole's own loaders go through everything
            training.loader.focus(grown.untaught, share, random)

    choose_events(training)
    training.fit(choose_events)
    return training
