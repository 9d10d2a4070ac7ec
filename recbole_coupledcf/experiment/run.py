"""Train, validate, test and save one model."""

import json
import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from recbole_coupledcf import __version__
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.experiment import folder as run_folder
from recbole_coupledcf.experiment.runtime import runtime
from recbole_coupledcf.experiment.training import Training
from recbole_coupledcf.files import write_atomic, write_json
from recbole_coupledcf.options.resolve import Files, Options, resolve
from recbole_coupledcf.report.text import csv_text
from recbole_coupledcf.serving.saved import MODEL_FILE
from recbole_coupledcf.splitting.supplied import export_split
from recbole_coupledcf.toolkit import distributed
from recbole_coupledcf.toolkit.config import ResolvedConfig, choose_device
from recbole_coupledcf.toolkit.dataset import SplitDataset

log = logging.getLogger(__name__)


@dataclass
class Result:
    """A finished run: its folder, and the fields of its ``result.json`` as keys or attributes."""

    path: Path
    fields: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def __getattr__(self, name: str) -> Any:
        if name == "fields" or name not in self.fields:
            raise AttributeError(name)
        return self.fields[name]


def run(
    model: str | type | None = None,
    dataset: str | None = None,
    config_file_list: Files = None,
    config_dict: Mapping[str, Any] | None = None,
    resume: str | Path | None = None,
) -> Result:
    """Carry out a run and write its folder. With ``resume``, continue the run in that folder."""
    name = model.__name__ if isinstance(model, type) else model
    given = dict(config_dict or {})
    resume = given.pop("resume", resume)
    if resume is None:
        return execute(resolve(name, dataset, config_file_list, given))
    if config_file_list:
        raise UserError("A resumed run keeps its options. Leave out config_files.")
    given |= {key: value for key, value in {"model": name, "dataset": dataset}.items() if value}
    return execute(run_folder.stored_options(Path(resume).expanduser(), given), resume=True)


def load_dataset(options: Options) -> SplitDataset:
    dataset = SplitDataset(ResolvedConfig(options))
    summary = dataset.summary()
    log.info(
        f"{summary['name']}: {summary['users']:,} users, {summary['items']:,} items, {summary['interactions']:,} "
        f"interactions. User attributes: {', '.join(summary['user_attributes']) or 'none'}. "
        f"Item attributes: {', '.join(summary['item_attributes']) or 'none'}."
    )
    for note in dataset.notes:
        log.info(note)
    return dataset


def execute(options: Options, resume: bool = False, dataset: SplitDataset | None = None) -> Result:
    started = time.perf_counter()
    if not resume:
        run_folder.refuse_used(options["output"])
    elif (finished := Path(options["output"]) / run_folder.RESULT).is_file():
        return Result(finished.parent, json.loads(finished.read_bytes()))
    with ExitStack() as stack:
        stack.enter_context(distributed.process_group(choose_device(options)))
        writes = distributed.rank() == 0
        run_log = stack.enter_context(runtime(options, quiet=not writes))
        dataset = dataset or load_dataset(options)
        load_seconds = time.perf_counter() - started
        if resume:
            run_folder.check_same_data(Path(options["output"]), dataset.fingerprint)
        training = Training(options, dataset)  # whatever can be refused has been, before a folder exists
        label = f"{options['model']}-{options['dataset']}"
        folder = distributed.from_first(run_folder.choose_folder(options, label) if writes else Path())
        if writes:
            stack.enter_context(run_folder.locked(folder))
            if not resume:
                run_folder.begin(folder, options, dataset.fingerprint)
            if options["export_split"]:
                export_split(dataset.split, folder / "split")
            run_log.path = folder / run_folder.LOG
        log.info(f"Training {options['model']} on {training.config['device']}. Folder: {folder}")

        earlier_seconds = _train(training, folder, run_folder.CHECKPOINT, saves_model=True)
        fields = _describe(options, training)
        test_started = time.perf_counter()
        fields |= _test(training, folder, full=False)
        test_seconds = time.perf_counter() - test_started
        if options["also_full"] and dataset.split.candidates:
            test_started = time.perf_counter()
            fields["full"] = _test(training, folder, full=True) | {"seconds": time.perf_counter() - test_started}
        if options["refit"] and not training.closed_form:
            log.info(f"Refitting on all interactions for {fields['best_epoch']} epochs.")
            refit = Training(options | {"epochs": fields["best_epoch"]}, dataset.all_for_training())
            earlier_seconds += _train(refit, folder, run_folder.REFIT_CHECKPOINT, saves_model=False)
            if writes:
                refit.save_model(folder / MODEL_FILE)

        curve = pd.DataFrame(training.progress.curve)
        seconds = {
            "load": load_seconds,
            "train_epoch": curve["train_seconds"].mean(),
            "train": curve["seconds"].iloc[-1],
            "to_best": curve["seconds"][fields["best_epoch"] - 1],
            "evaluate": test_seconds,
            "total": earlier_seconds + time.perf_counter() - started,
        }
        fields["seconds"] = {name: round(float(value), 4) for name, value in seconds.items()}
        if writes:
            write_json(folder / run_folder.RESULT, fields)
            for name in (run_folder.CHECKPOINT, run_folder.REFIT_CHECKPOINT):
                (folder / name).unlink(missing_ok=True)
        return Result(folder, fields)


def _train(training: Training, folder: Path, checkpoint: str, saves_model: bool) -> float:
    """Train from the checkpoint, if there is one. Returns the seconds that were spent before it."""
    earlier_seconds = 0.0
    if distributed.from_first((folder / checkpoint).is_file()):
        training.load_checkpoint(folder / checkpoint)
        earlier_seconds = training.progress.curve[-1]["seconds"]
        log.info(f"Resuming after epoch {len(training.progress.curve)}.")

    def save(training: Training) -> None:
        if distributed.rank():
            return
        progress = training.progress
        if saves_model:
            write_atomic(folder / run_folder.CURVE, csv_text(pd.DataFrame(progress.curve)))
        if not training.closed_form:
            # The model goes first: if a kill falls between the two, the epoch is repeated and gives the same file.
            if saves_model and progress.best_epoch == len(progress.curve):
                training.save_model(folder / MODEL_FILE)
            training.save_checkpoint(folder / checkpoint)

    training.fit(save)
    return earlier_seconds


def _describe(options: Options, training: Training) -> dict[str, Any]:
    return {
        **{key: options[key] for key in ("model", "protocol", "seed")},
        "device": training.config["device"].type,
        "best_epoch": training.progress.best_epoch,
        "epochs": len(training.progress.curve),
        "parameters": None if training.closed_form else sum(p.numel() for p in training.model.parameters()),
        "dataset": training.dataset.summary(),
        "split_hash": training.dataset.split.hash,
        "eval_args": options["eval_args"],
        "refit": options["refit"] and not training.closed_form,
        "notes": training.dataset.notes,
        "version": __version__,
        "valid_users": len(training.valid_task.users),
        "valid": training.progress.valid,
    }


def _test(training: Training, folder: Path, full: bool) -> dict[str, Any]:
    evaluation = training.test(full)
    if distributed.rank() == 0:
        write_atomic(
            folder / (run_folder.PER_USER_FULL if full else run_folder.PER_USER), csv_text(evaluation.per_user())
        )
    return {"test": evaluation.metrics, "k_curves": evaluation.k_curves(), "breakdown": evaluation.breakdown()}
