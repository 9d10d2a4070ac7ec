"""The schedule of CoupledCFPlus, which rehearses on a part of its training set."""

from typing import Any

import numpy as np

from recbole_coupledcf.training.trainer import Trainer

_REHEARSING = 0.75  # of the epochs
_UNTAUGHT = 0.8


class RehearsingTrainer(Trainer):
    """Keeps the rehearsal's events from the network at first, and fits the blend on them now and then.

    After the last fit, the network trains on every event.
    """

    def continue_with(self, untaught: np.ndarray) -> None:
        """Fit the blend again if the rehearsal's events are new to the network. If not, they would flatter it."""
        super().continue_with(untaught)
        if (rehearsal := self.model.rehearsal) and untaught[rehearsal.withheld].mean() >= _UNTAUGHT:
            network = self.model.eval().network
            network.blend.assign(network.blend.unfitted())
            rehearsal.fit(network)

    def passes(self, loader: Any, epoch: int, progress: bool) -> float:
        last = 0 if self.continues else max(int(_REHEARSING * self.options.epochs), 1)
        self.model.begin_epoch(rehearsing=epoch <= last)
        loss = super().passes(loader, epoch, progress)
        if epoch in (*(4**power for power in range(8) if 4**power < last), last) and self.model.rehearsal:
            with self.averaged():
                self.model.rehearsal.fit(self.model.eval().network)
        return loss
