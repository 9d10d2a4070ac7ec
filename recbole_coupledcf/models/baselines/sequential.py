"""RecBole's sequential models that rely on a data set class of their own."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data import Interaction
from recbole.model.sequential_recommender.dien import DIEN as StockDIEN
from recbole.model.sequential_recommender.fearec import FEARec as StockFEARec
from torch import Tensor


class DIEN(StockDIEN):
    """Its second loss tells each item of a history from a random one. Its scores do not depend on those."""

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        items = interaction[self.ITEM_SEQ]
        interaction[self.NEG_ITEM_SEQ] = torch.randint_like(items, 1, self.n_items) * items.sign()
        return super().calculate_loss(interaction)

    def predict(self, interaction: Interaction) -> Tensor:
        interaction[self.NEG_ITEM_SEQ] = interaction[self.ITEM_SEQ]
        return super().predict(interaction)


class FEARec(StockFEARec):
    def get_same_item_index(self, dataset: Any) -> dict[int, np.ndarray]:
        """The rows that have a history, by their item. RecBole's way takes time by the square of the rows.

        RecBole 1.2.0 draws from several rows until it finds another history. So if all are equal, only one is kept.
        """
        rows = np.flatnonzero(dataset.inter_feat[self.ITEM_SEQ_LEN].numpy())
        histories = dataset.inter_feat[self.ITEM_SEQ].numpy()
        groups = pd.Series(rows).groupby(dataset.inter_feat[self.ITEM_ID].numpy()[rows]).indices
        index = {}
        for item, positions in groups.items():
            own = rows[positions]
            index[item] = own[:1] if (histories[own] == histories[own[0]]).all() else own
        return index
