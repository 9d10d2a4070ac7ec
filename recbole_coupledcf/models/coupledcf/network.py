"""The paper's network: the two branches fused into one logit."""

import torch
from torch import Tensor

from recbole_coupledcf.models.coupledcf.explicit import ExplicitBranch
from recbole_coupledcf.models.coupledcf.implicit import ImplicitBranch
from recbole_coupledcf.models.coupledcf.options import CouplingOptions, DeepCFOptions
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.layers import MLP, Dropout, glorot
from recbole_coupledcf.nn.network import Network


class PaperNetwork(Network):
    """``logit = w . MLP([explicit, implicit]) + b``."""

    def __init__(self, options: DeepCFOptions, users: Entities, items: Entities) -> None:
        super().__init__()
        widths = users.profiles.width, items.profiles.width
        self.explicit = ExplicitBranch(widths, options) if isinstance(options, CouplingOptions) else None
        self.implicit = ImplicitBranch(len(users), len(items), options.embedding_size, options.implicit_hidden_size)
        self.compiled = options.tuned and options.compiled_kernel
        self.dropout = Dropout(options.dropout_prob)
        self.fusion = MLP(self.implicit.size + (self.explicit.size if self.explicit else 0), options.fusion_hidden_size)
        self.widest = max(
            options.embedding_size, *options.fusion_hidden_size, self.explicit.widest if self.explicit else 0
        )
        self.logit = glorot(self.fusion.size, 1)

    def forward(self, users: Entities, items: Entities) -> Tensor:
        x = self.implicit(users.ids, items.ids)
        if self.explicit:
            x = torch.cat([self.explicit(users, items), x], 1)
        return self.logit(self.fusion(self.dropout(x)))[:, 0]

    def attribute_vectors(self, users: Entities, items: Entities) -> tuple[Tensor, Tensor] | None:
        return self.explicit.vectors(users, items) if self.explicit else None
