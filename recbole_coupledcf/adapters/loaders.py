"""Training batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from recbole.data import Interaction
from recbole.data.dataloader import TrainDataLoader, UserDataLoader
from recbole.utils import InputType

from recbole_coupledcf.adapters.config import ResolvedConfig
from recbole_coupledcf.adapters.dataset import TaskDataset
from recbole_coupledcf.adapters.epochs import Draw, Epoch
from recbole_coupledcf.adapters.features import TRAINING_ROW, Joiner
from recbole_coupledcf.adapters.sampler import DirectSampler
from recbole_coupledcf.adapters.sequences import Prefixes
from recbole_coupledcf.adapters.windows import FixedShapeWindowLoader, WindowLoader
from recbole_coupledcf.data.task import Task
from recbole_coupledcf.errors import UserError

_NEGATIVES_AT_ONCE = 1 << 22


class TensorLoader:
    """The batches of RecBole's ``TrainDataLoader``, cut from tensors on the device, with negatives drawn in bulk."""

    def __init__(self, config: ResolvedConfig, dataset: TaskDataset, sampler: DirectSampler | None) -> None:
        self.config = config
        self.dataset = dataset
        self.sampler = sampler
        self.device = config["device"]
        options = config.options
        self.users, self.items = (
            dataset.inter_feat[field].to(self.device) for field in (dataset.uid_field, dataset.iid_field)
        )
        fields = [options.RATING_FIELD, options.TIME_FIELD] * ("event_values" in options.spec.inputs)
        if dataset.task_kind.predicts_labels:
            fields.append(options.LABEL_FIELD)
        self.rows = torch.arange(len(self.users), device=self.device)  # those that are trained on
        self._all_rows: torch.Tensor | None = None
        self.values = {name: dataset.inter_feat[name].to(self.device) for name in fields if name in dataset.inter_feat}
        self.join = Joiner(dataset, self.device)
        self.negatives = options.train_neg_sample_args.sample_num if options.train_neg_sample_args else 0
        self.pairwise = config["MODEL_INPUT_TYPE"] == InputType.PAIRWISE
        self.rows_per_positive = max(self.negatives + (not self.pairwise), 1)
        self.step = max(options.train_batch_size // self.rows_per_positive, 1)

    def __len__(self) -> int:
        return -(-len(self.rows) // self.step)

    def focus(self, wanted: np.ndarray, share: float, random: np.random.Generator) -> None:
        """From now on, give only the ``wanted`` events and a ``share`` of the others."""
        self._all_rows = rows = self.rows if self._all_rows is None else self._all_rows
        self.rows = rows[torch.from_numpy(wanted | (random.random(len(wanted)) < share)).to(self.device)[rows]]

    def __iter__(self) -> Iterator[Interaction]:
        return self.epoch().batches()

    def epoch(self) -> Epoch:
        return Epoch(len(self), self._draws(), self._gather)

    def _draws(self) -> Iterator[Draw]:
        """Each has a column for every positive: its training row, its user, its item, and then its negatives."""
        order = self.rows
        if self.config.options.shuffle:
            order = order[torch.randperm(len(order), device=self.device)]
        for rows in order.split(self.step * max(_NEGATIVES_AT_ONCE // (self.step * self.rows_per_positive), 1)):
            users = self.users[rows]
            negatives = users.new_empty(len(rows), self.negatives)
            if self.sampler:
                by_user = users.int().argsort(stable=True)
                negatives[by_user] = self.sampler.draw(users[by_user], self.negatives)
            table = torch.cat([rows[None], users[None], self.items[rows][None], negatives.T])
            for columns in table.split(self.step, 1):
                yield {"columns": columns}

    def _for_each_row(self, values: torch.Tensor) -> torch.Tensor:
        """A value for each positive, repeated for the rows that it makes."""
        return torch.cat([values] * self.rows_per_positive)

    def _gather(self, draw: Draw) -> Interaction:
        columns = draw["columns"]
        batch = self._batch(columns[0], self._for_each_row(columns[1]), columns[2:])
        for name, values in self.values.items():
            batch[name] = self._for_each_row(values[columns[0]])
        return batch

    def _batch(self, rows: torch.Tensor, users: torch.Tensor, items: torch.Tensor) -> Interaction:
        """``items [1 + negatives, positives]``, and a user for each row of the batch."""
        if not self.negatives:
            batch = self.join(users, items[0])
            batch[TRAINING_ROW] = rows
        elif self.pairwise:
            batch = self.join(users, self._for_each_row(items[0]))
            negative = self.join(None, items[1:].flatten())
            negative.add_prefix(self.config["NEG_PREFIX"])
            batch.update(negative)
        else:
            batch = self.join(users, items.flatten())
            batch[self.dataset.label_field] = labels = torch.zeros(len(users), device=self.device)
            labels[: len(rows)].fill_(1)
        return batch


class PrefixLoader(TensorLoader):
    """A row for each event but a user's first, with the events before it, as RecBole trains sequential models."""

    def __init__(self, config: ResolvedConfig, dataset: TaskDataset, sampler: DirectSampler | None) -> None:
        super().__init__(config, dataset, sampler)
        self.prefixes = Prefixes(config, dataset.histories, self.device)
        self.rows = self.rows[self.rows > self.prefixes.offsets[self.users]]

    def _batch(self, rows: torch.Tensor, users: torch.Tensor, items: torch.Tensor) -> Interaction:
        batch = super()._batch(rows, users, items)
        batch.update(Interaction(self.prefixes.before(users, self._for_each_row(rows))))
        return self.config.batch_transform(self.dataset, batch)


def train_loader(config: ResolvedConfig, dataset: TaskDataset, task: Task, window_length: int = 0) -> Any:
    """Our loader, or RecBole's own for models that train on whole users, for dynamic negatives and when not tuned.

    A ``window_length`` says that the model can train on every position of such a window at once.
    """
    options = config.options
    spec = options.spec
    sampling = options.train_neg_sample_args
    if "order" in spec.needs and dataset.histories.lengths.max() < 2:
        raise UserError(f"{spec.name} has nothing to learn from: no user has two training events.")
    if window_length:
        kind = WindowLoader if config["device"].type == "cpu" else FixedShapeWindowLoader
        return kind(dataset.histories, window_length, options.train_batch_size, config["device"])
    if spec.loss == "per_user":
        return UserDataLoader(config, dataset, None, shuffle=True)
    if spec.built_in and spec.negatives and not sampling and not task.kind.predicts_labels:
        raise UserError(f"{spec.name} cannot learn without negatives. Set train_neg_sample_args.")
    sampler = DirectSampler(task, sampling.distribution, sampling.alpha, config["device"]) if sampling else None
    dynamic = sampling and sampling.dynamic
    if dynamic and spec.family == "context" and "feature_fields" in spec.inputs:
        raise UserError("RecBole's dynamic negatives score candidates with the wrong item's attributes. Turn them off.")
    if spec.family == "sequential":
        if dynamic:
            raise UserError("Dynamic negatives are not available for sequential models. Turn them off.")
        return PrefixLoader(config, dataset, sampler)
    if dynamic or not options.tuned:
        return TrainDataLoader(config, dataset, sampler, shuffle=options.shuffle)
    return TensorLoader(config, dataset, sampler)


class HostScores:
    """A model as RecBole's dynamic negatives need it: they pick among candidates that are on the host."""

    def __init__(self, model: Any, device: torch.device) -> None:
        self.model = model
        self.device = device
        self.eval = model.eval
        self.train = model.train

    @torch.no_grad()
    def predict(self, batch: Interaction) -> torch.Tensor:
        return self.model.predict(batch).cpu()
