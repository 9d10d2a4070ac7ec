"""Step 1 of the explicit branch: attributes become a vector."""

import torch
from torch import Tensor, nn

from recbole_coupledcf.nn.entities import Profiles


class AttributeEncoder(nn.Module):
    """``u = ReLU(a W + b)``, where ``a [width]`` holds a profile's one-hot, multi-hot and scaled numeric columns."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, size)))
        self.bias = nn.Parameter(torch.zeros(size))

    def forward(self, profiles: Profiles, rows: Tensor) -> Tensor:
        """``rows [n] -> [n, size]``."""
        return (profiles.times(self.weight, rows) + self.bias).relu_()
