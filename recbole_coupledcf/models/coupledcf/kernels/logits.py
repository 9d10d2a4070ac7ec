"""Full ranking with the paper's network, in one pass that keeps its sums in registers. ``logits`` has the equation.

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
    broadcast,
    broadcast_group,
    fma,
    lane_sum,
    load,
    mul,
    relu,
    store,
    zero,
    zero_group,
)
from recbole_coupledcf.nn.kernel.threads import part_bounds, parts_for, threaded

Array = np.ndarray
ITEMS = 8 if HAS_AVX512 else 6
_VECTORS = 2 if HAS_AVX512 else 1
UNITS = _VECTORS * LANES


@helper
def _products(x: Array, first_row: int, weight: Array, first_unit: int) -> Any:
    """The product of ``ITEMS`` rows of ``x`` and ``UNITS`` columns of ``weight``, indexed as ``[vector][row]``."""
    inputs, width = weight.shape
    low = high = zero_group(ITEMS)
    for row in range(inputs):
        factors = broadcast_group(x, first_row * inputs + row, inputs, ITEMS)
        low = accumulate(low, factors, load(weight, row * width + first_unit))
        if _VECTORS == 2:
            high = accumulate(high, factors, load(weight, row * width + first_unit + LANES))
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
    user_slots: Longs,
    item_profile: Longs,
    w3: Floats,
    folded_space: Floats3,
    implicit_space: Floats2,
    sums_space: Floats2,
    out: Floats2,
) -> None:
    """``logits`` for one part of the users. Each part has its own row of the three scratch spaces."""
    folded = folded_space[part]
    implicit = implicit_space[part]
    sums = sums_space[part]
    size = len(b1)
    first_user, end = part_bounds(part, parts, len(p))
    for user in range(first_user, end):
        table = tables[user_slots[user]]

        # Fold the user into the first layer: (p * q) @ w1 = q @ (p[:, None] * w1).
        for row in range(len(w1)):
            for at in range(row * size, (row + 1) * size, LANES):
                store(folded, at, mul(broadcast(p[user], row), load(w1, at)))

        for first_item in range(0, len(q), ITEMS):
            # implicit = ReLU(q @ folded + b1)
            for first_unit in range(0, size, UNITS):
                products = _products(q, first_item, folded, first_unit)
                for vector in range(_VECTORS):
                    unit = first_unit + vector * LANES
                    for item in range(ITEMS):
                        store(implicit, item * size + unit, relu(add(products[vector][item], load(b1, unit))))

            # out = ReLU(implicit @ w2 + explicit share) . w3
            for item in range(ITEMS):
                store(sums, item * LANES, zero())
            for first_unit in range(0, len(w3), UNITS):
                products = _products(implicit, 0, w2, first_unit)
                for vector in range(_VECTORS):
                    unit = first_unit + vector * LANES
                    for item in range(ITEMS):
                        implicit_share = products[vector][item]
                        explicit_share = load(table, item_profile[first_item + item] * len(w3) + unit)
                        hidden = relu(add(implicit_share, explicit_share))
                        store(sums, item * LANES, fma(hidden, load(w3, unit), load(sums, item * LANES)))
            for item in range(min(ITEMS, out.shape[1] - first_item)):
                out[user, first_item + item] = lane_sum(load(sums, item * LANES))


def logits(
    p: Array,
    q: Array,
    w1: Array,
    b1: Array,
    w2: Array,
    tables: Array,
    user_slots: Array,
    item_profile: Array,
    w3: Array,
    out: Array,
) -> None:
    """Fill ``out [users, items]`` with the network's logits, less their bias. There are no gradients.

    With ``p [users, embedding_size]`` and ``q [items, embedding_size]``::

        implicit = ReLU((p[user] * q[item]) @ w1 + b1)                                   [implicit size]
        hidden = ReLU(implicit @ w2 + tables[user_slots[user], item_profile[item]])      [fusion size]
        out[user, item] = hidden . w3

    ``tables [slots, item profiles, fusion size]`` is ``BlockRanker``'s, through which this is tested against
    ``PaperNetwork.forward``. ``q`` and ``item_profile`` are padded to a multiple of ``ITEMS`` items, and both layers to
    one of ``UNITS`` units.
    """
    parts = parts_for(len(p))
    folded_space = empty(parts, *w1.shape)
    implicit_space = empty(parts, ITEMS * len(b1))
    sums_space = empty(parts, ITEMS * LANES)
    scratch = (folded_space, implicit_space, sums_space)
    _logits(parts, p, q, w1, b1, w2, tables, user_slots, item_profile, w3, *scratch, out)
