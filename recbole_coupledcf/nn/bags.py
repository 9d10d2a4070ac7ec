"""Sparse rows times a table, on the table's device.

A sparse row is a bag: it names some rows of the table, and gives each a weight in their sum.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.runtime.devices import upload

# The largest band of a table that fits a CPU's cache.
_CACHED_ROWS = 8192
_CACHED_COLUMNS = 128


class Bags(NamedTuple):
    """Compressed sparse rows, in which a column may repeat.

    ``columns`` and ``values`` are ``[entries]``, and ``starts [bags]`` has the first entry of each bag.
    """

    columns: Tensor
    starts: Tensor
    values: Tensor

    @classmethod
    def of(cls, columns: np.ndarray, offsets: np.ndarray, values: np.ndarray, device: torch.device) -> "Bags":
        """Bags from the three arrays of a CSR matrix, whose ``offsets`` are ``[bags + 1]``."""
        return cls(
            columns=upload(np.ascontiguousarray(columns, np.int64), device),
            starts=upload(np.ascontiguousarray(offsets[:-1], np.int64), device),
            values=upload(np.ascontiguousarray(values, np.float32), device),
        )

    @classmethod
    def of_matrix(cls, matrix: csr_matrix, device: torch.device) -> "Bags":
        return cls.of(matrix.indices, matrix.indptr, matrix.data, device)

    def dense(self, width: int) -> Tensor:
        """The bags as a matrix ``[bags, width]``, in which the values of a repeated column add up."""
        count = len(self.starts)
        device = self.starts.device
        rows = torch.searchsorted(self.starts, torch.arange(len(self.columns), device=device), right=True) - 1
        flat = self.values.new_zeros(count * width)
        flat.index_add_(0, rows * width + self.columns, self.values)
        return flat.view(count, width)

    def times(self, table: Tensor) -> Tensor:
        """The product ``bags @ table``: ``[width, size] -> [bags, size]``."""
        values = self.values.to(table.dtype)
        return F.embedding_bag(self.columns, table, self.starts, mode="sum", per_sample_weights=values)


def dense(rows: csr_matrix, device: torch.device) -> Tensor:
    """The sparse ``rows`` as a dense tensor on the ``device``. Only the entries travel there."""
    return Bags.of_matrix(rows, device).dense(rows.shape[1])


def times(rows: csr_matrix, table: Tensor) -> Tensor:
    """The product ``rows [n, width] @ table [width, size]``, on the table's device."""
    return Bags.of_matrix(rows, table.device).times(table)


class WideTable:
    """A dense table whose rows are summed many times. On a CPU it is cut into bands of columns that fit the cache."""

    def __init__(self, table: Tensor) -> None:
        if table.is_cpu and len(table) <= _CACHED_ROWS:
            self.bands = [band.contiguous() for band in table.split(_CACHED_COLUMNS, 1)]
        else:
            self.bands = [table]

    def summed(self, bags: Bags) -> Tensor:
        """The product ``bags @ table``, ``[bags, columns]``."""
        return torch.cat([bags.times(band) for band in self.bands], 1)


class SparseTable:
    """A sparse table whose rows are summed many times.

    A CPU visits only the rows that are summed, and a GPU all of them at once.
    """

    def __init__(self, table: csr_matrix, device: torch.device) -> None:
        self.table = table
        self.table_t = None if device.type == "cpu" else Bags.of_matrix(table.T.tocsr(), device)

    def summed(self, bags: Bags) -> Tensor:
        """The product ``bags @ table`` as a dense tensor, ``[bags, columns]``."""
        table_rows = self.table.shape[0]
        if self.table_t is not None:
            sums_t = self.table_t.times(bags.dense(table_rows).T.contiguous())
            return sums_t.T.contiguous()
        offsets = np.r_[bags.starts.numpy(), len(bags.columns)]
        matrix = csr_matrix((bags.values.numpy(), bags.columns.numpy(), offsets), (len(bags.starts), table_rows))
        sums = (matrix @ self.table).toarray()
        return torch.from_numpy(sums).float()


def table_of(weights: Tensor | csr_matrix, device: torch.device) -> WideTable | SparseTable:
    """Dense or sparse ``weights``, prepared for summing their rows."""
    return WideTable(weights) if isinstance(weights, Tensor) else SparseTable(weights, device)
