"""The paper's network: the two branches fused into one logit.

For one pair of a user and an item, with the default sizes::

    The explicit branch, explicit.py
    1.  u = ReLU(user attributes @ W_u + b_u)          [8]       nn/attribute_encoder.py
        v = ReLU(item attributes @ W_v + b_v)          [8]
    2.  X[i, j] = u[i] * v[j]                          [8, 8]    coupling.py: coupling_matrix
    3.  local = flatten(convolution blocks(X))         [128]     coupling.py: ConvBlock
    4.  global = flatten(X)                            [64]      coupling.py: Coupling
    5.  explicit = MLP([local, global])                [16]      coupling.py: Coupling

    The implicit branch, DeepCF
        implicit = MLP(p[user] * q[item])              [32]      implicit.py

    Fusion and training
        logit = w . MLP([explicit, implicit]) + b                PaperNetwork, below
        loss = binary cross-entropy(logit, label)                model.py: calculate_loss

Those are the plain form. ``fused_step.py`` trains and ``ranking.py`` ranks faster, and both are tested against it.
"""

import torch
from torch import Tensor

from recbole_coupledcf.models.coupledcf.explicit import ExplicitBranch
from recbole_coupledcf.models.coupledcf.implicit import ImplicitBranch
from recbole_coupledcf.models.coupledcf.options import CouplingOptions, DeepCFOptions
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.layers import MLP, Dropout, glorot
from recbole_coupledcf.nn.network import Network


class PaperNetwork(Network):
    """The network of CoupledCF and its ablations: ``logit = w . MLP(dropout([explicit, implicit])) + b``.

    The class of the ``options`` says which parts of the explicit branch it has, if any.
    """

    def __init__(self, options: DeepCFOptions, users: Entities, items: Entities) -> None:
        super().__init__()
        attribute_widths = (users.profiles.width, items.profiles.width)
        self.explicit = ExplicitBranch(attribute_widths, options) if isinstance(options, CouplingOptions) else None
        self.implicit = ImplicitBranch(len(users), len(items), options.embedding_size, options.implicit_hidden_size)
        explicit_size = self.explicit.size if self.explicit else 0
        self.dropout = Dropout(options.dropout_prob)
        self.fusion = MLP(explicit_size + self.implicit.size, options.fusion_hidden_size)
        self.logit = glorot(self.fusion.size, 1)

        self.compiled = options.tuned and options.compiled_kernel
        explicit_widest = self.explicit.widest if self.explicit else 0
        self.widest = max(options.embedding_size, *options.fusion_hidden_size, explicit_widest)

    def forward(self, users: Entities, items: Entities) -> Tensor:
        """The logits ``[n]`` of ``n`` pairs."""
        x = self.implicit(users.ids, items.ids)
        if self.explicit:
            x = torch.cat([self.explicit(users, items), x], 1)
        hidden = self.fusion(self.dropout(x))
        return self.logit(hidden)[:, 0]

    def attribute_vectors(self, users: Entities, items: Entities) -> tuple[Tensor, Tensor] | None:
        return self.explicit.vectors(users, items) if self.explicit else None
