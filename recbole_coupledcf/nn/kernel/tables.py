"""Loops over the rows of a table, which several kernels share."""

import numpy as np

from recbole_coupledcf.nn.kernel.compiling import Floats2, Ints, Longs, kernel

Array = np.ndarray


@kernel
def _renumber(rows: Longs, numbers: Ints, distinct: Longs, inverse: Longs) -> int:
    """Fill ``distinct`` and ``inverse``, and return the number of distinct rows.

    ``numbers`` starts with a zero for each row of the table, and numbers the rows from 1 as they are first seen.
    """
    count = 0
    for at in range(len(rows)):
        if not numbers[rows[at]]:
            distinct[count] = rows[at]
            count += 1
            numbers[rows[at]] = count
        inverse[at] = numbers[rows[at]] - 1
    return count


def renumber(rows: Array, size: int) -> tuple[Array, Array]:
    """The distinct ``rows`` of a table of that ``size``, and each entry's index among them.

    It is ``np.unique(rows, return_inverse=True)`` without the sorting.
    """
    numbers = np.zeros(size, np.int32)
    distinct = np.empty(rows.size, np.int64)
    inverse = np.empty(rows.shape, np.int64)
    count = _renumber(rows.ravel(), numbers, distinct, inverse.ravel())
    return distinct[:count], inverse


@kernel
def add_rows(values: Floats2, rows: Longs, table: Floats2) -> None:
    """Add ``values`` to ``table[rows]``, where rows may repeat. Any columns that the table lacks are left out."""
    for at in range(len(rows)):
        source = values[at]
        target = table[rows[at]]
        for column in range(len(target)):
            target[column] += source[column]
