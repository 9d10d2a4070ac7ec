"""What each of our networks offers."""

from pkgutil import resolve_name

from torch import Tensor, nn

from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.options.networks import NetworkOptions
from recbole_coupledcf.options.registry import ModelSpec


class Network(nn.Module):
    """``forward(users [n], items [n])`` gives the pairs' scores ``[n]``."""

    widest: int
    """About the most numbers that a layer holds for one pair."""

    def indices_in_range(self) -> bool:
        """Whether what the weights hold as indices, if anything, is safe to use."""
        return True

    def attribute_vectors(self, users: Entities, items: Entities) -> tuple[Tensor, Tensor] | None:
        """The paper's ``u`` and ``v``, in a network that has them."""
        raise NotImplementedError


def build_network(spec: ModelSpec, options: NetworkOptions, users: Entities, items: Entities) -> Network:
    return resolve_name(str(spec.network))(options, users, items)
