"""RecBole's ``Trainer`` with a lean step, our evaluation, and state that is all tensors and JSON."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from recbole.data import Interaction
from recbole.trainer import Trainer
from recbole.trainer.trainer import NCLTrainer, RecVAETrainer
from recbole.utils import ModelType, init_seed
from torch import Tensor, nn
from tqdm import tqdm

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.model.base import AttributeRecommender
from recbole_coupledcf.toolkit import distributed, patches
from recbole_coupledcf.toolkit.cuda_graph import GraphedStep
from recbole_coupledcf.toolkit.dataset import SplitDataset
from recbole_coupledcf.toolkit.evaluation import CURVE_LENGTH, Evaluation
from recbole_coupledcf.toolkit.faster import use_faster_layers
from recbole_coupledcf.toolkit.optimizer import RowAdam
from recbole_coupledcf.toolkit.ranking import RankingTask
from recbole_coupledcf.toolkit.scoring import Scorer

_SNAPSHOTS = 16  # of the weights in an epoch, for their mean
_LARGE_TABLE = 1 << 19  # numbers; past this, updating only a batch's rows is the faster way


def is_closed_form(model: Any) -> bool:
    """Whether the model is complete once it is built."""
    return model.type == ModelType.TRADITIONAL or type(model).__name__ == "NCEPLRec"


class LeanTrainer(Trainer):
    """Trains an epoch at a time. An epoch's random draws depend only on the seed and its number."""

    def __init__(self, config: Config, model: Any) -> None:
        with patches.no_side_folders():
            super().__init__(config, model)
        ours = isinstance(model, AttributeRecommender)
        self.loss = distributed.loss_function(model, may_skip_parameters=not ours)
        if config["tuned"]:
            use_faster_layers(model, config["compiled_kernel"])
        if ours:
            self._choose_sparse_tables()
        self.average: list[Tensor] = []
        self.graphed = None
        if config["cuda_graphs"]:
            if (
                not ours
                or self.device.type != "cuda"
                or distributed.size() > 1
                or not isinstance(self.optimizer, RowAdam)
            ):
                raise UserError("cuda_graphs needs one of our five models, the tuned path, Adam and a single GPU.")
            self.graphed = GraphedStep(partial(self._step, self.loss))

    def _build_optimizer(self, **kwargs: Any) -> Any:
        if not self.config["tuned"] or self.enable_scaler or self.learner not in ("adam", "adamw"):
            return super()._build_optimizer(**kwargs)
        parameters = kwargs.get("params", self.model.parameters())
        return RowAdam(
            parameters, self.learning_rate, self.weight_decay, self.learner == "adamw", self.config["compiled_kernel"]
        )

    def _choose_sparse_tables(self) -> None:
        wanted = self.config["sparse_updates"]
        possible = isinstance(self.optimizer, RowAdam) and distributed.size() == 1
        possible &= not (self.clip_grad_norm or self.config["cuda_graphs"])
        if wanted is True and not possible:
            raise UserError("sparse_updates needs Adam on the tuned path in one process, without clipping or graphs.")
        for table in self.model.modules():
            if isinstance(table, nn.Embedding):
                large = table.weight.numel() > _LARGE_TABLE and self.device.type == "cpu"
                table.sparse = possible and (large if wanted == "auto" else wanted)

    def train_epoch(self, loader: Any, epoch: int, progress: bool = False) -> float:
        """Train on every batch once, and return the mean loss."""
        seed = int(np.random.SeedSequence([self.config["seed"], epoch]).generate_state(1)[0])
        init_seed(seed, self.config["reproducibility"])
        if isinstance(loader, torch.utils.data.DataLoader):
            assert loader.generator is not None
            loader.generator.manual_seed(seed)
        if self.config["train_neg_sample_args"]["dynamic"]:
            loader.get_model(self.model)
        total = float(np.sum(self._train_epoch(loader, epoch - 1, show_progress=progress)))
        if not math.isfinite(total):
            raise UserError(f"The training loss became {total} in epoch {epoch}. Try a lower learning_rate.")
        distributed.share_buffers(self.model)
        return total / len(loader)

    def _train_epoch(self, train_data: Any, epoch_idx: int, loss_func: Any = None, show_progress: bool = False) -> Any:
        if self.enable_amp or self.enable_scaler:
            return Trainer._train_epoch(self, train_data, epoch_idx, loss_func or self.loss, show_progress)
        self.model.train()
        step = self.graphed or partial(self._step, loss_func or self.loss)
        total = torch.zeros((), device=self.device)  # read once, so that the host never waits for a step
        steps = len(train_data)
        snapshots = set(range(steps, 0, -max(steps // _SNAPSHOTS, 1)) if self.config["average_weights"] else ())
        self.average = [torch.zeros_like(parameter) for parameter in self.model.parameters() if snapshots]
        for done, batch in enumerate(
            tqdm(train_data, f"Epoch {epoch_idx + 1}", leave=False, disable=not show_progress), 1
        ):
            total += step(batch.to(self.device))
            if done in snapshots:
                for average, parameter in zip(self.average, self.model.parameters(), strict=True):
                    average.add_(parameter.detach(), alpha=1 / len(snapshots))
        return total.item()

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

    def _step(self, loss_function: Callable[[Interaction], Any], batch: Interaction) -> Tensor:
        self.optimizer.zero_grad()
        losses = loss_function(batch)
        loss: Any = sum(losses) if isinstance(losses, tuple) else losses
        loss.backward()
        if self.clip_grad_norm:
            nn.utils.clip_grad_norm_(self.model.parameters(), **self.clip_grad_norm)
        self.optimizer.step()
        return loss.detach().sum()

    @torch.no_grad()
    def score(self, dataset: SplitDataset, task: RankingTask, progress: bool = False) -> Evaluation:
        config = self.config
        self.model.eval()
        init_seed(config["seed"], config["reproducibility"])  # a few baselines draw random numbers to predict
        scorer = Scorer(self.model, dataset, self.device, config["tuned"])
        total_rank = "gauc" in self.evaluator.metrics
        ranked = task.rank(scorer, max(*config["topk"], CURVE_LENGTH), config["eval_batch_size"], total_rank, progress)
        return Evaluation(config, task, ranked)

    def weights(self) -> dict[str, Tensor]:
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in self.model.state_dict().items()}

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        self.model.load_state_dict(weights)
        # Graph models and DMF keep vectors computed from the previous weights here.
        self.model.load_other_parameter(dict.fromkeys(self.model.other_parameter()))

    def optimizers(self) -> list[Any]:
        return [self.optimizer]


class LeanRecVAETrainer(RecVAETrainer, LeanTrainer):
    """RecBole's alternation between encoder and decoder, around our step."""

    def optimizers(self) -> list[Any]:
        return [self.optimizer_encoder, self.optimizer_decoder]


class LeanNCLTrainer(LeanTrainer):
    """RecBole's clustering step and warm-up."""

    def _train_epoch(self, train_data: Any, epoch_idx: int, loss_func: Any = None, show_progress: bool = False) -> Any:
        if epoch_idx % self.config["m_step"] == 0 or self.model.user_centroids is None:
            self.model.e_step()
        return NCLTrainer._train_epoch(self, train_data, epoch_idx, self.loss, show_progress)


def make_trainer(config: Config, model: Any) -> LeanTrainer:
    if config["model"] == "RecVAE" and distributed.size() > 1:
        raise UserError("RecVAE alternates two losses, so it cannot train under torchrun.")
    return {"RecVAE": LeanRecVAETrainer, "NCL": LeanNCLTrainer}.get(config["model"], LeanTrainer)(config, model)
