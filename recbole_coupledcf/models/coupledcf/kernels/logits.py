"""Full ranking with the paper's network, in one pass that keeps its sums in registers.

Here the 16 lanes hold a layer's units. A step computes ``UNITS`` of them for a group of ``ITEMS`` items.
"""

from typing import Any

import numpy as np

from recbole_coupledcf.nn.kernel.compiling import Floats, Floats2, Floats3, Longs, empty, helper
from recbole_coupledcf.nn.kernel.lanes import (
    HAS_AVX512,
    LANES,
    accumulate,
    add,
    fma,
    lane_sum,
    load,
    mul,
    relu,
    spread,
    spread_group,
    store,
    zero,
    zero_group,
)
from recbole_coupledcf.nn.kernel.threads import parts_for, share, threaded

Array = np.ndarray
ITEMS = 8 if HAS_AVX512 else 6
_VECTORS = 2 if HAS_AVX512 else 1
UNITS = _VECTORS * LANES


@helper
def _products(x: Array, start: int, weight: Array, first: int) -> Any:
    """A group of rows of ``x``, from ``start``, times ``UNITS`` columns of ``weight``: a group for each vector."""
    inputs, width = weight.shape
    low = high = zero_group(ITEMS)
    for row in range(inputs):
        factors = spread_group(x, start * inputs + row, inputs, ITEMS)
        low = accumulate(low, factors, load(weight, row * width + first))
        if _VECTORS == 2:
            high = accumulate(high, factors, load(weight, row * width + first + LANES))
    return low, high


@threaded
def _logits(
    part: int,
    parts: int,
    p: Floats2,
    q: Floats2,
    w1: Floats2,
    b1: Floats,
    w2: Floats2,
    tables: Floats3,
    owners: Longs,
    rows: Longs,
    w3: Floats,
    folded_space: Floats3,
    hidden_space: Floats2,
    sums_space: Floats2,
    out: Floats2,
) -> None:
    folded = folded_space[part]
    hidden = hidden_space[part]
    sums = sums_space[part]
    size = len(b1)
    first_user, end = share(part, parts, len(p))
    for user in range(first_user, end):
        table = tables[owners[user]]
        for row in range(len(w1)):
            for at in range(row * size, (row + 1) * size, LANES):
                store(folded, at, mul(spread(p[user], row), load(w1, at)))
        for start in range(0, len(q), ITEMS):
            for first in range(0, size, UNITS):
                products = _products(q, start, folded, first)
                for vector in range(_VECTORS):
                    unit = first + vector * LANES
                    for item in range(ITEMS):
                        store(hidden, item * size + unit, relu(add(products[vector][item], load(b1, unit))))
            for item in range(ITEMS):
                store(sums, item * LANES, zero())
            for first in range(0, len(w3), UNITS):
                products = _products(hidden, 0, w2, first)
                for vector in range(_VECTORS):
                    unit = first + vector * LANES
                    for item in range(ITEMS):
                        value = relu(add(products[vector][item], load(table, rows[start + item] * len(w3) + unit)))
                        store(sums, item * LANES, fma(value, load(w3, unit), load(sums, item * LANES)))
            for item in range(min(ITEMS, out.shape[1] - start)):
                out[user, start + item] = lane_sum(load(sums, item * LANES))


def logits(
    p: Array,
    q: Array,
    w1: Array,
    b1: Array,
    w2: Array,
    tables: Array,
    owners: Array,
    rows: Array,
    w3: Array,
    out: Array,
) -> None:
    """``out[u, i] = ReLU(ReLU((p[u] * q[i]) w1 + b1) w2 + tables[owners[u], rows[i]]) . w3``.

    The items are padded to a multiple of ``ITEMS``, and both layers to one of ``UNITS``.
    """
    parts = parts_for(len(p))
    scratch = (empty(parts, *w1.shape), empty(parts, ITEMS * len(b1)), empty(parts, ITEMS * LANES))
    _logits(parts, p, q, w1, b1, w2, tables, owners, rows, w3, *scratch, out)
