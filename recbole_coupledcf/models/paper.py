"""CoupledCF (Zhang et al., IJCAI 2018) and its ablations. ``nn/fusion.py`` has the network."""

import torch.nn.functional as F
from recbole.data import Interaction
from torch import Tensor

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.models.base import AttributeRecommender


class PaperRecommender(AttributeRecommender):
    def calculate_loss(self, interaction: Interaction) -> Tensor:
        if self.LABEL not in interaction:
            raise UserError(f"{self.spec.name} needs negatives to learn from. Set train_neg_sample_args.")
        return F.binary_cross_entropy_with_logits(self.predict(interaction), interaction[self.LABEL].float())


class CoupledCF(PaperRecommender):
    """The local and the global coupling vector, with DeepCF."""


class lCoupledCF(PaperRecommender):
    """The local coupling vector, with DeepCF."""


class gCoupledCF(PaperRecommender):
    """The global coupling vector, with DeepCF."""


class DeepCF(PaperRecommender):
    """The id embeddings alone."""
