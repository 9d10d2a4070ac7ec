"""The base class of our networks, and building the one that a model names."""

from pkgutil import resolve_name

from torch import Tensor, nn

from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.options.networks import NetworkOptions
from recbole_coupledcf.options.registry import ModelSpec


class Network(nn.Module):
    """A network over ids and attributes. ``forward(users [n], items [n])`` gives the pairs' scores ``[n]``."""

    widest: int
    """About the most numbers that a layer holds for one pair."""

    def indices_in_range(self) -> bool:
        """Whether any indices that are stored among the weights are safe to use."""
        return True

    def attribute_vectors(self, users: Entities, items: Entities) -> tuple[Tensor, Tensor] | None:
        """The paper's ``u [users, size]`` and ``v [items, size]``, in a network that has them."""
        raise NotImplementedError


def build_network(spec: ModelSpec, options: NetworkOptions, users: Entities, items: Entities) -> Network:
    """An untrained network of the class that ``spec`` names, sized for these users and items."""
    network_class = resolve_name(str(spec.network))
    return network_class(options, users, items)
