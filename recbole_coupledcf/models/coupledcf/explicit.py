"""The explicit branch, in its plain form and in the tuned form that is tested against it."""

import torch
from torch import Tensor, nn

from recbole_coupledcf.models.coupledcf.coupling import Coupling
from recbole_coupledcf.models.coupledcf.options import CouplingOptions
from recbole_coupledcf.nn.attribute_encoder import AttributeEncoder
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.kernel import compiles
from recbole_coupledcf.nn.layers import plain_cpu

_KERNEL_CHANNELS = 8  # the compiled kernel works on this many at a time


class ExplicitBranch(nn.Module):
    """The vector of a user and an item from their attributes alone: ``users, items [n] -> [n, size]``.

    It is ``coupling(user_encoder(user's attributes), item_encoder(item's attributes))``. ``widths`` are the numbers of
    the users' and the items' attribute columns.
    """

    def __init__(self, widths: tuple[int, int], options: CouplingOptions) -> None:
        super().__init__()
        user_width, item_width = widths
        self.user_encoder = AttributeEncoder(user_width, options.attribute_size)
        self.item_encoder = AttributeEncoder(item_width, options.attribute_size)
        self.coupling = Coupling(options)

        self.size = self.coupling.size
        self.widest = options.widest_layer()
        self.tuned = options.tuned
        self.compiled = self.tuned and options.compiled_kernel and _kernel_fits(self.coupling)

    def vectors(self, users: Entities, items: Entities) -> tuple[Tensor, Tensor]:
        """The attribute vectors ``u`` and ``v``, ``[n, attribute_size]`` each."""
        u = self.user_encoder(users.profiles, users.profile)
        v = self.item_encoder(items.profiles, items.profile)
        return u, v

    def forward(self, users: Entities, items: Entities) -> Tensor:
        # On a GPU, finding the distinct pairs would make the host wait, which costs more than it saves.
        if self.tuned and users.ids.is_cpu:
            return self._once_per_profile_pair(users, items)
        u, v = self.vectors(users, items)
        return self.coupling(u, v)

    def _once_per_profile_pair(self, users: Entities, items: Entities) -> Tensor:
        """The tuned form of ``forward``. Batch normalisation weights each distinct pair by its count, to stay exact."""
        item_profiles = len(items.profiles)
        row_pairs = users.profile * item_profiles + items.profile
        pairs, inverse, counts = torch.unique(row_pairs, return_inverse=True, return_counts=True)
        u = self.user_encoder(users.profiles, pairs // item_profiles)
        v = self.item_encoder(items.profiles, pairs % item_profiles)
        return self.couple(u, v, counts).index_select(0, inverse)

    def couple(self, u: Tensor, v: Tensor, counts: Tensor | None = None) -> Tensor:
        """The same as ``self.coupling(u, v, counts)``, in the compiled kernel where that can run."""
        if self.compiled and plain_cpu(u) and compiles("models.coupledcf.kernels.coupling"):
            from recbole_coupledcf.models.coupledcf.kernels.coupling import compiled_coupling

            return compiled_coupling(self.coupling, u, v, counts)
        return self.coupling(u, v, counts)


def _kernel_fits(coupling: Coupling) -> bool:
    """Whether the compiled kernel covers these layers. It does not pool, and needs whole groups of channels."""
    blocks = coupling.blocks()
    if any(block.pooling != "none" for block in blocks):
        return False
    sizes = [block.conv.out_channels for block in blocks]
    sizes.append(coupling.mlp.linears()[0].out_features)
    return all(size % _KERNEL_CHANNELS == 0 for size in sizes)
