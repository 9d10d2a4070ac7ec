"""Compiled loops between a batch's rows and its distinct pairs of profiles, which lie in tiles of 16."""

import numpy as np

from recbole_coupledcf.nn.kernel.lanes import LANES
from recbole_coupledcf.nn.kernel.private import cached_njit

Array = np.ndarray
compiled = cached_njit(fastmath={"contract"})


@compiled
def distinct(users: Array, items: Array) -> tuple[Array, Array, Array]:
    """Each row's pair, the pairs' two profiles ``[2, pairs]``, and their counts with zeros to fill the last tile."""
    size = 4
    while size < 4 * len(users):
        size *= 2
    slots, pair, found = np.full(size, -1, np.int64), np.empty(len(users), np.int64), 0
    profiles, counts = np.empty((2, len(users)), np.int64), np.zeros(len(users) + LANES, np.float32)
    for row in range(len(users)):
        slot = (users[row] * 40_503 + items[row]) * 2_654_435_761 >> 12 & size - 1
        while slots[slot] >= 0 and (profiles[0, slots[slot]] != users[row] or profiles[1, slots[slot]] != items[row]):
            slot = slot + 1 & size - 1
        if slots[slot] < 0:
            slots[slot], profiles[0, found], profiles[1, found] = found, users[row], items[row]
            found += 1
        pair[row] = slots[slot]
        counts[slots[slot]] += 1
    return pair, profiles[:, :found].copy(), counts[: -(-found // LANES) * LANES]


@compiled
def _first_of_each(rows: Array, profiles: int) -> Array:
    """For each entry of ``rows``, the first that has the same profile."""
    firsts, out = np.zeros(profiles, np.int32), np.empty(len(rows), np.int64)
    for at, row in enumerate(rows):
        if not firsts[row]:
            firsts[row] = at + 1
        out[at] = firsts[row] - 1
    return out


@compiled
def encode(offsets: Array, columns: Array, values: Array, weight: Array, bias: Array, rows: Array) -> Array:
    """``AttributeEncoder.forward``, in tiles."""
    size = len(bias)
    tiles, sums = np.zeros((-(-len(rows) // LANES), size, LANES), np.float32), np.zeros((len(rows), size), np.float32)
    for at, first in enumerate(_first_of_each(rows, len(offsets))):
        for cell in range(offsets[rows[at]], offsets[rows[at] + 1] if first == at else 0):
            for unit in range(size):
                sums[at, unit] += values[cell] * weight[columns[cell], unit]
        for unit in range(size):
            tiles[at // LANES, unit, at % LANES] = np.maximum(sums[first, unit] + bias[unit], np.float32(0))
    return tiles


@compiled
def encode_backward(
    offsets: Array, columns: Array, values: Array, width: int, rows: Array, out: Array, grad: Array
) -> tuple[Array, Array]:
    """The gradients of the weight and the bias, from that of the tiles ``out``."""
    size, firsts = out.shape[1], _first_of_each(rows, len(offsets))
    sums, d_weight = np.zeros((len(rows), size), np.float32), np.zeros((width, size), np.float32)
    d_bias = np.zeros(size, np.float32)
    for at in range(len(rows) - 1, -1, -1):  # so that each profile's sum is whole when its first entry is reached
        for unit in range(size):
            sums[firsts[at], unit] += grad[at // LANES, unit, at % LANES] * (out[at // LANES, unit, at % LANES] > 0)
        if firsts[at] == at:
            for unit in range(size):
                d_bias[unit] += sums[at, unit]
            for cell in range(offsets[rows[at]], offsets[rows[at] + 1]):
                for unit in range(size):
                    d_weight[columns[cell], unit] += values[cell] * sums[at, unit]
    return d_weight, d_bias


@compiled
def gather_gradients(grad: Array, pair: Array, tiles: int) -> tuple[Array, Array]:
    """The rows' gradients added up for each pair, in tiles, and over all."""
    out, total = np.zeros((tiles, grad.shape[1], LANES), np.float32), np.zeros(grad.shape[1], np.float32)
    for row, at in enumerate(pair):
        for unit in range(grad.shape[1]):
            out[at // LANES, unit, at % LANES] += grad[row, unit]
            total[unit] += grad[row, unit]
    return out, total


@compiled
def add_rows(grad: Array, rows: Array, table: Array) -> None:
    for at, row in enumerate(rows):
        for column in range(grad.shape[1]):
            table[row, column] += grad[at, column]
