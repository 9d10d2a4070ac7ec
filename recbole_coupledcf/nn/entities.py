"""Users or items as the networks see them: an id and an attribute profile each.

A profile is one distinct row of encoded attributes. All the users or items with the same attributes share it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_matrix, diags
from torch import Tensor

from recbole_coupledcf.data.attributes.table import distinct_rows
from recbole_coupledcf.nn.bags import Bags, SparseTable

# A dense product is faster than a sparse one:
_DENSE_ENTRIES = 1 << 17  # for a matrix with no more entries than this, zeros included;
_NARROW = 128  # for a batch of rows this short, however many others there are;
_FULL = 6  # for columns with a value in one of this many rows, as embeddings and texts give;
_DENSE_VECTOR_COLUMNS = 32  # and, with a single vector, only from this many such columns.

_WIDE_WEIGHT = 4  # a weight is wide if it has over this many times more columns than rows


@dataclass(frozen=True)
class Profiles:
    """Distinct rows of encoded attributes, ``[profiles, width]``, stored by rows (CSR) so that nothing is padded.

    ``offsets`` is ``[profiles + 1]``, and ``columns`` and ``values`` are ``[entries]``.
    """

    offsets: Tensor
    columns: Tensor
    values: Tensor
    width: int

    @classmethod
    def of(cls, matrix: csr_matrix) -> "Profiles":
        offsets = torch.tensor(matrix.indptr, dtype=torch.long)
        columns = torch.tensor(matrix.indices, dtype=torch.long)
        values = torch.tensor(matrix.data, dtype=torch.float32)
        return cls(offsets, columns, values, matrix.shape[1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def matrix(self) -> csr_matrix:
        """The profiles as a SciPy matrix ``[profiles, width]``, which is made once."""
        return self._matrix

    @cached_property
    def _matrix(self) -> csr_matrix:
        values = self.values.cpu().numpy()
        columns = self.columns.cpu().numpy()
        offsets = self.offsets.cpu().numpy()
        return csr_matrix((values, columns, offsets), shape=(len(self), self.width))

    def to(self, device: torch.device) -> "Profiles":
        return Profiles(self.offsets.to(device), self.columns.to(device), self.values.to(device), self.width)

    def _is_small(self) -> bool:
        """Whether the whole matrix is best multiplied as a dense one."""
        entries = len(self) * self.width
        if self.width <= _NARROW:
            return entries <= _DENSE_ENTRIES * _NARROW
        return entries <= _DENSE_ENTRIES

    @cached_property
    def _split(self) -> tuple[Tensor, Tensor | None, "Profiles | None"]:
        """The matrix split by columns into a dense and a sparse part, as ``dense_columns, dense, sparse``.

        ``dense`` is ``[profiles, dense columns]``, or None if the whole matrix is best left sparse. ``sparse`` has the
        entries of the other columns, in the full width. It is None unless there are columns of both kinds.
        """
        matrix = self.matrix()
        device = self.values.device
        is_small = self._is_small()
        is_full = _FULL * matrix.getnnz(0) >= len(self)
        is_dense = is_small | is_full
        dense_columns = torch.from_numpy(np.flatnonzero(is_dense)).to(device)
        if not is_small and not is_dense.any():
            return dense_columns, None, None

        sparse = None
        if not is_dense.all():
            sparse = Profiles.of(matrix @ diags(~is_dense, dtype=np.float32)).to(device)
        dense = torch.from_numpy(matrix[:, is_dense].toarray("C")).to(device)
        return dense_columns, dense, sparse

    def times(self, weight: Tensor, rows: Tensor) -> Tensor:
        """The product ``matrix[rows] @ weight``: ``weight [width, size], rows [n] -> [n, size]``."""
        dense_columns, dense, sparse = self._split
        if dense is None:
            return self._sparse_times(weight, rows)
        dense = dense.to(weight.dtype)
        if sparse is None:
            return _dense_times(dense, weight, rows)
        product = _dense_times(dense, weight.index_select(0, dense_columns), rows)
        return product + sparse._sparse_times(weight, rows)

    def _sparse_times(self, weight: Tensor, rows: Tensor) -> Tensor:
        """``times`` as a sparse product."""
        # On a GPU, gathering ragged rows would make the host wait for their total length.
        if len(self) <= len(rows) or not rows.is_cpu:
            all_profiles = Bags(self.columns, self.offsets[:-1], self.values)
            return all_profiles.times(weight).index_select(0, rows)

        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        gathered_starts = lengths.cumsum(0) - lengths
        entries = (starts - gathered_starts).repeat_interleave(lengths)
        entries += torch.arange(len(entries))
        return Bags(self.columns[entries], gathered_starts, self.values[entries]).times(weight)

    def times_vector(self, vector: np.ndarray) -> np.ndarray:
        """The product ``matrix @ vector`` on a CPU: ``[width] -> [profiles]``."""
        dense_columns, dense, sparse = self._split
        if dense is None or dense.shape[1] < _DENSE_VECTOR_COLUMNS:
            return self._matrix @ vector
        dense_product = dense.numpy() @ vector[dense_columns.numpy()]
        sparse_product = 0 if sparse is None else sparse._matrix @ vector
        return dense_product + sparse_product

    @cached_property
    def _table(self) -> SparseTable:
        return SparseTable(self._matrix, self.values.device)

    def sums(self, bags: Bags) -> Tensor:
        """The weighted sum of each bag of profiles, ``[bags, width]``."""
        dense_columns, dense, sparse = self._split
        if dense is None:
            return self._table.summed(bags)
        dense_sums = bags.times(dense)
        if sparse is None:
            return dense_sums
        return sparse._table.summed(bags).index_copy_(1, dense_columns, dense_sums)


def _dense_times(matrix: Tensor, weight: Tensor, rows: Tensor) -> Tensor:
    """The product ``matrix[rows] @ weight``. It multiplies whichever are fewer: all the rows, or those asked for.

    But for a wide weight, or on a GPU, the gradients of repeated rows add up faster in a product than in a look-up.
    """
    is_wide = _WIDE_WEIGHT * len(weight) < weight.shape[1]
    slow_backward = weight.requires_grad and (is_wide or not weight.is_cpu)
    if len(matrix) <= len(rows) and not slow_backward:
        return (matrix @ weight).index_select(0, rows)
    return matrix.index_select(0, rows) @ weight


@dataclass(frozen=True)
class Entities:
    """Some users or some items.

    ``ids [n]`` index the id embeddings, with 0 for anyone never trained on. ``profile [n]`` indexes ``profiles``.
    """

    ids: Tensor
    profile: Tensor
    profiles: Profiles

    @classmethod
    def of(cls, ids: np.ndarray, attributes: csr_matrix) -> "Entities":
        """Group the rows of ``attributes [n, width]`` into distinct profiles."""
        attributes = attributes.sorted_indices()
        profile, first_rows = distinct_rows(attributes)
        profiles = Profiles.of(attributes[first_rows])
        return cls(torch.tensor(ids, dtype=torch.long), torch.from_numpy(profile), profiles)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Tensor) -> "Entities":
        """The entities in those ``rows``, which may repeat. They share the same ``profiles``."""
        return Entities(self.ids.index_select(0, rows), self.profile.index_select(0, rows), self.profiles)

    def part(self, rows: slice) -> "Entities":
        """A slice of the entities, without a copy."""
        return Entities(self.ids[rows], self.profile[rows], self.profiles)

    def attributes(self) -> csr_matrix:
        """Each one's encoded attributes, ``[n, width]``."""
        return self.profiles.matrix()[self.profile.cpu().numpy()]

    def to(self, device: torch.device) -> "Entities":
        return Entities(self.ids.to(device), self.profile.to(device), self.profiles.to(device))
