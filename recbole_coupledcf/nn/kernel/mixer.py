"""``Mixer.every_state`` and its gradients, a few windows at a time, shared among threads.

The MLP's layers are cut into square halves, so that there are seven ``weights [size, size]``. ``terms`` has a bias for
each, and then the weight and bias of the four norms.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from recbole_coupledcf.nn.kernel.compiling import (
    Floats,
    Floats2,
    Floats3,
    Floats4,
    Longs2,
    Shorts3,
    arrays,
    empty,
    helper,
    zeros,
)
from recbole_coupledcf.nn.kernel.dense import (
    clear,
    dropped,
    linear,
    linear_backward,
    normalise,
    normalise_backward,
    sigmoid,
)
from recbole_coupledcf.nn.kernel.lanes import LANES, add, fma, load, mul, one, store, sub
from recbole_coupledcf.nn.kernel.products import add_product, padded
from recbole_coupledcf.nn.kernel.threads import parts_for, share, threaded, total

if TYPE_CHECKING:
    from recbole_coupledcf.nn.mixer import Mixer

Array = np.ndarray
_ROWS = 128  # in a block, roughly
_VALUES, _GATE, _OUT, _WIDEN, _NARROW = 0, 1, 2, 3, 5  # among the weights and the terms
_EVENT_NORM, _MIX_NORM, _MLP_NORM, _STATE_NORM = 7, 9, 11, 13
# What the backward pass needs of a block: each norm's unit rows, then these.
_NORMAL, _VALUED, _GATES, _MIXED, _GATED, _MLP_INPUT, _WIDE, _ACTIVE, _KEPT = 4, 5, 6, 7, 8, 9, 10, 12, 14


@helper
def _mix(attention: Array, backwards: bool, values: Array, out: Array) -> None:
    heads, length, _ = attention.shape
    width = values.shape[1] // heads
    clear(out)
    for first in range(0, len(values), length):
        for head in range(heads):
            rows, columns = slice(first, first + length), slice(head * width, (head + 1) * width)
            add_product(attention[head].T if backwards else attention[head], values[rows, columns], out[rows, columns])


@helper
def _block(rows: slice, given: Any, kept: Array, inverses: Array, x: Array, step: Array, out: Array) -> None:
    vectors, marks, table, attention, turned, terms, draws, dropout = given
    size, (first, second, third) = x.shape[1], (draws[0, rows], draws[1, rows], draws[2, rows])
    for row in range(len(x)):
        own, gap, rating = rows.start + row, marks[rows.start + row, 0] * size, marks[rows.start + row, 1] * size
        for at in range(0, size, LANES):
            store(step[row], at, add(load(vectors[own], at), add(load(table, gap + at), load(table, rating + at))))
    normalise(step, terms[_EVENT_NORM:], kept[0], inverses[0], x)
    for at in range(0, x.size, LANES):
        store(x, at, dropped(load(x, at), first, at, dropout))
    normalise(x, terms[_MIX_NORM:], kept[1], inverses[1], kept[_NORMAL])
    linear(kept[_NORMAL], turned[_VALUES], terms[_VALUES], kept[_VALUED])
    linear(kept[_NORMAL], turned[_GATE], terms[_GATE], kept[_GATES])
    _mix(attention, np.bool_(False), kept[_VALUED], kept[_MIXED])
    for at in range(0, x.size, LANES):
        gates = sigmoid(load(kept[_GATES], at))
        store(kept[_GATES], at, gates)
        store(kept[_GATED], at, mul(gates, load(kept[_MIXED], at)))
    linear(kept[_GATED], turned[_OUT], terms[_OUT], step)
    for at in range(0, x.size, LANES):
        store(x, at, add(load(x, at), dropped(load(step, at), second, at, dropout)))
    normalise(x, terms[_MLP_NORM:], kept[2], inverses[2], kept[_MLP_INPUT])
    for half in range(2):
        wide, active = kept[_WIDE + half], kept[_ACTIVE + half]
        linear(kept[_MLP_INPUT], turned[_WIDEN + half], terms[_WIDEN + half], wide)
        for at in range(0, x.size, LANES):
            store(active, at, mul(load(wide, at), sigmoid(load(wide, at))))
    linear(kept[_ACTIVE], turned[_NARROW], terms[_NARROW], step)
    add_product(kept[_ACTIVE + 1], turned[_NARROW + 1], step)
    for at in range(0, x.size, LANES):
        store(x, at, add(load(x, at), dropped(load(step, at), third, at, dropout)))
    normalise(x, terms[_STATE_NORM:], kept[3], inverses[3], out)


@helper
def _attention_backward(grad: Array, values: Array, turned: Array, of_attention: Array) -> None:
    heads, length, _ = of_attention.shape
    width = values.shape[1] // heads
    for first in range(0, len(values), length):
        for row in range(length):
            for column in range(values.shape[1]):
                turned[column, row] = values[first + row, column]
        for head in range(heads):
            columns = slice(head * width, (head + 1) * width)
            add_product(grad[first : first + length, columns], turned[columns], of_attention[head])


@helper
def _block_backward(
    rows: slice, given: Any, kept: Array, inverses: Array, scratch: Array, turned: Array, of_events: Array, sums: Any
) -> None:
    grad, marks, attention, weights, terms, draws, dropout = given
    of_table, of_attention, of_weights, of_terms = sums
    of_x, of_step, inner, of_normal = scratch[0], scratch[1], scratch[2], scratch[3]
    size, (first, second, third) = of_x.shape[1], (draws[0, rows], draws[1, rows], draws[2, rows])
    clear(of_x)
    normalise_backward(grad[rows], terms[_STATE_NORM:], kept[3], inverses[3], of_x, of_terms[_STATE_NORM:])

    for at in range(0, of_x.size, LANES):
        store(of_step, at, dropped(load(of_x, at), third, at, dropout))
    clear(of_normal)
    for half in range(2):
        narrow, widen = _NARROW + half, _WIDEN + half
        clear(inner)
        linear_backward(of_step, kept[_ACTIVE + half], weights[narrow], inner, of_weights[narrow], of_terms[narrow])
        for at in range(0, of_x.size, LANES):
            share = sigmoid(load(kept[_WIDE + half], at))
            store(inner, at, mul(load(inner, at), fma(load(kept[_ACTIVE + half], at), sub(one(), share), share)))
        linear_backward(inner, kept[_MLP_INPUT], weights[widen], of_normal, of_weights[widen], of_terms[widen])
    normalise_backward(of_normal, terms[_MLP_NORM:], kept[2], inverses[2], of_x, of_terms[_MLP_NORM:])

    for at in range(0, of_x.size, LANES):
        store(of_step, at, dropped(load(of_x, at), second, at, dropout))
    clear(inner)
    linear_backward(of_step, kept[_GATED], weights[_OUT], inner, of_weights[_OUT], of_terms[_OUT])
    for at in range(0, of_x.size, LANES):  # `inner` becomes the gradient of the mix, and `of_step` that of the gate
        own, gates = load(inner, at), load(kept[_GATES], at)
        store(of_step, at, mul(mul(own, load(kept[_GATED], at)), sub(one(), gates)))
        store(inner, at, mul(own, gates))
    clear(of_normal)
    linear_backward(of_step, kept[_NORMAL], weights[_GATE], of_normal, of_weights[_GATE], of_terms[_GATE])
    _attention_backward(inner, kept[_VALUED], turned, of_attention)
    _mix(attention, np.bool_(True), inner, of_step)
    linear_backward(of_step, kept[_NORMAL], weights[_VALUES], of_normal, of_weights[_VALUES], of_terms[_VALUES])
    normalise_backward(of_normal, terms[_MIX_NORM:], kept[1], inverses[1], of_x, of_terms[_MIX_NORM:])

    for at in range(0, of_x.size, LANES):
        store(of_x, at, dropped(load(of_x, at), first, at, dropout))
    clear(of_events)
    normalise_backward(of_x, terms[_EVENT_NORM:], kept[0], inverses[0], of_events, of_terms[_EVENT_NORM:])
    for row in range(len(of_x)):
        for mark in marks[rows.start + row]:
            for at in range(0, size if mark else 0, LANES):
                store(of_table[mark], at, add(load(of_table[mark], at), load(of_events[row], at)))


@helper
def _rows_of(block: int, blocks: int, count: int, length: int) -> slice:
    windows = count // length
    return slice(windows * block // blocks * length, windows * (block + 1) // blocks * length)


@threaded
def _forward(
    part: int, parts: int, blocks: int, vectors: Floats2, marks: Longs2, table: Floats2, attention: Floats3,
    turned: Floats3, terms: Floats2, draws: Shorts3, dropout: Floats, scratch: Floats4, kept: Floats4,
    inverses: Floats3, out: Floats2,
) -> None:  # fmt: skip
    given = (vectors, marks, table, attention, turned, terms, draws, dropout)
    first, end = share(part, parts, blocks)
    for block in range(first, end):
        rows = _rows_of(block, blocks, len(vectors), attention.shape[1])
        used = rows.stop - rows.start
        own = scratch[part][:, :used]
        _block(rows, given, kept[block][:, :used], inverses[block], own[0], own[1], out[rows])


@threaded
def _backward(
    part: int, parts: int, blocks: int, grad: Floats2, marks: Longs2, attention: Floats3, weights: Floats3,
    terms: Floats2, draws: Shorts3, dropout: Floats, kept: Floats4, inverses: Floats3, scratch: Floats4,
    turned: Floats3, of_events: Floats2, of_table: Floats3, of_attention: Floats4, of_weights: Floats4,
    of_terms: Floats3,
) -> None:  # fmt: skip
    given = (grad, marks, attention, weights, terms, draws, dropout)
    sums = (of_table[part], of_attention[part], of_weights[part], of_terms[part])
    first, end = share(part, parts, blocks)
    for block in range(first, end):
        rows = _rows_of(block, blocks, len(grad), attention.shape[1])
        used = rows.stop - rows.start
        held = kept[block][:, :used]
        own = scratch[part][:, :used]
        _block_backward(rows, given, held, inverses[block], own, turned[part], of_events[rows], sums)


class _States(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, vectors: Tensor, table: Tensor, attention: Tensor, weights: Tensor, terms: Tensor, marks: Tensor,
        draws: Tensor, dropout: Tensor,
    ) -> Tensor:  # fmt: skip
        count, size = vectors.shape
        windows = count // attention.shape[1]
        ctx.parts = parts_for(min(windows, count // _ROWS + 1))
        ctx.blocks = min(ctx.parts * -(-count // (ctx.parts * _ROWS)), windows)
        rows = -(-windows // ctx.blocks) * attention.shape[1]  # in the largest block
        ctx.scratch = empty(ctx.parts, 4, rows, size)
        ctx.kept = (empty(ctx.blocks, _KEPT, rows, size), empty(ctx.blocks, 4, rows))
        out = empty(count, size)
        given = arrays(vectors, marks, table, attention, weights.mT, terms, draws, dropout)
        _forward(ctx.parts, ctx.blocks, *given, ctx.scratch, *ctx.kept, out)
        ctx.save_for_backward(table, marks, attention, weights, terms, draws, dropout)
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        table, _, attention, weights, terms, _, _ = saved = ctx.saved_tensors
        heads, length, _ = attention.shape
        shapes = table.shape, (heads, length, padded(length)), weights.shape, terms.shape
        sums = [zeros(ctx.parts, *shape) for shape in shapes]
        turned = zeros(ctx.parts, table.shape[1], padded(length))
        of_events = empty(*grads[0].shape)
        given = arrays(grads[0], *saved[1:])
        _backward(ctx.parts, ctx.blocks, *given, *ctx.kept, ctx.scratch, turned, of_events, *sums)
        of_table, of_attention, of_weights, of_terms = (torch.from_numpy(total(each)) for each in sums)
        return torch.from_numpy(of_events), of_table, of_attention[..., :length], of_weights, of_terms, None, None, None


def every_state(mixer: "Mixer", vectors: Tensor, marks: Tensor, attention: Tensor) -> Tensor:
    """``vectors [n * length, size]``, ``marks [n * length, 2]`` and ``attention [heads, length, length]``."""
    layers, size = (mixer.values, mixer.gate, mixer.out, mixer.widen), vectors.shape[1]
    norms = mixer.event_norm, mixer.mix_norm, mixer.mlp_norm, mixer.state_norm
    weights = torch.cat([*(layer.weight for layer in layers), *mixer.narrow.weight.split(size, 1)])
    biases = [*(layer.bias for layer in (*layers, mixer.narrow)), vectors.new_zeros(size)]
    terms = torch.cat([*biases, *(term for norm in norms for term in (norm.weight, norm.bias))])
    draws, (lowest_kept, *_), (factor, *_) = zip(*(mixer.dropout.draw(vectors.numel()) for _ in range(3)), strict=True)
    return _States.apply(
        vectors, mixer.marks.weight, attention, weights.view(-1, size, size), terms.view(-1, size), marks,
        torch.stack(draws).view(3, -1, size), torch.tensor([lowest_kept - 1, factor]),
    )  # fmt: skip
