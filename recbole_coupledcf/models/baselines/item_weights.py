"""Item-to-item weights by ridge regression: one dense solve, or for a large catalogue many small ones."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csc_matrix, csr_matrix, hstack
from torch import Tensor

from recbole_coupledcf.data.order import sort_within_users
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.nn.bags import Bags, SparseTable, WideTable, dense, table_of, times
from recbole_coupledcf.runtime.memory import require_memory

_BLOCK = 4096  # inputs of one small solve, half of which are its outputs
_KEPT = 400  # weights for each output
_DENSE_SPEED = 100  # multiplications with one dense factor, in the time of one with two sparse factors
_ROWS_AT_ONCE = 2048


def _gram(x: csr_matrix, device: torch.device) -> Tensor:
    """``x' x``, dense."""
    if device.type == "cpu" and (np.diff(x.indptr).astype(float) ** 2).sum() * _DENSE_SPEED < x.nnz * x.shape[1]:
        return torch.from_numpy((x.T @ x).toarray("C"))
    gram = torch.zeros(x.shape[1], x.shape[1], device=device)
    for start in range(0, x.shape[0], _ROWS_AT_ONCE):
        rows = x[start : start + _ROWS_AT_ONCE]
        bands = WideTable(dense(rows, device)).bands
        bags = Bags.of_matrix(rows.T.tocsr(), device)
        for band, part in zip(bands, gram.split(bands[0].shape[1], 1), strict=True):
            part += bags.times(band)
    return gram


def _solve(x: csr_matrix, y: csr_matrix | None, l2: float, device: torch.device) -> Tensor:
    gram = _gram(x, device)
    gram.diagonal().add_(l2)
    factor, failed = torch.linalg.cholesky_ex(gram)
    if failed:
        raise UserError(f"With reg_weight {l2:g}, the regression has no single solution. Raise it.")
    del gram
    inverse = torch.cholesky_inverse(factor)
    del factor
    inverse = inverse if inverse.is_contiguous() else inverse.T  # it is symmetric
    if y is None:
        return inverse.div_(-inverse.diagonal().clone()).fill_diagonal_(0)
    inverse = times((y.T @ x).tocsr(), inverse)
    return inverse.T.contiguous()


def _groups(x: csr_matrix, y: csr_matrix, size: int) -> Iterator[np.ndarray]:
    """Outputs, ``size`` at a time: the most common one left, and those that a short walk from it reaches most."""
    counts = y.getnnz(0)
    left = np.arange(1, y.shape[1])
    per_row, per_input = (1 / x.getnnz(axis).clip(1).astype(np.float32) for axis in (1, 0))
    while len(left):
        reach = np.zeros(y.shape[1], np.float32)
        reach[left[counts[left].argmax()]] = 1
        for _ in range(3):
            inputs = (y @ reach * per_row) @ x * per_input
            reach += (x @ inputs * per_row) @ y / counts.clip(1)
        group, left = np.split(left[np.argsort(-reach[left], kind="stable")], [size])
        yield group


def _in_blocks(
    x: csr_matrix, y: csr_matrix | None, l2: float, size: int, kept: int, device: torch.device
) -> csr_matrix:
    """Regress each group of outputs on itself and the other inputs closest to it, and keep the largest weights."""
    inputs = x.tocsc()
    outputs = inputs if y is None else y.tocsc()
    input_scale, output_scale = (np.asarray(each.power(2).sum(0)).ravel().clip(1) ** -0.5 for each in (inputs, outputs))
    parts = [csc_matrix((x.shape[1], 1), dtype=np.float32)]
    order = [np.zeros(1, int)]  # the padding
    for group in _groups(x, x if y is None else y, size // 2):
        closeness = (outputs[:, group] @ output_scale[group]) @ x * input_scale
        closeness[group] = -1
        chosen = np.r_[group, np.argsort(-closeness, kind="stable")[: size - len(group)]]
        block = _solve(inputs[:, chosen].tocsr(), None if y is None else outputs[:, group].tocsr(), l2, device)
        block = block[:, : len(group)].T
        best = block.abs().topk(min(kept, size)).indices
        cells = block.gather(1, best).cpu().numpy().ravel(), chosen[best.cpu().numpy().ravel()]
        parts.append(csc_matrix((*cells, np.arange(len(group) + 1) * best.shape[1]), (x.shape[1], len(group))))
        order.append(group)
    return hstack(parts, "csc")[:, np.concatenate(order).argsort()].tocsr()


class ItemWeights:
    """``W`` such that ``x W`` is close to ``y``. Without ``y`` it is EASE's: close to ``x``, with a zero diagonal."""

    def __init__(
        self, x: csr_matrix, y: csr_matrix | None, l2: float, dense_items: int, device: torch.device, kept: int = _KEPT
    ) -> None:
        self.device = device
        items = x.shape[1] - 1
        self.weights: Tensor | csr_matrix
        if items <= dense_items:
            remedy = "Lower max_dense_items, to get the sparse form."
            require_memory(12 * items**2, device, f"A dense inverse for {items:,} items", remedy)
            self.weights = _solve(x, y, l2, device)
        else:
            self.weights = _in_blocks(x, y, l2, max(2, min(dense_items, _BLOCK)), min(kept, _KEPT), device)

    def largest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """``[outputs, count]``: the inputs with the largest weights, and those weights. Zeros fill a short row."""
        if isinstance(self.weights, Tensor):
            best = [block.abs().topk(count, sorted=False).indices for block in self.weights.T.split(256)]
            return torch.cat(best).cpu().numpy(), self.weights.T.gather(1, torch.cat(best)).cpu().numpy()
        by_output = self.weights.tocsc()
        outputs = np.arange(by_output.shape[1]).repeat(np.diff(by_output.indptr))
        order = sort_within_users(outputs, -abs(by_output.data))
        kept = (ranks := np.arange(len(order)) - by_output.indptr[outputs]) < count
        inputs, weights = (np.zeros((by_output.shape[1], count), kind) for kind in (np.int32, np.float32))
        inputs[outputs[kept], ranks[kept]] = by_output.indices[order[kept]]
        weights[outputs[kept], ranks[kept]] = by_output.data[order[kept]]
        return inputs, weights

    @cached_property
    def _table(self) -> WideTable | SparseTable:
        return table_of(self.weights, self.device)

    def __call__(self, rows: csr_matrix) -> Tensor:
        return self._table.summed(Bags.of_matrix(rows, self.device))
