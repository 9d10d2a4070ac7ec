"""The mapping between the ids in users' data and a model's rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_matrix, vstack

from recbole_coupledcf.data.attributes.schema import Schema
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.nn.entities import Entities, Profiles


def as_text(value: Any) -> str:
    """An id or token as files hold it: 25 and 25.0 are both ``25``."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()


def as_ids(ids: Any) -> list[str]:
    """One id or several, as a list of texts."""
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        ids = [ids]
    return [name.strip() if type(name) is str else as_text(name) for name in ids]


@dataclass
class EntityTable:
    """The users, or the items, that a model knows. Row 0 is RecBole's padding."""

    field: str
    """The name of the id column, such as ``user_id``."""
    ids: pd.Index
    schema: Schema
    entities: Entities

    @cached_property
    def trained(self) -> np.ndarray:
        """Which rows took part in training."""
        return self.entities.ids.numpy() > 0

    @cached_property
    def names(self) -> np.ndarray:
        """The ids as an array, which is faster to index."""
        return self.ids.to_numpy()

    @cached_property
    def _row_of_id(self) -> dict[str, int]:
        return dict(zip(self.names[1:], range(1, len(self.ids)), strict=True))

    def followed_by(self, ids: pd.Index, attributes: csr_matrix) -> "EntityTable":
        """This table with further rows for cold-start users or items, of which the model has only the attributes."""
        if not len(ids):
            return self
        old = self.entities
        new = Entities.of(np.zeros(len(ids), np.int64), attributes)

        embedding_ids = torch.cat([old.ids, new.ids])
        profile = torch.cat([old.profile, new.profile + len(old.profiles)])
        profiles = Profiles.of(vstack([old.profiles.matrix(), new.profiles.matrix()], format="csr"))
        return EntityTable(self.field, self.ids.append(ids), self.schema, Entities(embedding_ids, profile, profiles))

    def attributes(self, rows: np.ndarray) -> csr_matrix:
        """The encoded attributes of some rows, ``[rows, width]``."""
        return self.entities.take(torch.from_numpy(rows)).attributes()

    def rows(self, names: Iterable[str]) -> np.ndarray:
        """The row of each id, or 0 if it is unknown. An export that went through floats writes the id 25 as 25.0."""
        row_of = self._row_of_id.get
        return np.array([row_of(name) or row_of(f"{name}.0", 0) for name in names], np.int64)

    def find(self, id: Any, kind: str) -> int:
        """The row of one id, which must be known. ``kind`` is ``user`` or ``item``, for the message."""
        name = as_text(id)
        row = self.rows([name])[0]
        if not row:
            raise UserError(f"The {kind} {name!r} is unknown to this model.")
        return int(row)
