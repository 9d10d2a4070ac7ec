"""Sparse rows times a dense table, on the table's device."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_matrix
from torch import Tensor

_CACHED_ROWS, _CACHED_COLUMNS = 8192, 128


class Bags(NamedTuple):
    """Compressed sparse rows, in which a column may repeat."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    @classmethod
    def of(cls, columns: np.ndarray, offsets: np.ndarray, values: np.ndarray, device: torch.device) -> "Bags":
        parts = (columns, np.int64), (offsets[:-1], np.int64), (values, np.float32)
        return cls(*(torch.from_numpy(np.ascontiguousarray(part, kind)).to(device) for part, kind in parts))

    @classmethod
    def of_matrix(cls, matrix: csr_matrix, device: torch.device) -> "Bags":
        return cls.of(matrix.indices, matrix.indptr, matrix.data, device)

    def times(self, table: Tensor) -> Tensor:
        values = self.values.to(table.dtype)
        return F.embedding_bag(self.columns, table, self.starts, mode="sum", per_sample_weights=values)


def times(rows: csr_matrix, table: Tensor) -> Tensor:
    return Bags.of_matrix(rows, table.device).times(table)


class WideTable:
    """A table whose rows are summed many times. On a CPU it is cut into bands of columns that fit the cache."""

    def __init__(self, table: Tensor) -> None:
        fits = table.is_cpu and len(table) <= _CACHED_ROWS
        self.bands = [band.contiguous() for band in table.split(_CACHED_COLUMNS, 1)] if fits else [table]

    def summed(self, bags: Bags) -> Tensor:
        return torch.cat([bags.times(band) for band in self.bands], 1)
