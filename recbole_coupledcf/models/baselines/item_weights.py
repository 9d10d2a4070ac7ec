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

_BLOCK_SIZE = 4096  # inputs of one small solve, half of which are its outputs
_MAX_KEPT = 400  # weights for each output, in the sparse form
_WALK_STEPS = 3  # of the walk that finds related outputs
_DENSE_SPEED = 100  # multiplications with one dense factor, in the time of one with two sparse factors
_BYTES_PER_WEIGHT = 12  # while a dense inverse is computed
_ROWS_AT_ONCE = 2048  # of the inputs, made dense together
_OUTPUTS_AT_ONCE = 256  # whose largest weights are searched together


def _gram(x: csr_matrix, device: torch.device) -> Tensor:
    """The dense Gram matrix ``x' x``, ``[inputs, inputs]``."""
    rows, inputs = x.shape
    if device.type == "cpu":
        sparse_multiplications = (np.diff(x.indptr).astype(float) ** 2).sum()
        dense_multiplications = x.nnz * inputs
        if sparse_multiplications * _DENSE_SPEED < dense_multiplications:
            return torch.from_numpy((x.T @ x).toarray("C"))

    gram = torch.zeros(inputs, inputs, device=device)
    for start in range(0, rows, _ROWS_AT_ONCE):
        block = x[start : start + _ROWS_AT_ONCE]
        bands = WideTable(dense(block, device)).bands
        block_t = Bags.of_matrix(block.T.tocsr(), device)
        band_width = bands[0].shape[1]
        for band, gram_columns in zip(bands, gram.split(band_width, 1), strict=True):
            gram_columns += block_t.times(band)
    return gram


def _solve(x: csr_matrix, y: csr_matrix | None, l2: float, device: torch.device) -> Tensor:
    """The exact weights ``[inputs, outputs]``, by the equations in ``ItemWeights``."""
    # Each matrix is let go as soon as the next one exists, because they are large.
    gram = _gram(x, device)
    gram.diagonal().add_(l2)
    factor, failed = torch.linalg.cholesky_ex(gram)
    if failed:
        raise UserError(f"With reg_weight {l2:g}, the regression has no single solution. Raise it.")
    del gram

    inverse = torch.cholesky_inverse(factor)
    del factor
    if not inverse.is_contiguous():
        inverse = inverse.T  # it is symmetric

    if y is None:
        diagonal = inverse.diagonal().clone()
        return inverse.div_(-diagonal).fill_diagonal_(0)

    weights_t = times((y.T @ x).tocsr(), inverse)
    del inverse
    return weights_t.T.contiguous()


def _output_groups(x: csr_matrix, y: csr_matrix, size: int) -> Iterator[np.ndarray]:
    """Outputs, ``size`` at a time: the most common one left, and those that a short walk from it reaches most.

    A step of the walk goes from outputs to the inputs of their rows, and on to the outputs of those inputs' rows.
    """
    output_counts = y.getnnz(0)
    row_scales = 1 / x.getnnz(1).clip(1).astype(np.float32)
    input_scales = 1 / x.getnnz(0).clip(1).astype(np.float32)

    remaining = np.arange(1, y.shape[1])  # all but the padding
    while len(remaining):
        most_common = remaining[output_counts[remaining].argmax()]
        output_reach = np.zeros(y.shape[1], np.float32)
        output_reach[most_common] = 1
        for _ in range(_WALK_STEPS):
            input_reach = (y @ output_reach * row_scales) @ x * input_scales
            output_reach += (x @ input_reach * row_scales) @ y / output_counts.clip(1)

        by_reach = remaining[np.argsort(-output_reach[remaining], kind="stable")]
        yield by_reach[:size]
        remaining = by_reach[size:]


def _inverse_column_norms(matrix: csc_matrix) -> np.ndarray:
    """One over each column's norm, and at most 1."""
    squared_norms = np.asarray(matrix.power(2).sum(0)).ravel()
    return squared_norms.clip(1) ** -0.5


def _sparse_columns(weights_t: Tensor, inputs: np.ndarray, input_count: int, kept: int) -> csc_matrix:
    """``[input_count, outputs]``: each output's ``kept`` largest of ``weights_t [outputs, len(inputs)]``, by size."""
    output_count = len(weights_t)
    largest = weights_t.abs().topk(kept).indices
    values = weights_t.gather(1, largest).cpu().numpy().ravel()
    rows = inputs[largest.cpu().numpy().ravel()]
    offsets = np.arange(output_count + 1) * kept
    return csc_matrix((values, rows, offsets), (input_count, output_count))


def _solve_in_blocks(
    x: csr_matrix, y: csr_matrix | None, l2: float, size: int, kept: int, device: torch.device
) -> csr_matrix:
    """Sparse weights ``[inputs, outputs]``, from solves with ``size`` inputs each.

    Each group of outputs is regressed on itself and the other inputs closest to it, and keeps its largest weights.
    """
    inputs = x.tocsc()
    outputs = inputs if y is None else y.tocsc()
    input_count = x.shape[1]
    input_scales = _inverse_column_norms(inputs)
    output_scales = _inverse_column_norms(outputs)

    # The padding item comes first, and has no weights.
    columns = [csc_matrix((input_count, 1), dtype=np.float32)]
    groups = [np.zeros(1, int)]
    for group in _output_groups(x, x if y is None else y, size // 2):
        # The sum of each input's cosines with the group's outputs.
        closeness = (outputs[:, group] @ output_scales[group]) @ x * input_scales
        closeness[group] = -1
        closest = np.argsort(-closeness, kind="stable")[: size - len(group)]
        chosen = np.r_[group, closest]

        group_outputs = None if y is None else outputs[:, group].tocsr()
        weights = _solve(inputs[:, chosen].tocsr(), group_outputs, l2, device)
        weights = weights[:, : len(group)]  # EASE solves for all of its inputs
        columns.append(_sparse_columns(weights.T, chosen, input_count, min(kept, size)))
        groups.append(group)

    item_order = np.concatenate(groups).argsort()
    return hstack(columns, "csc")[:, item_order].tocsr()


class ItemWeights:
    """The weights ``W [inputs, outputs]`` of a ridge regression, such that ``x W`` is close to ``y``.

    Without ``y`` they are EASE's: ``x W`` is close to ``x``, with a zero diagonal. With ``P = (x' x + l2 I)^-1``::

        with y:     W = P x' y
        without y:  W[i, j] = -P[i, j] / P[j, j], and W[j, j] = 0

    Beyond ``dense_items`` items, ``W`` is a sparse approximation with at most ``kept`` weights for each output.
    """

    def __init__(
        self,
        x: csr_matrix,
        y: csr_matrix | None,
        l2: float,
        dense_items: int,
        device: torch.device,
        kept: int = _MAX_KEPT,
    ) -> None:
        self.device = device
        self.weights: Tensor | csr_matrix
        items = x.shape[1] - 1
        if items <= dense_items:
            remedy = "Lower max_dense_items, to get the sparse form."
            require_memory(_BYTES_PER_WEIGHT * items**2, device, f"A dense inverse for {items:,} items", remedy)
            self.weights = _solve(x, y, l2, device)
        else:
            block_size = max(2, min(dense_items, _BLOCK_SIZE))
            self.weights = _solve_in_blocks(x, y, l2, block_size, min(kept, _MAX_KEPT), device)

    def largest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The inputs with the largest weights by size, and those weights: both ``[outputs, count]``.

        Zeros fill a short row.
        """
        if isinstance(self.weights, Tensor):
            return _largest_of_dense(self.weights, count)
        return _largest_of_sparse(self.weights, count)

    @cached_property
    def _table(self) -> WideTable | SparseTable:
        return table_of(self.weights, self.device)

    def __call__(self, rows: csr_matrix) -> Tensor:
        """``rows [n, inputs] @ W``, dense and on the device."""
        return self._table.summed(Bags.of_matrix(rows, self.device))


def _largest_of_dense(weights: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
    by_output = weights.T
    blocks = by_output.split(_OUTPUTS_AT_ONCE)
    inputs = torch.cat([block.abs().topk(count, sorted=False).indices for block in blocks])
    return inputs.cpu().numpy(), by_output.gather(1, inputs).cpu().numpy()


def _largest_of_sparse(weights: csr_matrix, count: int) -> tuple[np.ndarray, np.ndarray]:
    by_output = weights.tocsc()
    output_count = by_output.shape[1]
    outputs = np.arange(output_count).repeat(np.diff(by_output.indptr))
    order = sort_within_users(outputs, -abs(by_output.data))  # output by output, the largest weight first
    ranks = np.arange(len(order)) - by_output.indptr[outputs]
    kept = ranks < count

    inputs = np.zeros((output_count, count), np.int32)
    inputs[outputs[kept], ranks[kept]] = by_output.indices[order[kept]]
    values = np.zeros((output_count, count), np.float32)
    values[outputs[kept], ranks[kept]] = by_output.data[order[kept]]
    return inputs, values
