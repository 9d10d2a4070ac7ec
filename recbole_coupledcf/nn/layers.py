"""Small layers shared by the networks. Each computes what torch's own does, faster on a CPU."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_coupledcf.nn.kernel import compiles
from recbole_coupledcf.nn.private import fused_linear

_LARGE_PRODUCT = 1 << 23  # multiplications; below this, oneDNN's set-up costs more than it saves
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # the step of the generator SplitMix64
_KERNEL_ROWS = 256  # a smaller batch is too quick to be worth compiling for


def plain_cpu(x: Tensor) -> bool:
    """Whether ``x`` is what the CPU fast paths handle."""
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def infer_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """A linear layer, then optionally ReLU, without gradients."""
    if plain_cpu(x):
        return fused_linear(x, weight, bias, relu)
    out = F.linear(x, weight, bias)
    return out.relu_() if relu else out


def _is_large(x: Tensor, weight: Tensor) -> bool:
    return x.dim() == 2 and len(x) * weight.numel() >= _LARGE_PRODUCT and min(len(weight), len(x)) >= 16


def product(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b``, without gradients."""
    return infer_linear(a, b.T) if _is_large(a, b.T) else a @ b


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return infer_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), grad = ctx.saved_tensors, grads[0]
        x_grad = product(grad, weight) if ctx.needs_input_grad[0] else None
        # The first factor is copied to transpose it, so that should be the narrower one.
        weight_grad = product(x.T, grad).T.contiguous() if x.shape[1] < grad.shape[1] else product(grad.T, x)
        return x_grad, weight_grad, grad.sum(0) if ctx.needs_input_grad[2] else None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return _Linear.apply(x, weight, bias) if _is_large(x, weight) and plain_cpu(x) else F.linear(x, weight, bias)


def kernels_fit(table: nn.Embedding, rows: int, kernel: str) -> bool:
    """Whether the model that owns ``table`` may train on this many ``rows`` in that module of ``kernel/``."""
    if not (isinstance(table, Embedding) and table.compiled and plain_cpu(table.weight)):
        return False
    return torch.is_grad_enabled() and rows >= _KERNEL_ROWS and compiles(kernel)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Embedding(nn.Embedding):
    """``compiled`` is set by whoever may use Numba."""

    compiled = False

    def _in_kernel(self) -> bool:
        return self.compiled and plain_cpu(self.weight) and torch.is_grad_enabled() and compiles("bags")

    def forward(self, input: Tensor) -> Tensor:
        if self._in_kernel():
            return self.sum_bags(input.reshape(-1, 1), None).view(*input.shape, self.embedding_dim)
        return super().forward(input)

    def sum_bags(self, rows: Tensor, weights: Tensor | None) -> Tensor:
        """``rows, weights [n, length] -> [n, size]``."""
        if self._in_kernel():
            from recbole_coupledcf.nn.kernel.bags import SumBags

            return SumBags.apply(self.weight, rows, weights, self.padding_idx, self.sparse)
        return F.embedding_bag(
            rows, self.weight, mode="sum", per_sample_weights=weights, sparse=self.sparse, padding_idx=self.padding_idx
        )


class Dropout(nn.Dropout):
    """Gets four decisions from each random draw on a CPU, so ``p`` is rounded to 1/65536."""

    compiled = False

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu and 1 / 65536 <= self.p <= 1 - 1 / 65536):
            return super().forward(input)
        draws, lowest_kept, factor = self.draw(input.numel())
        return input * draws.view(input.shape).float().ge_(lowest_kept).mul_(factor).to(input.dtype)

    def draw(self, count: int) -> tuple[Tensor, int, float]:
        """A 16-bit number for each input, the lowest that keeps it, and the factor for those that are kept."""
        dropped, words = round(self.p * 65536) * self.training, (count + 3) // 4
        start = np.uint64(torch.randint(2**63 - 1, ()).item() if dropped else 0)
        if self.compiled and compiles("draws"):
            from recbole_coupledcf.nn.kernel.draws import split_mix

            bits = np.empty(words, np.uint64)
            split_mix(start, _GOLDEN, bits)
        else:
            bits = pd.util.hash_array(start + np.arange(words, dtype=np.uint64) * _GOLDEN)
        return torch.from_numpy(bits.view(np.int16)[:count]), dropped - 32768, 65536 / max(65536 - dropped, 1)


def glorot(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def id_embedding(count: int, size: int) -> Embedding:
    """Vectors from N(0, 0.01). Row 0, for unknown ids, stays zero."""
    table = Embedding(count, size, padding_idx=0)
    nn.init.normal_(table.weight[1:], std=0.01)
    return table


class MLP(nn.Module):
    """``[n, inputs] -> [n, size]`` through linear layers, each followed by ReLU."""

    def __init__(self, inputs: int, hidden: Sequence[int]) -> None:
        super().__init__()
        sizes = [inputs, *hidden]
        self.layers = nn.ModuleList(glorot(a, b) for a, b in pairwise(sizes))
        self.size = sizes[-1]

    def linears(self) -> list[nn.Linear]:
        return [layer for layer in self.layers if isinstance(layer, nn.Linear)]

    def forward(self, x: Tensor, start: int = 0) -> Tensor:
        for layer in self.linears()[start:]:
            x = layer(x).relu_()
        return x

    def infer(self, x: Tensor, start: int = 0) -> Tensor:
        for layer in self.linears()[start:]:
            x = infer_linear(x, layer.weight, layer.bias, relu=True)
        return x
