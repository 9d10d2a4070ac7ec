"""RecBole's ``Dataset`` over one phase of a task."""

from functools import cached_property

import numpy as np
import torch
from recbole.data import Interaction
from recbole.data.dataset import Dataset
from recbole.utils import FeatureSource, FeatureType

from recbole_coupledcf.adapters.config import ResolvedConfig
from recbole_coupledcf.adapters.features import add_feature_fields
from recbole_coupledcf.adapters.sequences import add_list_fields
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.data.prepared import PreparedData
from recbole_coupledcf.data.task import TRAIN, VALID
from recbole_coupledcf.options.task_kind import TaskKind


class TaskDataset(Dataset):
    """What a model is built on. It holds no event of another phase, so a model cannot see one."""

    def __init__(self, config: ResolvedConfig, data: PreparedData, phase: int = TRAIN) -> None:
        super().__init__(config)
        self.attributes = data.attributes
        self.timed = data.task.timed
        self.task_kind = data.task.kind
        self.training_task = data.task.training()
        events = self.training_task.events if phase == TRAIN else data.task.events.take(data.task.phase == phase)
        self._columns: dict[str, tuple[np.ndarray, type]] = {}
        self.histories = self.training_task.histories(VALID)
        for side, field, ids, numbers in (
            ("user", self.uid_field, events.user_ids, events.users),
            ("item", self.iid_field, events.item_ids, events.items),
        ):
            self.set_field_property(field, FeatureType.TOKEN, FeatureSource(f"{side}_id"), 1)
            self.field2id_token[field] = ids.to_numpy()
            self.field2token_id[field] = dict(zip(self.field2id_token[field], range(len(ids)), strict=True))
            self._columns[field] = numbers, np.int64
        # Other columns would become features of context-aware models, and give away which candidate is the real one.
        for field, values, kind in (
            (config.options.RATING_FIELD, events.rating, np.float32),
            (self.time_field, events.time, np.float64),
            (self.label_field, events.label, np.float32),
        ):
            if values is not None:
                self.set_field_property(field, FeatureType.FLOAT, FeatureSource.INTERACTION, 1)
                self._columns[field] = values, kind
        config["numerical_features"] = []
        if "feature_fields" in (spec := config.options.spec).inputs:
            add_feature_fields(self, spec.scalar_fields, only_tokens=spec.family == "sequential")
        if spec.family == "sequential":
            add_list_fields(self)

    @cached_property
    def inter_feat(self) -> Interaction:
        """Models that train on windows never ask for it, and it is as large as the events themselves."""
        return Interaction(
            {name: torch.from_numpy(cells.astype(kind)) for name, (cells, kind) in self._columns.items()}
        )

    def __len__(self) -> int:
        return len(self.inter_feat if "inter_feat" in vars(self) else self._columns[self.uid_field][0])

    def _from_scratch(self) -> None:
        self._get_preset()
        self._get_field_from_config()
        self.user_feat = self.item_feat = None
        self.feat_name_list: list[str] = []


def kind_of(dataset: Dataset) -> TaskKind:
    """The kind of task that a data set is for. A stock one is taken to be for a plain ranking."""
    return dataset.task_kind if isinstance(dataset, TaskDataset) else TaskKind()


def histories_of(dataset: Dataset) -> Histories:
    """Each user's training events. A stock data set gives only their items, in its own order."""
    if isinstance(dataset, TaskDataset):
        return dataset.histories
    users, items = (np.asarray(dataset.inter_feat[field]) for field in (dataset.uid_field, dataset.iid_field))
    offsets = np.r_[0, np.bincount(users, minlength=dataset.user_num).cumsum()]
    return Histories(offsets, items[users.argsort(kind="stable")])
