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
from recbole_coupledcf.runtime.torch_private import fused_linear

_LARGE_PRODUCT = 1 << 23  # multiplications; below this, oneDNN's set-up costs more than it saves
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # the step of the generator SplitMix64
_KERNEL_ROWS = 256  # a smaller batch is too quick to be worth compiling for


def plain_cpu(x: Tensor) -> bool:
    """Whether ``x`` is what the CPU fast paths handle."""
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def _in_onednn(x: Tensor) -> bool:
    """Whether a product with ``x`` should go through oneDNN. Without AVX-512, torch's own is at least as fast."""
    return _HAS_AVX512 and plain_cpu(x)


def infer_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """A linear layer, then optionally ReLU, without gradients."""
    if _in_onednn(x):
        return fused_linear(x, weight, bias, relu)
    out = F.linear(x, weight, bias)
    return out.relu_() if relu else out


def _is_large(x: Tensor, weight: Tensor) -> bool:
    return x.dim() == 2 and len(x) * weight.numel() >= _LARGE_PRODUCT and min(len(weight), len(x)) >= 16


def product(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b``, without gradients."""
    return infer_linear(a, b.T) if _is_large(a, b.T) else a @ b


class _Linear(torch.autograd.Function):
    """``y = x W' + b`` in oneDNN. The gradients are ``grad_x = grad_y W``, ``grad_W = grad_y' x`` and
    ``grad_b = sum of grad_y over the rows``.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return infer_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight) = ctx.saved_tensors
        grad = grads[0]
        x_grad = product(grad, weight) if ctx.needs_input_grad[0] else None
        # The first factor is copied to transpose it, so that should be the narrower one.
        weight_grad = product(x.T, grad).T.contiguous() if x.shape[1] < grad.shape[1] else product(grad.T, x)
        return x_grad, weight_grad, grad.sum(0) if ctx.needs_input_grad[2] else None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return _Linear.apply(x, weight, bias) if _is_large(x, weight) and _in_onednn(x) else F.linear(x, weight, bias)


def softmax_kernel_fits(table: nn.Embedding, rows: int) -> bool:
    """Whether the model that owns ``table`` may compute its softmax loss of this many ``rows`` in the kernel."""
    if not (isinstance(table, Embedding) and table.compiled and plain_cpu(table.weight)):
        return False
    return torch.is_grad_enabled() and rows >= _KERNEL_ROWS and compiles("nn.kernel.softmax")


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Embedding(nn.Embedding):
    """``compiled`` is set by whoever may use Numba."""

    compiled = False

    def _in_kernel(self) -> bool:
        return self.compiled and plain_cpu(self.weight) and torch.is_grad_enabled() and compiles("nn.kernel.bags")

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
    """Dropout that makes four decisions from each random draw on a CPU, so ``p`` is rounded to 1/65536."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu and 1 / 65536 <= self.p <= 1 - 1 / 65536):
            return super().forward(input)
        dropped = round(self.p * 65536)
        factors = _random_shorts(input.numel()).view(input.shape).float().ge_(dropped - 32768)
        factors.mul_(65536 / (65536 - dropped))
        return input * factors.to(input.dtype)


def _random_shorts(count: int) -> Tensor:
    """Uniform 16-bit numbers from the generator SplitMix64, which torch's own generator seeds."""
    seed = np.uint64(torch.randint(2**63 - 1, ()).item())
    states = seed + np.arange((count + 3) // 4, dtype=np.uint64) * _GOLDEN
    return torch.from_numpy(pd.util.hash_array(states).view(np.int16)[:count])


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
