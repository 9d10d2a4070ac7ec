"""Users or items as the networks see them: an id and an attribute profile each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_matrix, diags
from torch import Tensor

from recbole_coupledcf.data.attributes.table import distinct_rows
from recbole_coupledcf.nn.bags import Bags, SparseTable

_DENSE_CELLS = 1 << 17  # below this, a dense product is faster than a sparse one
_NARROW = 128  # and so it is for a batch of rows this short, however many others there are
_FULL = 6  # and for columns with a value in one of this many rows, as embeddings and texts give


@dataclass(frozen=True)
class Profiles:
    """Distinct rows of encoded attributes, ``[profiles, width]``, stored by rows so that nothing is padded."""

    offsets: Tensor
    columns: Tensor
    values: Tensor
    width: int

    @classmethod
    def of(cls, matrix: csr_matrix) -> "Profiles":
        offsets, columns = (torch.tensor(part, dtype=torch.long) for part in (matrix.indptr, matrix.indices))
        return cls(offsets, columns, torch.tensor(matrix.data, dtype=torch.float32), matrix.shape[1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def matrix(self) -> csr_matrix:
        return self._matrix

    @cached_property
    def _matrix(self) -> csr_matrix:
        parts = tuple(part.cpu().numpy() for part in (self.values, self.columns, self.offsets))
        return csr_matrix(parts, shape=(len(self), self.width))

    def to(self, device: torch.device) -> "Profiles":
        return Profiles(self.offsets.to(device), self.columns.to(device), self.values.to(device), self.width)

    @cached_property
    def _parts(self) -> tuple[Tensor, Tensor | None, "Profiles | None"]:
        """The columns that are multiplied as a dense matrix, that matrix, and the cells of any others."""
        matrix = self.matrix()
        cells = len(self) * self.width
        device = self.values.device
        small = cells <= _DENSE_CELLS or (self.width <= _NARROW and cells <= _DENSE_CELLS * _NARROW)
        full = small | (_FULL * matrix.getnnz(0) >= len(self))
        columns = torch.from_numpy(np.flatnonzero(full)).to(device)
        if not (small or full.any()):
            return columns, None, None
        rest = None if full.all() else Profiles.of(matrix @ diags(~full, dtype=np.float32)).to(device)
        return columns, torch.from_numpy(matrix[:, full].toarray("C")).to(device), rest

    def times(self, weight: Tensor, rows: Tensor) -> Tensor:
        """``matrix[rows] @ weight``."""
        full, dense, rest = self._parts
        if dense is None:
            return self._sparse_times(weight, rows)
        dense = dense.to(weight.dtype)
        part = weight if rest is None else weight.index_select(0, full)
        # Multiply whichever is fewer: all profiles, or those asked for. But gradients add up faster in a product.
        few = len(self) <= len(rows) and not (part.requires_grad and (4 * len(part) < part.shape[1] or not part.is_cpu))
        product = (dense @ part).index_select(0, rows) if few else dense.index_select(0, rows) @ part
        return product if rest is None else product + rest._sparse_times(weight, rows)

    def _sparse_times(self, weight: Tensor, rows: Tensor) -> Tensor:
        # On a GPU, gathering ragged rows would make the host wait for their total length.
        if len(self) <= len(rows) or not rows.is_cpu:
            return Bags(self.columns, self.offsets[:-1], self.values).times(weight).index_select(0, rows)
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = lengths.cumsum(0) - lengths
        cells = (starts - offsets).repeat_interleave(lengths)
        cells += torch.arange(len(cells))
        return Bags(self.columns[cells], offsets, self.values[cells]).times(weight)

    def times_vector(self, vector: np.ndarray) -> np.ndarray:
        """``matrix @ vector``, on a CPU."""
        full, dense, rest = self._parts
        if dense is None or dense.shape[1] < _NARROW // 4:
            return self._matrix @ vector
        return dense.numpy() @ vector[full.numpy()] + (rest._matrix @ vector if rest else 0)

    @cached_property
    def _table(self) -> SparseTable:
        return SparseTable(self._matrix, self.values.device)

    def sums(self, bags: Bags) -> Tensor:
        """``[bags, width]``: the weighted sum of each bag of profiles."""
        full, dense, rest = self._parts
        if dense is None:
            return self._table.summed(bags)
        sums = bags.times(dense)
        return sums if rest is None else rest._table.summed(bags).index_copy_(1, full, sums)


@dataclass(frozen=True)
class Entities:
    """``ids [n]`` index the id embeddings, with 0 for anyone never trained on; ``profile [n]`` indexes ``profiles``."""

    ids: Tensor
    profile: Tensor
    profiles: Profiles

    @classmethod
    def of(cls, ids: np.ndarray, attributes: csr_matrix) -> "Entities":
        """Group the rows of ``attributes [n, width]`` into distinct profiles."""
        profile, first = distinct_rows(attributes := attributes.sorted_indices())
        return cls(torch.tensor(ids, dtype=torch.long), torch.from_numpy(profile), Profiles.of(attributes[first]))

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Tensor) -> "Entities":
        return Entities(self.ids.index_select(0, rows), self.profile.index_select(0, rows), self.profiles)

    def part(self, rows: slice) -> "Entities":
        return Entities(self.ids[rows], self.profile[rows], self.profiles)

    def attributes(self) -> csr_matrix:
        return self.profiles.matrix()[self.profile.cpu().numpy()]

    def to(self, device: torch.device) -> "Entities":
        return Entities(self.ids.to(device), self.profile.to(device), self.profiles.to(device))
