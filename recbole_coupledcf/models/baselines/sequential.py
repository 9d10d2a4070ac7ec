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
    """RecBole's DIEN, which here draws its own list of negative items.

    Its second loss tells each item of a history from a random one. Its scores do not depend on those.
    """

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        items = interaction[self.ITEM_SEQ]
        negatives = torch.randint_like(items, 1, self.n_items)
        interaction[self.NEG_ITEM_SEQ] = negatives * items.sign()  # padded as the items are
        return super().calculate_loss(interaction)

    def predict(self, interaction: Interaction) -> Tensor:
        interaction[self.NEG_ITEM_SEQ] = interaction[self.ITEM_SEQ]
        return super().predict(interaction)


class FEARec(StockFEARec):
    """RecBole's FEARec, with a faster index of the rows that share a target."""

    def get_same_item_index(self, dataset: Any) -> dict[int, np.ndarray]:
        """The rows that have a history, by their item. RecBole's way takes time by the square of the rows.

        RecBole 1.2.0 draws from several rows until it finds another history. So if all are equal, only one is kept.
        """
        events = dataset.inter_feat
        histories = events[self.ITEM_SEQ].numpy()
        rows = np.flatnonzero(events[self.ITEM_SEQ_LEN].numpy())
        targets = events[self.ITEM_ID].numpy()[rows]

        rows_by_item = {}
        for item, positions in pd.Series(rows).groupby(targets).indices.items():
            item_rows = rows[positions]
            all_equal = (histories[item_rows] == histories[item_rows[0]]).all()
            rows_by_item[item] = item_rows[:1] if all_equal else item_rows
        return rows_by_item
