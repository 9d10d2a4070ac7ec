"""Compiled loops between a batch's rows and its distinct pairs of profiles, which lie in tiles of 16."""

import numpy as np

from recbole_coupledcf.nn.kernel.compiling import Floats, Floats2, Floats3, Ints, Longs, Longs2, kernel
from recbole_coupledcf.nn.kernel.lanes import LANES

Array = np.ndarray


@kernel
def _number_pairs(users: Longs, items: Longs, slots: Ints, pair: Longs, profiles: Longs2, counts: Floats) -> int:
    """``slots`` is an empty hash table, whose size is a power of two. Returns the number of distinct pairs."""
    found = 0
    mask = len(slots) - 1
    for row in range(len(users)):
        slot = ((users[row] * 40_503 + items[row]) * 2_654_435_761 >> 12) & mask
        while slots[slot] >= 0 and (profiles[0, slots[slot]] != users[row] or profiles[1, slots[slot]] != items[row]):
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot] = found
            profiles[0, found] = users[row]
            profiles[1, found] = items[row]
            found += 1
        pair[row] = slots[slot]
        counts[slots[slot]] += 1
    return found


def distinct(users: Array, items: Array) -> tuple[Array, Array, Array]:
    """Each row's pair, the pairs' two profiles ``[2, pairs]``, and their counts with zeros to fill the last tile."""
    slots = np.full(4 << len(users).bit_length(), -1, np.int32)
    pair = np.empty(len(users), np.int64)
    profiles = np.empty((2, len(users)), np.int64)
    counts = np.zeros(len(users) + LANES, np.float32)
    found = _number_pairs(users, items, slots, pair, profiles, counts)
    return pair, profiles[:, :found], counts[: -(-found // LANES) * LANES]


@kernel
def encode(
    offsets: Longs, columns: Longs, values: Floats, weight: Floats2, bias: Floats, profiles: Longs, out: Floats2
) -> None:
    """``AttributeEncoder.forward`` for some ``profiles`` of the sparse matrix."""
    for row in range(len(profiles)):
        for unit in range(len(bias)):
            out[row, unit] = bias[unit]
        for cell in range(offsets[profiles[row]], offsets[profiles[row] + 1]):
            for unit in range(len(bias)):
                out[row, unit] += values[cell] * weight[columns[cell], unit]
        for unit in range(len(bias)):
            out[row, unit] *= out[row, unit] > 0


@kernel
def encode_backward(
    offsets: Longs,
    columns: Longs,
    values: Floats,
    profiles: Longs,
    out: Floats2,
    grad: Floats2,
    d_weight: Floats2,
    d_bias: Floats,
) -> None:
    """Fill the gradients of the weight and the bias, from the ``grad`` of ``encode``'s ``out``."""
    for unit in range(len(d_bias)):
        d_bias[unit] = 0
        for column in range(len(d_weight)):
            d_weight[column, unit] = 0
    for row in range(len(profiles)):
        for unit in range(len(d_bias)):
            grad[row, unit] *= out[row, unit] > 0
            d_bias[unit] += grad[row, unit]
        for cell in range(offsets[profiles[row]], offsets[profiles[row] + 1]):
            for unit in range(len(d_bias)):
                d_weight[columns[cell], unit] += values[cell] * grad[row, unit]


@kernel
def to_tiles(table: Floats2, rows: Longs, tiles: Floats3) -> None:
    """Put ``table[rows]`` into ``tiles``."""
    for at in range(len(rows)):
        for unit in range(tiles.shape[1]):
            tiles[at // LANES, unit, at % LANES] = table[rows[at], unit]


@kernel
def to_tiles_backward(tiles: Floats3, rows: Longs, table: Floats2) -> None:
    """Add what the ``tiles`` hold to ``table[rows]``."""
    for at in range(len(rows)):
        for unit in range(tiles.shape[1]):
            table[rows[at], unit] += tiles[at // LANES, unit, at % LANES]
