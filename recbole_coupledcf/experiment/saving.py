"""Saving a run's model and checkpoint while it trains."""

import time
from pathlib import Path

import pandas as pd

from recbole_coupledcf.experiment import folder as run_folder
from recbole_coupledcf.files import write_atomic
from recbole_coupledcf.report.text import csv_text
from recbole_coupledcf.store.checkpoint import save_checkpoint
from recbole_coupledcf.store.saved_model import MODEL_FILE
from recbole_coupledcf.store.writing import ModelWriter
from recbole_coupledcf.training.training import Training

_WORK_PER_SAVE = 20  # training goes on for this many times as long as the last save took


class Saver:
    """Saves after the first and the last epoch, and after as many others as keep saving to a twentieth of the time.

    A ``refit`` replaces the run's model only once it has finished.
    """

    def __init__(self, training: Training, checkpoint: Path, refit: bool) -> None:
        self.writer = ModelWriter(training.options, training.data, training.model)
        self.checkpoint = checkpoint
        self.refit = refit
        self.saved_epoch: int | None = None
        self.next_save = time.perf_counter()

    def after_epoch(self, training: Training) -> None:
        """Save the learning curve, the best model so far and the checkpoint, if a save is due."""
        started = time.perf_counter()
        if started < self.next_save and not training.finished:
            return

        if not self.refit:
            curve = pd.DataFrame(training.progress.curve)
            write_atomic(self.checkpoint.with_name(run_folder.CURVE), csv_text(curve))
            # The model goes first: if a kill falls between the two, the epochs are repeated and it is written again.
            if training.progress.best_epoch not in (0, self.saved_epoch):
                self.save_model(training)
        if training.epoch_runner:
            save_checkpoint(training, self.checkpoint)

        ended = time.perf_counter()
        self.next_save = ended + _WORK_PER_SAVE * (ended - started)

    def save_model(self, training: Training) -> None:
        """Write the model's file, with the weights of the best epoch."""
        self.writer.save(self.checkpoint.with_name(MODEL_FILE), training.best_weights)
        self.saved_epoch = training.progress.best_epoch
