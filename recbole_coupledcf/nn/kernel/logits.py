"""Full ranking with the paper's network, in one pass that keeps its sums in registers.

Here the 16 lanes hold a layer's units, and a step has 32 units of eight items. That is fast only with AVX-512.
"""

from typing import Any

import numpy as np
from numba import prange

from recbole_coupledcf.nn.kernel.lanes import LANES, add, fma, gate, lane_sum, load, spread, store, zero
from recbole_coupledcf.nn.kernel.loops import accumulate, compiled, zeros
from recbole_coupledcf.nn.kernel.threads import aligned, share, threaded

Array = np.ndarray
ITEMS, UNITS = 8, 2 * LANES


@compiled
def _products(x: Array, weight: Array, first: int) -> Any:
    """``x [8, inputs]`` times 32 columns of ``weight``: each item's first 16 sums, and then its others."""
    low, high, (n, width) = zeros(), zeros(), weight.shape
    for a in range(n):
        xs = (
            spread(x, a), spread(x, a + n), spread(x, a + 2 * n), spread(x, a + 3 * n),
            spread(x, a + 4 * n), spread(x, a + 5 * n), spread(x, a + 6 * n), spread(x, a + 7 * n),
        )  # fmt: skip
        low = accumulate(low, xs, load(weight, a * width + first))
        high = accumulate(high, xs, load(weight, a * width + first + LANES))
    return low, high


@compiled
def _relu(value: Any) -> Any:
    return gate(value, value)


@compiled
def _one_user(
    q: Array, w1: Array, b1: Array, w2: Array, table: Array, rows: Array, w3: Array, h: Array, out: Array
) -> None:
    hidden, width, sums = len(b1), len(w3), h[ITEMS * len(b1) :]
    for start in range(0, len(q), ITEMS):
        for first in range(0, hidden, UNITS):
            low, high = _products(q[start:], w1, first)
            for item in range(ITEMS):
                store(h, item * hidden + first, _relu(add(low[item], load(b1, first))))
                store(h, item * hidden + first + LANES, _relu(add(high[item], load(b1, first + LANES))))
        for first in range(0, width, UNITS):
            low, high = _products(h, w2, first)
            for item in range(ITEMS):
                at, total = rows[start + item] * width + first, load(sums, item * LANES) if first else zero()
                total = fma(_relu(add(low[item], load(table, at))), load(w3, first), total)
                total = fma(_relu(add(high[item], load(table, at + LANES))), load(w3, first + LANES), total)
                store(sums, item * LANES, total)
        for item in range(min(ITEMS, len(out) - start)):
            out[start + item] = lane_sum(load(sums, item * LANES))


@threaded
def logits(
    parts: int, p: Array, q: Array, w1: Array, b1: Array, w2: Array, tables: Array, owners: Array, rows: Array,
    w3: Array, out: Array,
) -> None:  # fmt: skip
    """``out[u, i] = ReLU(ReLU((p[u] * q[i]) w1 + b1) w2 + tables[owners[u], rows[i]]) . w3``.

    The items are padded to a multiple of eight, and both layers to one of 32.
    """
    for part in prange(parts):
        own = share(np.int64(part), parts, len(p))
        folded, h = aligned(w1.size).reshape(w1.shape), aligned(ITEMS * (len(b1) + LANES))
        for user in range(own.start, own.stop):
            for row in range(len(w1)):
                for unit in range(len(b1)):
                    folded[row, unit] = p[user, row] * w1[row, unit]
            _one_user(q, folded, b1, w2, tables[owners[user]], rows, w3, h, out[user])
