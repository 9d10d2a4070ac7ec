"""Training batches."""

from collections.abc import Iterator
from typing import Any

import torch
from recbole.config import Config
from recbole.data import Interaction
from recbole.data.dataloader import TrainDataLoader
from recbole.data.utils import get_dataloader
from recbole.utils import InputType

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.toolkit.dataset import SplitDataset
from recbole_coupledcf.toolkit.features import TRAINING_ROW, Joiner
from recbole_coupledcf.toolkit.sampler import DirectSampler

_NEGATIVES_AT_ONCE = 1 << 22


class TensorLoader:
    """The batches of RecBole's ``TrainDataLoader``, cut from tensors on the device, with negatives drawn in bulk."""

    def __init__(self, config: Config, dataset: SplitDataset, sampler: DirectSampler | None) -> None:
        self.config, self.dataset, self.sampler = config, dataset, sampler
        self.device = config["device"]
        self.users, self.items = (
            dataset.inter_feat[field].to(self.device) for field in (dataset.uid_field, dataset.iid_field)
        )
        self.join = Joiner(dataset, self.device)
        self.negatives = config["train_neg_sample_args"]["sample_num"] if sampler else 0
        self.pairwise = config["MODEL_INPUT_TYPE"] == InputType.PAIRWISE
        self.rows_per_positive = max(self.negatives + (not self.pairwise), 1)
        self.step = max(config["train_batch_size"] // self.rows_per_positive, 1)

    def __len__(self) -> int:
        return -(-len(self.users) // self.step)

    def __iter__(self) -> Iterator[Interaction]:
        order = (torch.randperm if self.config["shuffle"] else torch.arange)(len(self.users), device=self.device)
        for rows in order.split(self.step * max(_NEGATIVES_AT_ONCE // (self.step * self.rows_per_positive), 1)):
            users, items = self.users[rows], self.items[rows]
            negatives = users.new_empty(len(rows), self.negatives)
            if self.sampler:
                by_user = users.int().argsort(stable=True)
                negatives[by_user] = self.sampler.draw(users[by_user], self.negatives)
            for batch in zip(*(part.split(self.step) for part in (rows, users, items, negatives)), strict=True):
                yield self._batch(*batch)

    def _batch(
        self, rows: torch.Tensor, users: torch.Tensor, items: torch.Tensor, negatives: torch.Tensor
    ) -> Interaction:
        if not self.negatives:
            batch = self.join(users, items)
            batch[TRAINING_ROW] = rows
            return batch
        users, negatives = users.repeat(self.rows_per_positive), negatives.T.flatten()
        if self.pairwise:
            batch = self.join(users, items.repeat(self.rows_per_positive))
            batch[self.config["NEG_PREFIX"] + self.dataset.iid_field] = negatives
            return batch
        batch = self.join(users, torch.cat([items, negatives]))
        batch[self.dataset.label_field] = labels = torch.zeros(len(users), device=self.device)
        labels[: len(items)] = 1
        return batch


def train_loader(config: Config, dataset: SplitDataset) -> Any:
    """Our loader, or RecBole's own for models that train on whole users, for dynamic negatives and when not tuned."""
    stock, args = get_dataloader(config, "train"), config["train_neg_sample_args"]
    if stock is not TrainDataLoader:
        return stock(config, dataset, None, shuffle=True)
    samples = args["distribution"] != "none"
    if not samples and config["model"] != "CoupledCFPlus":
        raise UserError(f"{config['model']} cannot learn without negatives. Set train_neg_sample_args.")
    sampler = DirectSampler(dataset.split, args["distribution"], args["alpha"], config["device"]) if samples else None
    if args["dynamic"] and dataset.user_feat is not None:
        raise UserError("RecBole's dynamic negatives score candidates with the wrong item's attributes. Turn them off.")
    if args["dynamic"] or not config["tuned"] or config["inter_matrix_type"] == "rating":  # DMF, on ratings
        return TrainDataLoader(config, dataset, sampler, shuffle=config["shuffle"])
    return TensorLoader(config, dataset, sampler)
