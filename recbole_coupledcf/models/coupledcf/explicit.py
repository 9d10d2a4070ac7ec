"""The explicit branch, in its plain form and in the tuned form that is tested against it."""

import torch
from torch import Tensor, nn

from recbole_coupledcf.models.coupledcf.coupling import Coupling
from recbole_coupledcf.models.coupledcf.options import CouplingOptions
from recbole_coupledcf.nn.attribute_encoder import AttributeEncoder
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.kernel import compiles
from recbole_coupledcf.nn.layers import plain_cpu


class ExplicitBranch(nn.Module):
    """``users, items [n] -> [n, size]``, from attributes alone."""

    def __init__(self, widths: tuple[int, int], options: CouplingOptions) -> None:
        super().__init__()
        self.user_encoder = AttributeEncoder(widths[0], options.attribute_size)
        self.item_encoder = AttributeEncoder(widths[1], options.attribute_size)
        self.coupling = Coupling(options)
        self.size = self.coupling.size
        self.widest = options.widest_layer()
        self.tuned = options.tuned
        # The compiled kernel works on eight channels at a time and does not pool.
        blocks = self.coupling.blocks()
        sizes = [*(block.conv.out_channels for block in blocks), options.explicit_hidden_size[0]]
        fits = all(size % 8 == 0 for size in sizes) and all(block.pooling == "none" for block in blocks)
        self.compiled = self.tuned and options.compiled_kernel and fits

    def vectors(self, users: Entities, items: Entities) -> tuple[Tensor, Tensor]:
        """The attribute vectors ``u`` and ``v``, ``[n, attribute_size]`` each."""
        return self.user_encoder(users.profiles, users.profile), self.item_encoder(items.profiles, items.profile)

    def couple(self, u: Tensor, v: Tensor, counts: Tensor | None = None) -> Tensor:
        if self.compiled and plain_cpu(u) and compiles("models.coupledcf.kernels.coupling"):
            from recbole_coupledcf.models.coupledcf.kernels.coupling import compiled_coupling

            return compiled_coupling(self.coupling, u, v, counts)
        return self.coupling(u, v, counts)

    def forward(self, users: Entities, items: Entities) -> Tensor:
        # On a GPU, finding the distinct pairs would make the host wait, which costs more than it saves.
        if not self.tuned or not users.ids.is_cpu:
            return self.coupling(*self.vectors(users, items))
        stride = len(items.profiles)
        pairs, inverse, counts = torch.unique(
            users.profile * stride + items.profile, return_inverse=True, return_counts=True
        )
        u = self.user_encoder(users.profiles, pairs // stride)
        v = self.item_encoder(items.profiles, pairs % stride)
        return self.couple(u, v, counts).index_select(0, inverse)
