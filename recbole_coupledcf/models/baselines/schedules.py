"""The models whose epoch is more than one pass with one loss, as RecBole trains them."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from recbole.model.loss import BPRLoss
from torch import Tensor, nn

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.runtime import distributed
from recbole_coupledcf.training.epoch_runner import EpochRunner


class RecVAESchedule(EpochRunner):
    """Some passes for the encoder, then some for the decoder."""

    def parameter_groups(self) -> list[Iterable[Tensor]]:
        if distributed.size() > 1:
            raise UserError("RecVAE alternates two losses, so it cannot train under torchrun.")
        return [self.model.encoder.parameters(), self.model.decoder.parameters()]

    def passes(self, loader: Any, epoch: int, progress: bool) -> float:
        def train(encoder: bool, times: int) -> float:
            self.optimizer = self.optimizers[not encoder]
            loss = partial(self.loss, encoder_flag=encoder)
            return sum(self.one_pass(loader, loss, f"Epoch {epoch}" * progress) for _ in range(times))

        train(True, self.built.config["n_enc_epochs"])
        self.model.update_prior()
        return train(False, self.built.config["n_dec_epochs"])


class NCLSchedule(EpochRunner):
    """Clusters the embeddings every few epochs, and leaves the clusters' loss out while it warms up."""

    def passes(self, loader: Any, epoch: int, progress: bool) -> float:
        config = self.built.config
        if (epoch - 1) % config["m_step"] == 0 or self.model.user_centroids is None:
            self.model.e_step()
        terms = slice(-1 if epoch <= config["warm_up_step"] else None)
        return self.one_pass(loader, lambda batch: self.loss(batch)[terms], f"Epoch {epoch}" * progress)


class S3RecSchedule(EpochRunner):
    """Pretrains before the first epoch. RecBole takes a second run for the rest, with a pickle between the two."""

    def passes(self, loader: Any, epoch: int, progress: bool) -> float:
        if epoch == 1 and not self.continues:
            for _ in range(self.built.config["pretrain_epochs"]):
                self.one_pass(loader, self.loss, "Pretraining" * progress)
            self.start_optimizers()
            self.first_loss = None
        if self.model.train_stage == "pretrain":
            self.model.train_stage = "finetune"
            self.model.loss_fct = BPRLoss() if self.model.loss_type == "BPR" else nn.CrossEntropyLoss()
        return super().passes(loader, epoch, progress)
