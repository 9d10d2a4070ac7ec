"""The schedule of CoupledCFPlus, which rehearses on a part of its training set."""

from typing import Any

import numpy as np

from recbole_coupledcf.training.epoch_runner import EpochRunner

_HOLDING_OUT = 0.75  # of the epochs
_UNTRAINED = 0.8


class PlusSchedule(EpochRunner):
    """Keeps the rehearsal's events from the network at first, and fits the blend on them now and then.

    After the last fit, the network trains on every event.
    """

    def continue_with(self, untrained: np.ndarray) -> None:
        """Fit the blend again if the rehearsal's events are new to the network. If not, they would flatter it."""
        super().continue_with(untrained)
        if (inner_holdout := self.model.inner_holdout) and untrained[inner_holdout.withheld].mean() >= _UNTRAINED:
            network = self.model.eval().network
            network.blend.assign(network.blend.unfitted())
            inner_holdout.fit(network)

    def passes(self, loader: Any, epoch: int, progress: bool) -> float:
        last = 0 if self.continues else max(int(_HOLDING_OUT * self.options.epochs), 1)
        self.model.begin_epoch(holding_out=epoch <= last)
        loss = super().passes(loader, epoch, progress)
        if epoch in (*(4**power for power in range(8) if 4**power < last), last) and self.model.inner_holdout:
            with self.averaged():
                self.model.inner_holdout.fit(self.model.eval().network)
        return loss
