"""Sparse rows times a table, on the table's device."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.runtime.devices import upload

_CACHED_ROWS = 8192
_CACHED_COLUMNS = 128


class Bags(NamedTuple):
    """Compressed sparse rows, in which a column may repeat."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    @classmethod
    def of(cls, columns: np.ndarray, offsets: np.ndarray, values: np.ndarray, device: torch.device) -> "Bags":
        parts = (columns, np.int64), (offsets[:-1], np.int64), (values, np.float32)
        return cls(*(upload(np.ascontiguousarray(part, kind), device) for part, kind in parts))

    @classmethod
    def of_matrix(cls, matrix: csr_matrix, device: torch.device) -> "Bags":
        return cls.of(matrix.indices, matrix.indptr, matrix.data, device)

    def dense(self, width: int) -> Tensor:
        owners = torch.searchsorted(self.starts, torch.arange(len(self.columns), device=self.starts.device), right=True)
        rows = self.values.new_zeros(len(self.starts) * width)
        return rows.index_add_(0, (owners - 1) * width + self.columns, self.values).view(len(self.starts), width)

    def times(self, table: Tensor) -> Tensor:
        values = self.values.to(table.dtype)
        return F.embedding_bag(self.columns, table, self.starts, mode="sum", per_sample_weights=values)


def dense(rows: csr_matrix, device: torch.device) -> Tensor:
    """Only the entries travel to the device."""
    return Bags.of_matrix(rows, device).dense(rows.shape[1])


def times(rows: csr_matrix, table: Tensor) -> Tensor:
    return Bags.of_matrix(rows, table.device).times(table)


class WideTable:
    """A table whose rows are summed many times. On a CPU it is cut into bands of columns that fit the cache."""

    def __init__(self, table: Tensor) -> None:
        fits = table.is_cpu and len(table) <= _CACHED_ROWS
        self.bands = [band.contiguous() for band in table.split(_CACHED_COLUMNS, 1)] if fits else [table]

    def summed(self, bags: Bags) -> Tensor:
        return torch.cat([bags.times(band) for band in self.bands], 1)


class SparseTable:
    """The same for a sparse table. A CPU visits only the rows that are summed, and a GPU all of them at once."""

    def __init__(self, table: csr_matrix, device: torch.device) -> None:
        self.table = table
        self.by_column = None if device.type == "cpu" else Bags.of_matrix(table.T.tocsr(), device)

    def summed(self, bags: Bags) -> Tensor:
        count = self.table.shape[0]
        if self.by_column:
            return self.by_column.times(bags.dense(count).T.contiguous()).T.contiguous()
        cells = bags.values.numpy(), bags.columns.numpy(), np.r_[bags.starts.numpy(), len(bags.columns)]
        return torch.from_numpy((csr_matrix(cells, (len(bags.starts), count)) @ self.table).toarray()).float()


def table_of(weights: Tensor | csr_matrix, device: torch.device) -> WideTable | SparseTable:
    return WideTable(weights) if isinstance(weights, Tensor) else SparseTable(weights, device)
