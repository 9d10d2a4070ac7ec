"""The paper's network: the two branches fused into one logit."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from recbole_coupledcf.nn.deepcf import ImplicitBranch
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.explicit import ExplicitBranch
from recbole_coupledcf.nn.layers import MLP, Dropout, glorot
from recbole_coupledcf.nn.ranking import BlockRanker

# Which vectors of the coupling matrix each model uses: (local, global).
VARIANTS = {
    "CoupledCF": (True, True),
    "lCoupledCF": (True, False),
    "gCoupledCF": (False, True),
    "DeepCF": (False, False),
}


class PaperNetwork(nn.Module):
    """``logit = w . MLP([explicit, implicit]) + b``."""

    def __init__(self, name: str, options: Mapping[str, Any], users: Entities, items: Entities) -> None:
        super().__init__()
        local, global_ = VARIANTS[name]
        widths = users.profiles.width, items.profiles.width
        self.explicit = ExplicitBranch(widths, options, local, global_) if local or global_ else None
        self.implicit = ImplicitBranch(
            len(users), len(items), options["embedding_size"], options["implicit_hidden_size"]
        )
        self.dropout = Dropout(options["dropout_prob"])
        self.fusion = MLP(
            self.implicit.size + (self.explicit.size if self.explicit else 0), options["fusion_hidden_size"]
        )
        self.logit = glorot(self.fusion.size, 1)

    def forward(self, users: Entities, items: Entities) -> Tensor:
        """``users, items [n] -> logits [n]``."""
        x = self.implicit(users.ids, items.ids)
        if self.explicit:
            x = torch.cat([self.explicit(users, items), x], 1)
        return self.logit(self.fusion(self.dropout(x)))[:, 0]

    learned = forward  # CoupledCFPlus tells the two apart

    def ranker(self, items: Entities) -> Callable[[Entities], Tensor]:
        """A function ``users [n] -> logits [n, items]``, valid until the weights change."""
        return BlockRanker(self, items)

    def attribute_vectors(self, users: Entities, items: Entities) -> tuple[Tensor, Tensor] | None:
        return self.explicit.vectors(users, items) if self.explicit else None
