"""The one record of what users did. Nothing in it is merged or dropped until a filter or the protocol decides."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recbole_coupledcf.io.atomic import Table
from recbole_coupledcf.io.infer import named_like
from recbole_coupledcf.options.schema import Options

PADDING = "[PAD]"
VALUES = ("time", "label", "rating", "quantity", "basket", "part")


@dataclass(frozen=True)
class Events:
    """A row per event. ``users`` and ``items`` index the ids, which hold RecBole's padding and then the ids sorted.

    A column that the data lacks is None. ``part`` numbers the files of a split that came ready-made.
    """

    user_ids: pd.Index
    item_ids: pd.Index
    users: np.ndarray
    items: np.ndarray
    time: np.ndarray | None = None
    label: np.ndarray | None = None
    rating: np.ndarray | None = None
    quantity: np.ndarray | None = None
    basket: np.ndarray | None = None
    part: np.ndarray | None = None

    @classmethod
    def of(cls, table: Table, options: Options) -> "Events":
        frame = table.frame
        users, user_ids = _numbered(frame[options.USER_ID_FIELD])
        items, item_ids = _numbered(frame[options.ITEM_ID_FIELD])
        columns = {
            role: _numbered(frame[name])[0] if table.types[name] == "token" else frame[name].to_numpy()
            for role, name in value_columns(table, options).items()
        }
        return cls(user_ids, item_ids, users, items, **columns)

    def __len__(self) -> int:
        return len(self.users)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_ids), len(self.item_ids)

    def values(self) -> dict[str, np.ndarray]:
        """The columns that are present, other than the user and the item."""
        return {name: column for name in VALUES if (column := getattr(self, name)) is not None}

    def pair_keys(self) -> np.ndarray:
        """A number for each event that only those of the same user and item share."""
        return self.users.astype(np.int64) * len(self.item_ids) + self.items

    def take(self, rows: np.ndarray) -> "Events":
        columns = {"users": self.users, "items": self.items, **self.values()}
        return Events(self.user_ids, self.item_ids, **{name: column[rows] for name, column in columns.items()})

    def without_unused_ids(self) -> "Events":
        users, user_ids = _compact(self.users, self.user_ids)
        items, item_ids = _compact(self.items, self.item_ids)
        return replace(self, user_ids=user_ids, item_ids=item_ids, users=users, items=items)


def value_columns(table: Table, options: Options) -> dict[str, str]:
    """The table's column for each of the ``VALUES`` that it has."""
    numbers = [name for name, kind in table.types.items() if kind == "float"]
    named = {"time": options.TIME_FIELD, "label": options.LABEL_FIELD, "rating": options.RATING_FIELD, "part": "_part"}
    found = {role: name for role, name in named.items() if name in numbers}
    tokens = [name for name, kind in table.types.items() if kind == "token"]
    for role, names in (("quantity", numbers), ("basket", tokens + numbers)):
        if matches := named_like(role, names):
            found[role] = matches[0]
    return found


def _numbered(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Number a categorical column's values from 1 in sorted order. An empty cell is 0."""
    order = column.cat.categories.argsort()
    numbers = np.zeros(len(order) + 1, np.int32)
    numbers[order] = np.arange(1, len(order) + 1)
    return numbers[column.cat.codes.to_numpy()], pd.Index([PADDING, *column.cat.categories[order]], dtype=object)


def _compact(numbers: np.ndarray, ids: pd.Index) -> tuple[np.ndarray, pd.Index]:
    used = np.bincount(numbers, minlength=len(ids)) > 0
    used[0] = True
    return (numbers, ids) if used.all() else ((used.cumsum(dtype=np.int32) - 1)[numbers], ids[used])
