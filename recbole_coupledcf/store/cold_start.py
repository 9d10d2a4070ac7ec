"""The users and items that a saved model knows only by their attributes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix, vstack

from recbole_coupledcf.data.attributes.schema import Schema


@dataclass
class ColdStartTable:
    """Users or items without events: their ids, encoded attributes and titles."""

    ids: pd.Index
    attributes: csr_matrix
    titles: list[str]

    def take(self, rows: np.ndarray) -> "ColdStartTable":
        return ColdStartTable(self.ids[rows], self.attributes[rows], [self.titles[row] for row in rows])

    def updated(self, later: "ColdStartTable") -> "ColdStartTable":
        """With ``later`` added, and in place of those with the same ids."""
        kept = self.take(np.flatnonzero(~self.ids.isin(later.ids)))
        attributes = vstack([kept.attributes, later.attributes], format="csr")
        return ColdStartTable(kept.ids.append(later.ids), attributes, kept.titles + later.titles)


def encode(schema: Schema, cells: Mapping[str, Any]) -> csr_matrix:
    return schema.encode(pd.DataFrame([cells], index=[0], dtype=object))
