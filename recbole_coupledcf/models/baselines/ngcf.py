"""NGCF without dropout at test time."""

from typing import Any

from recbole.model.general_recommender.ngcf import NGCF as StockNGCF


class NGCF(StockNGCF):
    """RecBole's NGCF, with a message dropout of 0 outside training.

    RecBole 1.2.0 makes a new dropout layer in every pass, and a new layer is always in training mode.
    """

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.training_dropout = config["message_dropout"]

    def train(self, mode: bool = True) -> Any:
        self.message_dropout = self.training_dropout if mode else 0.0
        return super().train(mode)
