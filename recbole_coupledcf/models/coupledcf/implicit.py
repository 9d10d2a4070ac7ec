"""The implicit branch, DeepCF."""

from collections.abc import Sequence

from torch import Tensor, nn

from recbole_coupledcf.nn.layers import MLP, id_embedding


class ImplicitBranch(nn.Module):
    """The vector of a user and an item from their ids alone: ``MLP(p[user] * q[item])``.

    ``p`` is ``[users, embedding_size]`` and ``q`` is ``[items, embedding_size]``. The product is element-wise.
    """

    def __init__(self, users: int, items: int, embedding_size: int, hidden: Sequence[int]) -> None:
        super().__init__()
        self.p = id_embedding(users, embedding_size)
        self.q = id_embedding(items, embedding_size)
        self.mlp = MLP(embedding_size, hidden)
        self.size = self.mlp.size

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """The vectors ``[n, size]`` of the ids ``users`` and ``items [n]``."""
        return self.mlp(self.p(users) * self.q(items))
