"""Steps 2 to 5 of the explicit branch: the coupling matrix, its local and global vectors, and their MLP."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_coupledcf.models.coupledcf.options import ConvolutionOptions, CouplingOptions
from recbole_coupledcf.nn.layers import MLP

_NORM_EPS = 1e-3  # as in the authors' network


def coupling_matrix(u: Tensor, v: Tensor) -> Tensor:
    """Step 2, the outer product ``X[n, i, j] = u[n, i] * v[n, j]``: ``u, v [n, size] -> [n, size, size]``."""
    return u.unsqueeze(2) * v.unsqueeze(1)


def track_statistics(norm: nn.BatchNorm2d, mean: Tensor, variance: Tensor, samples: float) -> None:
    """Update the running statistics as ``norm`` would after a batch with that many ``samples`` in each channel."""
    assert norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None
    assert norm.momentum is not None
    unbiased_variance = variance.detach() * (samples / max(samples - 1, 1))
    norm.running_mean.lerp_(mean.detach(), norm.momentum)
    norm.running_var.lerp_(unbiased_variance, norm.momentum)
    norm.num_batches_tracked.add_(1)


class ConvBlock(nn.Module):
    """One block of step 3: ``pool(ReLU(batch normalisation(convolution(x))))``, where pooling is optional.

    ``[n, inputs, input_side, input_side] -> [n, channels, side, side]``.
    """

    def __init__(self, inputs: int, channels: int, input_side: int, options: ConvolutionOptions) -> None:
        super().__init__()
        self.kernel = options.kernel_size
        self.padding = options.padding
        self.pooling = options.pooling
        self.pool_size = options.pool_size

        # Batch normalisation would cancel a bias.
        self.conv = nn.Conv2d(inputs, channels, self.kernel, padding=self.padding, bias=False)
        nn.init.xavier_uniform_(self.conv.weight)
        self.norm = nn.BatchNorm2d(channels, eps=_NORM_EPS)

        self.input_side = input_side
        self.side = input_side + 2 * self.padding - self.kernel + 1
        if self.pooling != "none":
            self.side //= self.pool_size

    def forward(self, x: Tensor, counts: Tensor | None = None) -> Tensor:
        """Apply the block. ``counts [n]`` says how many rows of the batch each row of ``x`` stands for."""
        x = self.conv(x)
        x = self._weighted_norm(x.float(), counts) if self.training and counts is not None else self.norm(x)
        x = x.relu_()
        if self.pooling == "max":
            return F.max_pool2d(x, self.pool_size)
        if self.pooling == "average":
            return F.avg_pool2d(x, self.pool_size)
        return x

    def _weighted_norm(self, x: Tensor, counts: Tensor) -> Tensor:
        """Batch normalisation in training, as if each row of ``x`` occurred ``counts`` times."""
        positions = x[0, 0].numel()
        samples = float(counts.sum()) * positions
        row_weights = counts.to(x.dtype) / samples

        mean = (row_weights[:, None] * x.sum((2, 3))).sum(0)
        centred = x - mean[:, None, None]
        variance = (row_weights[:, None] * centred.square().sum((2, 3))).sum(0)
        track_statistics(self.norm, mean, variance, samples)

        scale = self.norm.weight * (variance + self.norm.eps).rsqrt()
        return torch.addcmul(self.norm.bias[:, None, None], centred, scale[:, None, None])


class Coupling(nn.Module):
    """The explicit vector of two attribute vectors: ``u, v [n, attribute_size] -> [n, size]``.

    lCoupledCF has no global vector, and gCoupledCF no local one::

        X = outer(u, v)                                   [n, attribute_size, attribute_size]
        local = flatten(blocks(X)), channels last         [n, side * side * channels]
        global = flatten(X)                               [n, attribute_size ** 2]
        explicit = MLP([local, global])                   [n, size]
    """

    def __init__(self, options: CouplingOptions) -> None:
        super().__init__()
        self.local = nn.ModuleList()
        local_size = 0
        if isinstance(options, ConvolutionOptions):
            inputs = 1
            side = options.attribute_size
            for channels in options.conv_channels:
                block = ConvBlock(inputs, channels, side, options)
                self.local.append(block)
                inputs = channels
                side = block.side
            local_size = side * side * inputs

        self.global_ = options.global_vector
        global_size = options.attribute_size**2 if self.global_ else 0

        self.mlp = MLP(local_size + global_size, options.explicit_hidden_size)
        self.size = self.mlp.size

    def blocks(self) -> list[ConvBlock]:
        """The ``local`` blocks, as a list whose type is known."""
        return [block for block in self.local if isinstance(block, ConvBlock)]

    def forward(self, u: Tensor, v: Tensor, counts: Tensor | None = None) -> Tensor:
        """Couple ``u`` and ``v``. For batch normalisation, ``counts [n]`` says how many rows each pair stands for."""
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
