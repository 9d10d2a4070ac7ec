"""Between the ids in users' data and a model's rows."""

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
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).strip()


def as_ids(ids: Any) -> list[str]:
    """One id or several."""
    several = [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else ids
    return [name.strip() if type(name) is str else as_text(name) for name in several]


@dataclass
class EntityTable:
    """The users, or the items, that a model knows. Row 0 is RecBole's padding."""

    field: str
    ids: pd.Index
    schema: Schema
    entities: Entities

    @cached_property
    def trained(self) -> np.ndarray:
        """Which rows took part in training."""
        return self.entities.ids.numpy() > 0

    @cached_property
    def names(self) -> np.ndarray:
        return self.ids.to_numpy()

    @cached_property
    def _rows(self) -> dict[str, int]:
        return dict(zip(self.names[1:], range(1, len(self.ids)), strict=True))

    def followed_by(self, ids: pd.Index, attributes: csr_matrix) -> "EntityTable":
        """With further rows, for some that the model has only the attributes of."""
        if not len(ids):
            return self
        old = self.entities
        new = Entities.of(np.zeros(len(ids), np.int64), attributes)
        profiles = Profiles.of(vstack([old.profiles.matrix(), new.profiles.matrix()], format="csr"))
        both = Entities(
            torch.cat([old.ids, new.ids]), torch.cat([old.profile, new.profile + len(old.profiles)]), profiles
        )
        return EntityTable(self.field, self.ids.append(ids), self.schema, both)

    def attributes(self, rows: np.ndarray) -> csr_matrix:
        return self.entities.take(torch.from_numpy(rows)).attributes()

    def rows(self, names: Iterable[str]) -> np.ndarray:
        """With 0 for an unknown id. An export that went through floats writes the id 25 as 25.0."""
        row = self._rows.get
        return np.array([row(name) or row(f"{name}.0", 0) for name in names], np.int64)

    def find(self, id: Any, kind: str) -> int:
        if not (row := self.rows([name := as_text(id)])[0]):
            raise UserError(f"The {kind} {name!r} is unknown to this model.")
        return int(row)
