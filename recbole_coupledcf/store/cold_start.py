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
    """Users or items without events: their ids, encoded attributes ``[ids, width]`` and titles."""

    ids: pd.Index
    attributes: csr_matrix
    titles: list[str]

    def take(self, rows: np.ndarray) -> "ColdStartTable":
        return ColdStartTable(self.ids[rows], self.attributes[rows], [self.titles[row] for row in rows])

    def updated(self, new: "ColdStartTable") -> "ColdStartTable":
        """This table with the rows of ``new`` at its end, in place of any with the same ids."""
        kept = self.take(np.flatnonzero(~self.ids.isin(new.ids)))
        attributes = vstack([kept.attributes, new.attributes], format="csr")
        return ColdStartTable(kept.ids.append(new.ids), attributes, kept.titles + new.titles)


def encode(schema: Schema, values: Mapping[str, Any]) -> csr_matrix:
    """One user's or item's attribute ``values`` as a row ``[1, width]``. An attribute that is left out is missing."""
    return schema.encode(pd.DataFrame([values], index=[0], dtype=object))
