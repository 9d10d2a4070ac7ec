"""Loops over the rows of a table, which several kernels share."""

import numpy as np

from recbole_coupledcf.nn.kernel.compiling import Floats2, Ints, Longs, kernel

Array = np.ndarray


@kernel
def _renumber(rows: Longs, numbers: Ints, distinct: Longs, places: Longs) -> int:
    count = 0
    for at in range(len(rows)):
        if not numbers[rows[at]]:
            distinct[count] = rows[at]
            count += 1
            numbers[rows[at]] = count
        places[at] = numbers[rows[at]] - 1
    return count


def renumber(rows: Array, size: int) -> tuple[Array, Array]:
    """The distinct ``rows`` of a table of that ``size``, and each entry's place among them, without sorting."""
    distinct = np.empty(rows.size, np.int64)
    places = np.empty(rows.shape, np.int64)
    count = _renumber(rows.ravel(), np.zeros(size, np.int32), distinct, places.ravel())
    return distinct[:count], places


@kernel
def add_rows(values: Floats2, rows: Longs, table: Floats2) -> None:
    """``table[rows] += values``, where rows may repeat. ``values`` may have more columns, which are left out."""
    for at in range(len(rows)):
        source = values[at]
        target = table[rows[at]]
        for column in range(len(target)):
            target[column] += source[column]
