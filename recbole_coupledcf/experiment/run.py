"""Train, validate, test and save one model."""

import json
import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_coupledcf.data.prepared import PreparedData, prepare
from recbole_coupledcf.data.supplied import export_split
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.experiment import folder as run_folder
from recbole_coupledcf.experiment.arguments import Dataset, as_options, read_frames
from recbole_coupledcf.experiment.loaded import Loaded, announce, as_needed
from recbole_coupledcf.experiment.result import Result
from recbole_coupledcf.experiment.resume import check_same_data, stored_options, write_config
from recbole_coupledcf.experiment.saving import Saver
from recbole_coupledcf.experiment.testing import popularity_metrics, score_test_set
from recbole_coupledcf.files import write_atomic, write_json
from recbole_coupledcf.options.own_models import Model
from recbole_coupledcf.options.protocols import protocol_in_use
from recbole_coupledcf.options.resolve import Files, resolve
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.report.summary import smaller_is_better
from recbole_coupledcf.report.text import csv_text
from recbole_coupledcf.runtime import distributed
from recbole_coupledcf.runtime.devices import choose_device
from recbole_coupledcf.runtime.process import runtime
from recbole_coupledcf.store.checkpoint import load_checkpoint
from recbole_coupledcf.tables.atomic import AtomicData
from recbole_coupledcf.training.training import Training
from recbole_coupledcf.version import __version__

log = logging.getLogger(__name__)


def run(
    model: Model | None = None,
    dataset: Dataset = None,
    config_file_list: Files = None,
    config_dict: Mapping[str, Any] | None = None,
    resume: str | Path | None = None,
    *,
    saved: bool = True,
    **options: Any,
) -> Result:
    """Carry out a run and, if ``saved``, write its folder. With ``resume``, continue the run in that folder.

    Further keywords are options, on top of ``config_dict``.
    """
    given = as_options(model, dataset, config_dict, options)
    resume = given.pop("resume", resume)
    if resume is None:
        resolved = resolve(None, None, config_file_list, given)
    elif config_file_list or not saved:
        raise UserError("A resumed run keeps its options and its folder. Leave out config_files and saved.")
    else:
        resolved = stored_options(Path(resume).expanduser(), given)
    return execute(resolved, resume is not None, read_frames(dataset, resolved), saved)


def objective_function(
    config_dict: Mapping[str, Any] | None = None, config_file_list: Files = None, model: Model | None = None
) -> dict[str, Any]:
    """What RecBole's ``HyperTuning`` calls for each trial. It prints the test result, but chooses on validation."""
    return dict(run(model, None, config_file_list, config_dict, saved=False, show_progress=False, state="error"))


def load_data(options: Options, frames: AtomicData | None = None) -> PreparedData:
    return announce(prepare(options, frames), options)


def execute(
    options: Options, resume: bool = False, source: Loaded | AtomicData | None = None, saved: bool = True
) -> Result:
    """``source`` is the data, if it is already in memory."""
    started = time.perf_counter()
    metric = options.valid_metric.lower()
    folder = Path(options.output or "") if resume else None
    if saved and options.output and not resume:
        run_folder.refuse_occupied(Path(options.output).expanduser(), "run")
    with ExitStack() as stack:
        run_log = stack.enter_context(runtime(options, quiet=distributed.is_follower()))
        stack.enter_context(distributed.process_group(choose_device(options)))
        first = distributed.rank() == 0
        needed = as_needed(options)
        data = announce(source.data(needed) if isinstance(source, Loaded) else prepare(needed, source), options)
        options = data.with_data_defaults(options)
        load_seconds = time.perf_counter() - started
        if folder:
            check_same_data(folder, data)
            if (folder / run_folder.RESULT).is_file():
                fields = json.loads((folder / run_folder.RESULT).read_bytes())
                return Result(folder, fields, metric, not smaller_is_better(metric))
        training = Training(options, data)  # whatever can be refused has been, before a folder exists
        if saved:
            folder = distributed.from_first(run_folder.choose_folder(options) if first else Path())
        out = folder if first else None  # where this process writes
        if out:
            stack.enter_context(run_folder.locked(out))
            if not resume:
                run_folder.refuse_occupied(out, "run")
                write_config(out, options, data)
            if options.export_split:
                export_split(data.task, options, out / "split")
            run_log.path = out / run_folder.LOG
        log.info(f"Training {options.spec.name} on {training.built.device}." + f" Folder: {folder}" * saved)

        earlier_seconds = _train(training, folder, refit=False)
        fields = _describe(training)
        fields |= _test(training, out, full=False)
        if options.also_full and data.task.candidates:
            fields["full"] = _test(training, out, full=True)
        if options.refit and saved:
            log.info(f"Refitting on all interactions for {fields['best_epoch']} epochs.")
            same = options.model_dump(include=set(options.spec.by_density)) | {"epochs": fields["best_epoch"]}
            refit = Training(options.replace(**same), data.all_for_training())
            earlier_seconds += _train(refit, folder, refit=True)

        curve = pd.DataFrame(training.progress.curve)
        seconds = {
            "load": load_seconds,
            "train_epoch": curve["train_seconds"].mean(),
            "train": curve["seconds"].iloc[-1],
            "to_best": curve["seconds"][fields["best_epoch"] - 1],
            "evaluate": fields.pop("seconds"),
            "total": earlier_seconds + time.perf_counter() - started,
        }
        fields["seconds"] = {name: round(float(value), 4) for name, value in seconds.items()}
        if out:
            write_json(out / run_folder.RESULT, fields)
            for name in (run_folder.CHECKPOINT, run_folder.REFIT_CHECKPOINT):
                (out / name).unlink(missing_ok=True)
        return Result(folder, fields, metric, training.bigger)


def _train(training: Training, folder: Path | None, refit: bool) -> float:
    """Train from the checkpoint, if there is one. Returns the seconds that were spent before it."""
    if not folder:
        training.fit()
        return 0.0
    earlier_seconds = 0.0
    checkpoint = folder / (run_folder.REFIT_CHECKPOINT if refit else run_folder.CHECKPOINT)
    if distributed.from_first(checkpoint.is_file()):
        load_checkpoint(training, checkpoint)
        earlier_seconds = training.progress.curve[-1]["seconds"]
        log.info(f"Resuming after epoch {len(training.progress.curve)}.")
    if distributed.rank():
        training.fit()
        return earlier_seconds
    saver = Saver(training, checkpoint, refit)
    training.fit(saver.after_epoch)
    if refit:
        saver.save_model(training)
    return earlier_seconds


def _describe(training: Training) -> dict[str, Any]:
    options = training.options
    data = training.data
    return {
        "model": options.spec.name,
        "protocol": protocol_in_use(options),
        "split": data.task.description,
        "seed": options.seed,
        "device": training.built.device.type,
        "best_epoch": training.progress.best_epoch,
        "epochs": len(training.progress.curve),
        "parameters": sum(p.numel() for p in training.model.parameters()) if training.epoch_runner else None,
        "dataset": data.summary(),
        "split_hash": data.task.hash,
        "eval_args": options.eval_args.model_dump(mode="json"),
        "tied_share": data.task.tied_share,
        "refit": options.refit,
        "notes": [*options.notes, *data.notes],
        "version": __version__,
        "valid_users": len(training.valid_task.users),
        "valid": training.progress.valid,
    }


def _test(training: Training, out: Path | None, full: bool) -> dict[str, Any]:
    started = time.perf_counter()
    fields, per_user = score_test_set(training, full)
    if out:
        write_atomic(out / (run_folder.PER_USER_FULL if full else run_folder.PER_USER), csv_text(per_user))
    return fields | {"seconds": time.perf_counter() - started, "popularity": popularity_metrics(training, full)}
