"""Compiled loops between a batch's rows and its distinct pairs of profiles, which lie in tiles of 16."""

import numpy as np

from recbole_coupledcf.nn.kernel.compiling import Floats, Floats2, Floats3, Ints, Longs, Longs2, kernel
from recbole_coupledcf.nn.kernel.lanes import LANES
from recbole_coupledcf.nn.kernel.products import padded

Array = np.ndarray

# Knuth's multiplicative hashing, with his factors for 16 and 32 bits. A product's lowest bits are poorly mixed.
_USER_FACTOR = 40_503
_HASH_FACTOR = 2_654_435_761
_DROPPED_BITS = 12


@kernel
def _number_pairs(users: Longs, items: Longs, slots: Ints, pair: Longs, profiles: Longs2, counts: Floats) -> int:
    """Fill the three results of ``distinct``, and return the number of distinct pairs.

    ``slots`` is an empty hash table with linear probing. Its size is a power of two, and -1 marks a free slot.
    """
    found = 0
    mask = len(slots) - 1
    for row in range(len(users)):
        key = users[row] * _USER_FACTOR + items[row]
        slot = (key * _HASH_FACTOR >> _DROPPED_BITS) & mask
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
    """The distinct pairs among a batch's profiles of ``users`` and ``items [n]``.

    It returns each row's pair ``[n]``, the pairs' two profiles ``[2, pairs]``, and their counts, with zeros to fill the
    last tile.
    """
    rows = len(users)
    slots = np.full(4 << rows.bit_length(), -1, np.int32)  # so at most a quarter are ever used
    pair = np.empty(rows, np.int64)
    profiles = np.empty((2, rows), np.int64)
    counts = np.zeros(rows + LANES, np.float32)
    found = _number_pairs(users, items, slots, pair, profiles, counts)
    return pair, profiles[:, :found], counts[: padded(found)]


@kernel
def encode(
    offsets: Longs, columns: Longs, values: Floats, weight: Floats2, bias: Floats, profiles: Longs, out: Floats2
) -> None:
    """Fill ``out [n, size] = ReLU(a @ weight + bias)``, as ``AttributeEncoder.forward`` does.

    ``a`` has the rows ``profiles [n]`` of the CSR matrix ``offsets, columns, values``.
    """
    for row in range(len(profiles)):
        for unit in range(len(bias)):
            out[row, unit] = bias[unit]
        for entry in range(offsets[profiles[row]], offsets[profiles[row] + 1]):
            for unit in range(len(bias)):
                out[row, unit] += values[entry] * weight[columns[entry], unit]
        for unit in range(len(bias)):
            out[row, unit] *= out[row, unit] > 0


@kernel
def encode_backward(
    offsets: Longs,
    columns: Longs,
    values: Floats,
    profiles: Longs,
    out: Floats2,
    grad_out: Floats2,
    grad_weight: Floats2,
    grad_bias: Floats,
) -> None:
    """Fill the gradients of ``encode``: ``grad_weight = a.T @ grad_out`` and ``grad_bias = grad_out.sum(0)``.

    For the ReLU, ``grad_out`` is first multiplied by ``out > 0`` in place.
    """
    for unit in range(len(grad_bias)):
        grad_bias[unit] = 0
        for column in range(len(grad_weight)):
            grad_weight[column, unit] = 0
    for row in range(len(profiles)):
        for unit in range(len(grad_bias)):
            grad_out[row, unit] *= out[row, unit] > 0
            grad_bias[unit] += grad_out[row, unit]
        for entry in range(offsets[profiles[row]], offsets[profiles[row] + 1]):
            for unit in range(len(grad_bias)):
                grad_weight[columns[entry], unit] += values[entry] * grad_out[row, unit]


@kernel
def to_tiles(table: Floats2, rows: Longs, tiles: Floats3) -> None:
    """Put ``table[rows] [n, size]`` into ``tiles [tiles, size, 16]``."""
    for at in range(len(rows)):
        for unit in range(tiles.shape[1]):
            tiles[at // LANES, unit, at % LANES] = table[rows[at], unit]


@kernel
def to_tiles_backward(grad_tiles: Floats3, rows: Longs, grad_table: Floats2) -> None:
    """Add what ``grad_tiles`` holds to ``grad_table[rows]``."""
    for at in range(len(rows)):
        for unit in range(grad_tiles.shape[1]):
            grad_table[rows[at], unit] += grad_tiles[at // LANES, unit, at % LANES]
