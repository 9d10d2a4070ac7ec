"""Step 1 of the paper's explicit branch: attributes become a vector."""

import torch
from torch import Tensor, nn

from recbole_coupledcf.nn.entities import Profiles


class AttributeEncoder(nn.Module):
    """A dense layer over attributes: ``u = ReLU(a W + b)``, with ``W [width, size]``.

    ``a [width]`` holds a profile's one-hot, multi-hot and scaled numeric columns. So a categorical field adds its
    embedding, a multi-valued field the sum of its embeddings, and a numeric field its value times a learned vector.
    """

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, size)))
        self.bias = nn.Parameter(torch.zeros(size))

    def forward(self, profiles: Profiles, rows: Tensor) -> Tensor:
        """The vectors ``[n, size]`` of some ``rows [n]`` of the ``profiles``."""
        return (profiles.times(self.weight, rows) + self.bias).relu_()
