"""Our attributes as RecBole's feature fields, for its context-aware models."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from recbole.data import Interaction
from recbole.utils import FeatureSource, FeatureType
from scipy.sparse import csr_matrix

from recbole_coupledcf.data.attributes.table import AttributeTable
from recbole_coupledcf.data.events import PADDING

log = logging.getLogger(__name__)
_SHORT_ROW = 128
_BINS = 10
_TEXT_FIELDS = 16  # a text's strongest directions, for a model whose cost grows with the square of its fields
TRAINING_ROW = ":training row"  # in a batch without negatives: each pair's row in the training set
ROW_SUFFIX = ":row"  # after an id field's name: the true id, where the field itself says 0 for a new user or item


def padded(matrix: csr_matrix) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's columns, numbered from 1, and its values, both padded with zeros.

    Every row is as long as the longest, so one that is far longer than the rest keeps only its most common columns.
    """
    lengths = np.diff(matrix.indptr)
    if lengths.max() > (limit := max(_SHORT_ROW, int(np.quantile(lengths, 0.99, method="lower")))):
        log.info(
            f"{(lengths > limit).sum():,} rows of attributes keep their {limit:,} most common values for this model."
        )
        rows = np.arange(len(lengths)).repeat(lengths)
        order = np.lexsort([-matrix.getnnz(0)[matrix.indices], rows])
        kept = order[np.arange(len(rows)) - matrix.indptr[rows] < limit]
        matrix = csr_matrix((matrix.data[kept], (rows[kept], matrix.indices[kept])), shape=matrix.shape)
        lengths = np.diff(matrix.indptr)
    filled = np.arange(max(lengths.max(), 1)) < lengths[:, None]
    columns = np.zeros(filled.shape, np.int64)
    values = np.zeros(filled.shape, np.float32)
    columns[filled] = matrix.indices + 1
    values[filled] = matrix.data
    return torch.from_numpy(columns), torch.from_numpy(values)


def _fields(
    table: AttributeTable, scalar_fields: bool, only_tokens: bool
) -> Iterator[tuple[str, str, torch.Tensor, list[str]]]:
    """Each field's name, type, ``[n, length]`` cells and vocabulary."""
    for attribute in table.schema.attributes:
        name = attribute.name
        type = attribute.type.replace("text", "float_seq")
        if not attribute.is_numeric:
            yield name, type, padded(attribute.cells(table.frame[name])[0])[0], attribute.values
            continue
        if not attribute.text:
            values = torch.tensor(attribute.cells(table.frame[name])[0].toarray()).float()
        elif scalar_fields:
            values = torch.tensor(table.text_vectors(name)[:, :_TEXT_FIELDS])
        else:  # RecBole takes the mean over a vector's positions, which would leave next to nothing of it
            values = torch.tensor(table.text_vectors(name)) * attribute.text.size
        if only_tokens:  # RecBole's sequential layers fail on most numeric fields, so each number becomes its bin
            edges = values[torch.from_numpy(table.warm)].quantile(torch.arange(1, _BINS) / _BINS, dim=0)
            bins = torch.searchsorted(edges.T.contiguous(), values.T.contiguous()).T
            tokens = [f"{position}:{number}" for position in range(values.shape[1]) for number in range(_BINS)]
            yield name, type.replace("float", "token"), 1 + bins + _BINS * torch.arange(values.shape[1]), tokens
        elif scalar_fields and type == "float_seq":
            yield from ((f"{name}[{n}]", "float", values[:, n, None], []) for n in range(values.shape[1]))
        else:
            yield name, type, values, []


def add_feature_fields(dataset: Any, scalar_fields: bool, only_tokens: bool) -> None:
    """Set ``user_feat`` and ``item_feat``. A name already taken gets its side in front, as in ``item.region``."""
    for side, id_field in (("user", dataset.uid_field), ("item", dataset.iid_field)):
        columns = {id_field: torch.arange(dataset.num(id_field))}
        for name, type, cells, tokens in _fields(dataset.attributes[side], scalar_fields, only_tokens):
            field = f"{side}.{name}" if name in (*dataset.field2type, dataset.label_field) else name
            dataset.set_field_property(field, FeatureType(type), FeatureSource(side), length := cells.shape[1])
            if type.startswith("float"):
                # RecBole multiplies a value by its bucket's embedding. A bucket per position keeps them apart.
                cells = torch.stack([cells, torch.arange(1.0, length + 1).expand_as(cells)], -1)
                dataset.field2bucketnum[field] = length + 1
                dataset.config["numerical_features"].append(field)
            else:
                dataset.field2id_token[field] = np.array([PADDING, *tokens], dtype=object)
                dataset.field2token_id[field] = {token: number for number, token in enumerate([PADDING, *tokens])}
            columns[field] = cells if type.endswith("_seq") else cells[:, 0]
        setattr(dataset, f"{side}_feat", Interaction(columns))


def true_ids(batch: Interaction, field: str) -> torch.Tensor:
    return batch[field + ROW_SUFFIX] if field + ROW_SUFFIX in batch else batch[field]


class Joiner:
    """Builds batches of ids with their feature fields, from tensors that stay on the device."""

    def __init__(self, dataset: Any, device: torch.device) -> None:
        self.fields = dataset.uid_field, dataset.iid_field
        self.features: list[dict[str, torch.Tensor]] = [{}, {}]
        for index, (name, features) in enumerate((("user", dataset.user_feat), ("item", dataset.item_feat))):
            if features is not None:
                self.features[index] = features.to(device).interaction
            if features is not None and dataset.config.options.spec.family == "context":
                self.features[index][self.fields[index] + ROW_SUFFIX] = self.features[index][self.fields[index]]
                # The id embedding of someone never trained on is noise. The padding id is at least the same for all.
                self.features[index][self.fields[index]] = torch.from_numpy(dataset.attributes[name].trained_ids).to(
                    device
                )

    def __call__(self, users: torch.Tensor | None, items: torch.Tensor | None = None) -> Interaction:
        columns: dict[str, torch.Tensor] = {}
        for field, features, ids in zip(self.fields, self.features, (users, items), strict=True):
            if ids is not None:
                columns |= {field: ids} | {name: column.index_select(0, ids) for name, column in features.items()}
        return Interaction(columns)
