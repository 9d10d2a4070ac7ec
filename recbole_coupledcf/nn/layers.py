"""Small layers shared by the networks."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def glorot(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def id_embedding(count: int, size: int, std: float = 0.01) -> nn.Embedding:
    """Vectors from N(0, std). Row 0, for unknown ids, stays zero."""
    table = nn.Embedding(count, size, padding_idx=0)
    nn.init.normal_(table.weight[1:], std=std)
    return table


def infer_linear(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    """A linear layer, then optionally ReLU, without gradients.

    oneDNN fuses the two, and on AMD processors multiplies up to twice as fast as the MKL behind ``F.linear``.
    """
    if x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "relu" if relu else "none", [], "")
    out = F.linear(x, weight, bias)
    return out.relu_() if relu else out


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
            x = F.linear(x, layer.weight, layer.bias).relu_()
        return x

    def infer(self, x: Tensor, start: int = 0) -> Tensor:
        for layer in self.linears()[start:]:
            x = infer_linear(x, layer.weight, layer.bias, relu=True)
        return x


class Dropout(nn.Dropout):
    """Dropout that gets four decisions from each random draw on a CPU, so ``p`` is rounded to 1/65536."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu and 1 / 65536 <= self.p <= 1 - 1 / 65536):
            return super().forward(input)
        draws = torch.empty((input.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        noise = draws.view(torch.int16)[: input.numel()].view(input.shape).float()
        dropped = round(self.p * 65536)
        return input * noise.ge_(dropped - 32768).mul_(65536 / (65536 - dropped)).to(input.dtype)
