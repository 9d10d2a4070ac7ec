"""The paper's network: the two branches fused into one logit."""

from collections.abc import Callable

import torch
from torch import Tensor

from recbole_coupledcf.nn.deepcf import ImplicitBranch
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.explicit import ExplicitBranch
from recbole_coupledcf.nn.kernel import compiles
from recbole_coupledcf.nn.layers import MLP, Dropout, glorot, plain_cpu
from recbole_coupledcf.nn.network import Network, Ranker
from recbole_coupledcf.nn.ranking import BlockRanker
from recbole_coupledcf.options.networks import CouplingOptions, DeepCFOptions

_FEW_CELLS = 32  # in a profile; a dense product is faster for more, as a text gives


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

    def fused_step(self, users: Entities, items: Entities) -> Callable[[Tensor, Tensor, Tensor], Tensor] | None:
        """What gives a batch's loss and gradients in compiled code, if that covers these layers."""
        mlps = [self.implicit.mlp, self.fusion, *([self.explicit.coupling.mlp] if self.explicit else [])]
        if any(len(mlp.layers) != 1 for mlp in mlps) or not (self.compiled and plain_cpu(self.logit.weight)):
            return None
        cells = max(len(side.profiles.values) / len(side.profiles) for side in (users, items))
        if self.explicit and (not self.explicit.compiled or cells > _FEW_CELLS):
            return None
        if not compiles("step"):
            return None
        from recbole_coupledcf.nn.kernel.step import FusedStep

        return FusedStep(self, users, items)

    def ranker(self, items: Entities) -> Ranker:
        return BlockRanker(self, items)

    def attribute_vectors(self, users: Entities, items: Entities) -> tuple[Tensor, Tensor] | None:
        return self.explicit.vectors(users, items) if self.explicit else None
