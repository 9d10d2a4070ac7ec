"""The users, or the items, of a data set with their attributes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix, vstack

from recbole_coupledcf.data.attributes.schema import Schema


@dataclass
class AttributeTable:
    """Row ``n`` of ``frame`` belongs to RecBole's id ``n``; row 0 is the padding.

    ``warm`` marks the ids that training sees. ``absence`` says why there are no attributes, if there are none.
    """

    frame: pd.DataFrame
    schema: Schema
    warm: np.ndarray
    absence: str
    ranks_vectors: bool = False

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, types: Mapping[str, str], warm: np.ndarray, absence: str, ranks_vectors: bool = False
    ) -> "AttributeTable":
        """Learn vocabularies and scales from the warm rows only."""
        return cls(frame, Schema.fit(frame[warm], types, ranks_vectors), warm, absence, ranks_vectors)

    def refit(self) -> "AttributeTable":
        """The same attributes, learned from every row."""
        types = {attribute.name: attribute.type for attribute in self.schema.attributes}
        return AttributeTable.fit(self.frame, types, np.arange(len(self.warm)) > 0, self.absence, self.ranks_vectors)

    def warm_rows(self) -> "AttributeTable":
        """The padding and the ids that training sees, renumbered."""
        kept = np.r_[0, np.flatnonzero(self.warm)]
        return replace(self, frame=self.frame.iloc[kept].reset_index(drop=True), warm=self.warm[kept])

    @cached_property
    def matrix(self) -> csr_matrix:
        rows = self.schema.encode(self.frame[1:])
        return vstack([csr_matrix((1, rows.shape[1]), dtype=rows.dtype), rows], format="csr")

    @property
    def trained_ids(self) -> np.ndarray:
        """Each row's id, or 0 if training never sees it."""
        return np.arange(len(self.warm)) * self.warm
