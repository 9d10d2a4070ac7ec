"""Our attributes as RecBole's feature fields, for its context-aware models."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from recbole.data import Interaction
from recbole.utils import FeatureSource, FeatureType
from scipy.sparse import csr_matrix

from ..splitting.order import PADDING

if TYPE_CHECKING:
    from .dataset import SplitDataset

ROW_SUFFIX = ":row"  # after an id field's name: the true id, where the field itself says 0 for a new user or item


def padded(matrix: csr_matrix) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's columns, numbered from 1, and its values, both padded with zeros."""
    lengths = np.diff(matrix.indptr)
    filled = np.arange(max(lengths.max(), 1)) < lengths[:, None]
    columns, values = np.zeros(filled.shape, np.int64), np.zeros(filled.shape, np.float32)
    columns[filled], values[filled] = matrix.indices + 1, matrix.data
    return torch.from_numpy(columns), torch.from_numpy(values)


def add_feature_fields(dataset: "SplitDataset") -> None:
    """Set ``user_feat`` and ``item_feat``. A name that is already taken gets its side in front, as in ``item.region``."""
    for name, id_field in (("user", dataset.uid_field), ("item", dataset.iid_field)):
        side = dataset.sides[name]
        columns = {id_field: torch.arange(len(side.warm))}
        for attribute in side.schema.attributes:
            taken = attribute.name in (*dataset.field2type, dataset.label_field)
            field = f"{name}.{attribute.name}" if taken else attribute.name
            if attribute.is_numeric:
                # RecBole multiplies a value by the embedding of its bucket; a bucket per position keeps positions apart.
                values = torch.tensor(np.nan_to_num(attribute.scaled(side.frame[attribute.name]), nan=0.5)).float()
                column = torch.stack([values, torch.arange(1.0, values.shape[1] + 1).expand_as(values)], -1)
                dataset.field2bucketnum[field] = values.shape[1] + 1
                dataset.config["numerical_features"].append(field)
            else:
                column = padded(attribute.cells(side.frame[attribute.name])[0])[0]
                dataset.field2id_token[field] = tokens = np.array([PADDING, *attribute.values], dtype=object)
                dataset.field2token_id[field] = {token: number for number, token in enumerate(tokens)}
            dataset.set_field_property(field, FeatureType(attribute.type), FeatureSource(name), column.shape[1])
            columns[field] = column if attribute.type.endswith("_seq") else column[:, 0]
        setattr(dataset, f"{name}_feat", Interaction(columns))


class Joiner:
    """Builds batches of ids with their feature fields, from tensors that stay on the device."""

    def __init__(self, dataset: "SplitDataset", device: torch.device) -> None:
        self.fields = dataset.uid_field, dataset.iid_field
        self.features: list[dict[str, torch.Tensor]] = [{}, {}]
        for index, (name, features) in enumerate((("user", dataset.user_feat), ("item", dataset.item_feat))):
            if features is not None:
                self.features[index] = features.to(device).interaction
                self.features[index][self.fields[index] + ROW_SUFFIX] = self.features[index][self.fields[index]]
                # The id embedding of someone never trained on is noise. The padding id is at least the same for all.
                self.features[index][self.fields[index]] = torch.from_numpy(dataset.sides[name].trained_ids).to(device)

    def __call__(self, users: torch.Tensor, items: torch.Tensor | None = None) -> Interaction:
        columns = {}
        for field, features, ids in zip(self.fields, self.features, (users, items), strict=True):
            if ids is not None:
                columns |= {field: ids} | {name: column.index_select(0, ids) for name, column in features.items()}
        return Interaction(columns)
