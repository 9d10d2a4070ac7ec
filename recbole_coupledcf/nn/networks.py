"""Building any of our networks by the model's name."""

from collections.abc import Mapping
from typing import Any

from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.fusion import PaperNetwork
from recbole_coupledcf.nn.plus import PlusNetwork

Network = PaperNetwork | PlusNetwork


def build_network(name: str, options: Mapping[str, Any], users: Entities, items: Entities) -> Network:
    return PlusNetwork(options, users, items) if name == "CoupledCFPlus" else PaperNetwork(name, options, users, items)
