"""CoupledCF (Zhang et al., IJCAI 2018) and its ablations. ``nn/fusion.py`` has the network."""

from collections.abc import Callable

import torch.nn.functional as F
from recbole.data import Interaction
from torch import Tensor

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.models.base import AttributeRecommender
from recbole_coupledcf.nn.fusion import PaperNetwork


class PaperRecommender(AttributeRecommender):
    network: PaperNetwork

    def _labels(self, interaction: Interaction) -> Tensor:
        if self.LABEL not in interaction:
            raise UserError(f"{self.spec.name} needs negatives to learn from. Set train_neg_sample_args.")
        return interaction[self.LABEL].float()

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        return F.binary_cross_entropy_with_logits(self.predict(interaction), self._labels(interaction))

    def fused_step(self) -> Callable[[Interaction], Tensor] | None:
        """What does the work of ``calculate_loss(batch).backward()`` faster, if anything does."""
        step = self.network.fused_step(self.users, self.items)
        return step and (lambda batch: step(batch[self.USER_ID], batch[self.ITEM_ID], self._labels(batch)))


class CoupledCF(PaperRecommender):
    """The local and the global coupling vector, with DeepCF."""


class lCoupledCF(PaperRecommender):
    """The local coupling vector, with DeepCF."""


class gCoupledCF(PaperRecommender):
    """The global coupling vector, with DeepCF."""


class DeepCF(PaperRecommender):
    """The id embeddings alone."""
