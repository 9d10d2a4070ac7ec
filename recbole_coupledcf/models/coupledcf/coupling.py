"""Steps 2 to 5 of the explicit branch: the coupling matrix, its local and global vectors, and their MLP."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_coupledcf.models.coupledcf.options import ConvolutionOptions, CouplingOptions
from recbole_coupledcf.nn.layers import MLP


def coupling_matrix(u: Tensor, v: Tensor) -> Tensor:
    """``X[n, i, j] = u[n, i] * v[n, j]``."""
    return u.unsqueeze(2) * v.unsqueeze(1)


def track_statistics(norm: nn.BatchNorm2d, mean: Tensor, variance: Tensor, values: float) -> None:
    """Update the running statistics as ``norm`` would after a batch with that many ``values`` per channel."""
    assert norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None
    assert norm.momentum is not None
    norm.running_mean.lerp_(mean.detach(), norm.momentum)
    norm.running_var.lerp_(variance.detach() * (values / max(values - 1, 1)), norm.momentum)
    norm.num_batches_tracked.add_(1)


class ConvBlock(nn.Module):
    """Convolution, batch normalisation, ReLU and optional pooling on ``[n, channels, side, side]``."""

    def __init__(self, inputs: int, channels: int, side: int, options: ConvolutionOptions) -> None:
        super().__init__()
        self.kernel = options.kernel_size
        self.padding = options.padding
        self.pooling = options.pooling
        self.pool_size = options.pool_size
        # Batch normalisation would cancel a bias.
        self.conv = nn.Conv2d(inputs, channels, self.kernel, padding=self.padding, bias=False)
        nn.init.xavier_uniform_(self.conv.weight)
        self.norm = nn.BatchNorm2d(channels, eps=1e-3)
        self.input_side = side
        self.side = (side + 2 * self.padding - self.kernel + 1) // (1 if self.pooling == "none" else self.pool_size)

    def forward(self, x: Tensor, counts: Tensor | None = None) -> Tensor:
        """``counts [n]`` says how many rows of the batch each row of ``x`` stands for."""
        x = self.conv(x)
        x = (self._weighted_norm(x.float(), counts) if self.training and counts is not None else self.norm(x)).relu_()
        if self.pooling == "none":
            return x
        return F.max_pool2d(x, self.pool_size) if self.pooling == "max" else F.avg_pool2d(x, self.pool_size)

    def _weighted_norm(self, x: Tensor, counts: Tensor) -> Tensor:
        values = float(counts.sum()) * x[0, 0].numel()
        share = counts.to(x.dtype) / values
        mean = (share[:, None] * x.sum((2, 3))).sum(0)
        centred = x - mean[:, None, None]
        variance = (share[:, None] * centred.square().sum((2, 3))).sum(0)
        track_statistics(self.norm, mean, variance, values)
        scale = self.norm.weight * (variance + self.norm.eps).rsqrt()
        return torch.addcmul(self.norm.bias[:, None, None], centred, scale[:, None, None])


class Coupling(nn.Module):
    """``u, v [n, attribute_size] -> MLP([local, global]) [n, size]``.

    The local vector is X after the convolution blocks, flattened channels last. The global vector is X flattened.
    """

    def __init__(self, options: CouplingOptions) -> None:
        super().__init__()
        side = options.attribute_size
        inputs = 1
        self.global_ = options.global_vector
        width = side * side if self.global_ else 0
        self.local = nn.ModuleList()
        if isinstance(options, ConvolutionOptions):
            for channels in options.conv_channels:
                block = ConvBlock(inputs, channels, side, options)
                self.local.append(block)
                side = block.side
                inputs = channels
            width += side * side * inputs
        self.mlp = MLP(width, options.explicit_hidden_size)
        self.size = self.mlp.size

    def blocks(self) -> list[ConvBlock]:
        return [block for block in self.local if isinstance(block, ConvBlock)]

    def forward(self, u: Tensor, v: Tensor, counts: Tensor | None = None) -> Tensor:
        matrix = coupling_matrix(u, v)
        vectors = []
        if self.local:
            x = matrix.unsqueeze(1)
            for block in self.local:
                x = block(x, counts)
            vectors.append(x.permute(0, 2, 3, 1).flatten(1))
        if self.global_:
            vectors.append(matrix.flatten(1))
        return self.mlp(torch.cat(vectors, 1))
