"""An epoch of gradient steps."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from recbole.data import Interaction
from torch import Tensor, nn
from tqdm import tqdm

from recbole_coupledcf.adapters.epochs import Draw, epoch_of
from recbole_coupledcf.adapters.loaders import HostScores
from recbole_coupledcf.adapters.model import BuiltModel
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.runtime import distributed
from recbole_coupledcf.training.cuda_graph import GraphedSteps
from recbole_coupledcf.training.optimizer import RowAdam
from recbole_coupledcf.training.precision import mixed_precision

Loss = Callable[..., Any]
_SNAPSHOTS = 16  # of the weights in an epoch, for their mean
_LARGE_TABLE = 1 << 19  # numbers; past this, updating only a batch's rows is the faster way
_WARM_UP = 0.05  # the share of training over which a scheduled learning rate first rises
_DIVERGED = 1000  # times the untrained model's loss
_OPTIMIZERS = {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD", "adagrad": "Adagrad", "rmsprop": "RMSprop"}


class EpochRunner:
    """An epoch's random draws depend only on the seed and its number.

    It is no RecBole ``EpochRunner``, whose constructor writes to the working directory and whose steps wait for the
    device.
    """

    continues = False

    def __init__(self, built: BuiltModel) -> None:
        self.built = built
        self.model = built.module
        self.device = built.device
        self.options = options = built.options
        self.scales = options.enable_scaler and self.device.type == "cuda"
        self.scaler: Any = None
        self.epoch = 1
        self.first_loss: float | None = None
        self.start_optimizers()
        self.loss = distributed.loss_function(self.model, may_skip_parameters=not options.spec.network)
        self.average: list[Tensor] = []
        lean = isinstance(self.optimizer, RowAdam) and distributed.size() == 1
        if options.spec.network:
            self._choose_sparse_tables(possible=lean and not options.clip_grad_norm)
        may_fuse = lean and options.spec.built_in and not options.enable_amp
        self.fused = self.model.fused_step() if may_fuse and hasattr(self.model, "fused_step") else None
        self.graphs: GraphedSteps | None = None
        if options.cuda_graphs and options.tuned and self.device.type != "cpu":
            self.graphs = GraphedSteps(self.model, self.device)
            if not lean:
                self.graphs.give_up("they need Adam or AdamW in one process, without enable_scaler")

    def continue_with(self, untrained: np.ndarray) -> None:
        """Say that the model has been through its whole schedule, and now takes in the ``untrained`` events."""
        self.continues = True

    def parameter_groups(self) -> list[Iterable[Tensor]]:
        """Each gets an optimiser of its own."""
        return [self.model.parameters()]

    def start_optimizers(self) -> None:
        self.optimizers = [self._optimizer(parameters) for parameters in self.parameter_groups()]
        self.optimizer = self.optimizers[0]

    def _optimizer(self, parameters: Iterable[Tensor]) -> Any:
        options = self.options
        rate = options.learning_rate
        decay = options.weight_decay
        if options.tuned and not self.scales and options.learner in ("adam", "adamw"):
            return RowAdam(parameters, rate, decay, options.learner == "adamw")
        return getattr(torch.optim, _OPTIMIZERS[options.learner])(parameters, lr=rate, weight_decay=decay)

    def _choose_sparse_tables(self, possible: bool) -> None:
        wanted = self.options.sparse_updates
        if wanted is True and not possible:
            raise UserError("sparse_updates needs Adam on the tuned path in one process, without clipping.")
        for table in self.model.modules():
            if isinstance(table, nn.Embedding):
                large = table.weight.numel() > _LARGE_TABLE and self.device.type == "cpu"
                table.sparse = possible and (large if wanted == "auto" else wanted is True)

    def train_epoch(self, loader: Any, epoch: int, progress: bool = False) -> float:
        """Train on every batch once, and return the mean loss. Epochs count from 1."""
        seed = int(np.random.SeedSequence([self.options.seed, epoch]).generate_state(1)[0])
        self.built.seed(seed)
        self.epoch = epoch
        if isinstance(loader, torch.utils.data.DataLoader):
            assert loader.generator is not None
            loader.generator.manual_seed(seed)
        if (sampling := self.options.train_neg_sample_args) and sampling.dynamic:
            loader.get_model(HostScores(self.model, self.device))
        loss = self.passes(loader, epoch, progress)
        if distributed.anywhere(not abs(loss) < _DIVERGED * max(abs(self.first_loss or 0), 1)):
            raise UserError(
                f"Training diverged: the loss went from {self.first_loss:.3g} to {loss:.3g} in epoch {epoch}. "
                "Try a lower learning_rate."
            )
        distributed.share_buffers(self.model)
        return loss

    def passes(self, loader: Any, epoch: int, progress: bool) -> float:
        """What an epoch consists of, and its mean loss."""
        return self.one_pass(loader, self.loss, f"Epoch {epoch}" * progress)

    def one_pass(self, loader: Any, loss: Loss, title: str = "") -> float:
        """Take a step for each batch, and return their mean loss. With a ``title``, there is a progress bar."""
        self.model.train()
        self.scaler = torch.amp.GradScaler() if self.scales else None
        steps, draws, gather = epoch_of(loader, self.device)
        total = torch.zeros((), device=self.device)  # read once, so that the host never waits for a step
        snapshots = set(range(steps, 0, -max(steps // _SNAPSHOTS, 1)) if self.options.average_weights else ())
        self.average = [torch.zeros_like(parameter) for parameter in self.model.parameters() if snapshots]

        def plain_step(draw: Draw) -> Tensor:
            return self.step(loss, gather(draw))

        with self.graphs.for_pass(plain_step, self.optimizer) if self.graphs else nullcontext(plain_step) as step:
            for done, draw in enumerate(tqdm(draws, title, steps, leave=False, disable=not title), 1):
                if self.options.learning_rate_decay:
                    self._set_rate((self.epoch - 1 + (done - 1) / steps) / self.options.epochs)
                total += step(draw)
                if self.first_loss is None:
                    self.first_loss = total.item()
                if done in snapshots:
                    for average, parameter in zip(self.average, self.model.parameters(), strict=True):
                        average.add_(parameter.detach(), alpha=1 / len(snapshots))
            return total.item() / steps

    def _set_rate(self, progress: float) -> None:
        rising = 0.01 + progress / _WARM_UP
        falling = (1 - progress) / self.options.learning_rate_decay
        rate = self.options.learning_rate * min(rising, 1, falling)
        if isinstance(self.optimizer, RowAdam):
            self.optimizer.set_rate(rate)
        else:
            for group in self.optimizer.param_groups:
                group["lr"] = rate

    def _backward(self, loss_function: Loss, batch: Interaction) -> Tensor:
        self.optimizer.zero_grad()
        with mixed_precision(self.device) if self.options.enable_amp else nullcontext():
            losses = loss_function(batch)
        loss: Any = sum(losses) if isinstance(losses, tuple) else losses
        (self.scaler.scale(loss) if self.scaler else loss).backward()
        return loss

    def step(self, loss_function: Loss, batch: Interaction) -> Tensor:
        loss = self.fused(batch) if self.fused else self._backward(loss_function, batch)
        if clip := self.options.clip_grad_norm:
            if self.scaler:
                self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), clip.max_norm, clip.norm_type)
        if self.scaler:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            self.optimizer.step()
        return loss.detach().sum()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """With ``average_weights``, give the model the last epoch's mean weights for a while."""
        self._swap_average()
        try:
            yield
        finally:
            self._swap_average()

    @torch.no_grad()
    def _swap_average(self) -> None:
        for average, parameter in zip(self.average, self.model.parameters(), strict=False):
            current = parameter.clone()
            parameter.copy_(average)
            average.copy_(current)
