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

_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_LARGE_PRODUCT = 1 << 23  # multiplications; below this, oneDNN's set-up costs more than it saves
_SHORTEST_SIDE = 16  # of a large product's result
_KERNEL_ROWS = 256  # a smaller batch is too quick to be worth compiling for
_SPLITMIX_STEP = np.uint64(0x9E3779B97F4A7C15)  # of the generator SplitMix64
_INT16_VALUES = 1 << 16
_INT16_MIN = -(1 << 15)
_ID_EMBEDDING_STD = 0.01


def plain_cpu(x: Tensor) -> bool:
    """Whether ``x`` is what the CPU fast paths handle: float32, outside autocast."""
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def _use_onednn(x: Tensor) -> bool:
    """Whether a product with ``x`` should go through oneDNN. Without AVX-512, torch's own is at least as fast."""
    return _HAS_AVX512 and plain_cpu(x)


def _is_large(x: Tensor, weight: Tensor) -> bool:
    """Whether ``x @ weight.T`` is a matrix product that is large enough to repay oneDNN's set-up."""
    if x.dim() != 2:
        return False
    multiplications = len(x) * weight.numel()
    return multiplications >= _LARGE_PRODUCT and min(len(weight), len(x)) >= _SHORTEST_SIDE


def infer_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """A linear layer without gradients, in oneDNN where that is faster: ``x @ weight.T + bias``, then optionally ReLU.

    ``x [n, inputs], weight [outputs, inputs] -> [n, outputs]``. Its plain form is ``F.linear``.
    """
    if _use_onednn(x):
        return fused_linear(x, weight, bias, relu)
    out = F.linear(x, weight, bias)
    return out.relu_() if relu else out


def product(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product ``a @ b``, without gradients."""
    return infer_linear(a, b.T) if _is_large(a, b.T) else a @ b


class _OneDNNLinear(torch.autograd.Function):
    """A linear layer and its gradients in oneDNN. It is tested against ``F.linear``.

    With ``x [n, inputs]``, ``weight [outputs, inputs]`` and ``bias [outputs]``::

        y = x @ weight.T + bias             [n, outputs]

        grad_x = grad_y @ weight
        grad_weight = grad_y.T @ x
        grad_bias = grad_y.sum(0)
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return infer_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad_y = grads[0]
        needs_grad_x, _, needs_grad_bias = ctx.needs_input_grad

        grad_x = product(grad_y, weight) if needs_grad_x else None
        # The first factor is copied to transpose it, so that should be the narrower one.
        x_is_narrower = x.shape[1] < grad_y.shape[1]
        grad_weight = product(x.T, grad_y).T.contiguous() if x_is_narrower else product(grad_y.T, x)
        grad_bias = grad_y.sum(0) if needs_grad_bias else None
        return grad_x, grad_weight, grad_bias


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The same as ``F.linear``, with large products in oneDNN."""
    if _is_large(x, weight) and _use_onednn(x):
        return _OneDNNLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    """An ``nn.Linear`` with large products in oneDNN."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Embedding(nn.Embedding):
    """An ``nn.Embedding`` that also sums bags of rows, and trains on a CPU with the kernel ``SumBags``."""

    compiled = False
    """Whether the kernel is allowed. Whoever may use Numba sets it."""

    def _use_kernel(self) -> bool:
        return self.compiled and plain_cpu(self.weight) and torch.is_grad_enabled() and compiles("nn.kernel.bags")

    def forward(self, input: Tensor) -> Tensor:
        if not self._use_kernel():
            return super().forward(input)
        bags_of_one = input.reshape(-1, 1)
        return self.sum_bags(bags_of_one, None).view(*input.shape, self.embedding_dim)

    def sum_bags(self, rows: Tensor, weights: Tensor | None) -> Tensor:
        """The weighted sum of each bag of ``rows``: ``rows, weights [n, length] -> [n, size]``."""
        if self._use_kernel():
            from recbole_coupledcf.nn.kernel.bags import SumBags

            return SumBags.apply(self.weight, rows, weights, self.padding_idx, self.sparse)
        return F.embedding_bag(
            rows, self.weight, mode="sum", per_sample_weights=weights, sparse=self.sparse, padding_idx=self.padding_idx
        )


def softmax_kernel_fits(table: nn.Embedding, rows: int) -> bool:
    """Whether the model that owns ``table`` may compute its softmax loss of this many ``rows`` in the kernel."""
    if not (isinstance(table, Embedding) and table.compiled and plain_cpu(table.weight)):
        return False
    return torch.is_grad_enabled() and rows >= _KERNEL_ROWS and compiles("nn.kernel.softmax")


class Dropout(nn.Dropout):
    """Dropout that makes four decisions from each random draw on a CPU, so ``p`` is rounded to 1/65536."""

    def forward(self, input: Tensor) -> Tensor:
        p_fits_16_bits = 1 / _INT16_VALUES <= self.p <= 1 - 1 / _INT16_VALUES
        if not (self.training and input.is_cpu and p_fits_16_bits):
            return super().forward(input)

        # An element is dropped if its random number is among this many lowest.
        dropped = round(self.p * _INT16_VALUES)
        factors = _random_int16(input.numel()).view(input.shape).float()
        factors.ge_(_INT16_MIN + dropped)
        factors.mul_(_INT16_VALUES / (_INT16_VALUES - dropped))
        return input * factors.to(input.dtype)


def _random_int16(count: int) -> Tensor:
    """Uniform 16-bit numbers from the generator SplitMix64, which torch's own generator seeds."""
    seed = np.uint64(torch.randint(2**63 - 1, ()).item())
    draws = (count + 3) // 4  # of 64 bits each
    states = seed + np.arange(draws, dtype=np.uint64) * _SPLITMIX_STEP
    bits = pd.util.hash_array(states)  # pandas hashes integers with SplitMix64's output function
    return torch.from_numpy(bits.view(np.int16)[:count])


def glorot(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer that starts from Glorot uniform weights and a zero bias."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def id_embedding(count: int, size: int) -> Embedding:
    """A table ``[count, size]`` of id vectors from N(0, 0.01). Row 0, for unknown ids, stays zero."""
    table = Embedding(count, size, padding_idx=0)
    nn.init.normal_(table.weight[1:], std=_ID_EMBEDDING_STD)
    return table


class MLP(nn.Module):
    """Linear layers, each followed by ReLU: ``[n, inputs] -> [n, size]``."""

    def __init__(self, inputs: int, hidden: Sequence[int]) -> None:
        super().__init__()
        sizes = [inputs, *hidden]
        self.layers = nn.ModuleList(glorot(fan_in, fan_out) for fan_in, fan_out in pairwise(sizes))
        self.size = sizes[-1]

    def linears(self) -> list[nn.Linear]:
        """The ``layers``, as a list whose type is known."""
        return [layer for layer in self.layers if isinstance(layer, nn.Linear)]

    def forward(self, x: Tensor, start: int = 0) -> Tensor:
        """Apply the layers from number ``start`` on. The caller has applied any earlier ones."""
        for layer in self.linears()[start:]:
            x = layer(x).relu_()
        return x

    def infer(self, x: Tensor, start: int = 0) -> Tensor:
        """The same as ``forward``, faster and without gradients."""
        for layer in self.linears()[start:]:
            x = infer_linear(x, layer.weight, layer.bias, relu=True)
        return x
