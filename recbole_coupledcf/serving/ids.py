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
    def _rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.ids) if row}

    def followed_by(self, ids: pd.Index, attributes: csr_matrix) -> "EntityTable":
        """With further rows, for some that the model has only the attributes of."""
        if not len(ids):
            return self
        old, new = self.entities, Entities.of(np.zeros(len(ids), np.int64), attributes)
        profiles = Profiles.of(vstack([old.profiles.matrix(), new.profiles.matrix()], format="csr"))
        both = Entities(
            torch.cat([old.ids, new.ids]), torch.cat([old.profile, new.profile + len(old.profiles)]), profiles
        )
        return EntityTable(self.field, self.ids.append(ids), self.schema, both)

    def find(self, ids: Any, kind: str) -> np.ndarray:
        """The rows of one id or several."""
        names = [as_text(name) for name in ([ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else ids)]
        # An export that went through floats writes the id 25 as 25.0.
        names = [f"{name}.0" if name not in self._rows and f"{name}.0" in self._rows else name for name in names]
        if absent := [name for name in names if name not in self._rows]:
            more = f" So are {len(absent) - 1:,} more." if len(absent) > 1 else ""
            option = "--attributes" if kind == "user" else "--new_items"
            raise UserError(
                f"The {kind} {absent[0]!r} is unknown to this model.{more} Describe a new one with {option}."
            )
        return np.array([self._rows[name] for name in names], np.int64)
