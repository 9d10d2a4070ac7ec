"""CoupledCF (Zhang et al., IJCAI 2018) and its ablations as RecBole models. ``network.py`` has the equations."""

from collections.abc import Callable

import torch.nn.functional as F
from recbole.data import Interaction
from torch import Tensor

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.models.base import AttributeRecommender
from recbole_coupledcf.models.coupledcf.network import PaperNetwork
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.kernel import compiles
from recbole_coupledcf.nn.layers import plain_cpu

_FEW_ENTRIES = 32  # in a profile; a dense product is faster for more, as a text gives


class PaperRecommender(AttributeRecommender):
    """The training that the paper's four models share. Their entries in the registry give them different networks."""

    network: PaperNetwork

    def _labels(self, interaction: Interaction) -> Tensor:
        if self.LABEL not in interaction:
            raise UserError(f"{self.spec.name} needs negatives to learn from. Set train_neg_sample_args.")
        return interaction[self.LABEL].float()

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        """The paper's loss: the mean binary cross-entropy over a batch of positives and sampled negatives."""
        logits = self.predict(interaction)
        return F.binary_cross_entropy_with_logits(logits, self._labels(interaction))

    def fused_step(self) -> Callable[[Interaction], Tensor] | None:
        """A faster form of ``calculate_loss(batch).backward()``, if there is one for this network."""
        step = compiled_step(self.network, self.users, self.items)
        if step is None:
            return None
        return lambda batch: step(batch[self.USER_ID], batch[self.ITEM_ID], self._labels(batch))


def compiled_step(network: PaperNetwork, users: Entities, items: Entities) -> Callable[..., Tensor] | None:
    """The ``FusedStep`` that gives a batch's loss and gradients, if it covers this network's layers."""
    if not (network.compiled and plain_cpu(network.logit.weight)):
        return None
    mlps = [network.implicit.mlp, network.fusion]
    if network.explicit:
        mlps.append(network.explicit.coupling.mlp)
        entries = max(_entries_per_profile(users), _entries_per_profile(items))
        if not network.explicit.compiled or entries > _FEW_ENTRIES:
            return None
    if any(len(mlp.layers) != 1 for mlp in mlps):
        return None
    if not compiles("models.coupledcf.fused_step"):
        return None
    from recbole_coupledcf.models.coupledcf.fused_step import FusedStep

    return FusedStep(network, users, items)


def _entries_per_profile(entities: Entities) -> float:
    return len(entities.profiles.values) / len(entities.profiles)


class CoupledCF(PaperRecommender):
    """The paper's whole model: the local and the global coupling vector, with DeepCF."""


class lCoupledCF(PaperRecommender):
    """The ablation that has only the local coupling vector, with DeepCF."""


class gCoupledCF(PaperRecommender):
    """The ablation that has only the global coupling vector, with DeepCF."""


class DeepCF(PaperRecommender):
    """The implicit branch alone, which reads ids and no attributes."""
