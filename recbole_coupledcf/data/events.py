"""The one record of what users did. Nothing in it is merged or dropped until a filter or the protocol decides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.tables.atomic import PART, Table
from recbole_coupledcf.tables.feedback import as_labels, groups_items, is_yes_or_no
from recbole_coupledcf.tables.infer import named_like

PADDING = "[PAD]"
VALUES = ("time", "label", "rating", "quantity", "basket", "part")


@dataclass(frozen=True)
class Events:
    """A row per event. ``users`` and ``items`` index the ids, which hold RecBole's padding and then the ids sorted.

    A column that the data lacks is None. ``part`` is the phase, in a split that came ready-made.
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
    def of(cls, table: Table, options: Options, names: Mapping[str, str]) -> "Events":
        """``names`` are the ``value_columns``."""
        frame = table.frame
        if PART in frame and not np.isin(frame[PART], (0, 1, 2)).all():
            raise UserError(
                f"{table.path}: the column {PART} holds 0 for training, 1 for validation or 2 for the test."
            )
        return cls.of_frame(frame, {"user": options.USER_ID_FIELD, "item": options.ITEM_ID_FIELD, **names})

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, names: Mapping[str, str]) -> "Events":
        """``names`` has the column of the ``user``, of the ``item`` and of any ``VALUES``."""
        (users, user_ids) = _numbered(frame[names["user"]])
        (items, item_ids) = _numbered(frame[names["item"]])
        readers: dict[str, Callable[[pd.Series], Any]] = {"basket": _basket_numbers, "time": np.asarray}
        columns = {role: readers.get(role, as_labels)(frame[names[role]]) for role in VALUES if role in names}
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
        keys = self.users * np.int64(len(self.item_ids))
        keys += self.items
        return keys

    def has_baskets(self) -> bool:
        """Whether a basket column groups any two items. One that only numbers the rows does not."""
        return self.basket is not None and groups_items(self.basket, self.users, self.items, self.basket > 0)

    def take(self, rows: np.ndarray) -> "Events":
        """A mask that marks every row copies nothing."""
        if rows.dtype == bool and rows.all():
            return self
        columns = {"users": self.users, "items": self.items, **self.values()}
        return Events(self.user_ids, self.item_ids, **{name: column[rows] for name, column in columns.items()})

    def renumbered_as(self, other: "Events") -> "Events":
        """Those of these events whose user and item ``other`` has, with its numbers for them."""
        users = other.user_ids.get_indexer(self.user_ids)[self.users]
        items = other.item_ids.get_indexer(self.item_ids)[self.items]
        same = replace(self, user_ids=other.user_ids, item_ids=other.item_ids, users=users, items=items)
        return same.take((users > 0) & (items > 0))

    def without_unused_ids(self) -> "Events":
        users, user_ids = _compact(self.users, self.user_ids)
        items, item_ids = _compact(self.items, self.item_ids)
        return replace(self, user_ids=user_ids, item_ids=item_ids, users=users, items=items)


def value_columns(table: Table, options: Options) -> dict[str, str]:
    """The table's column for each of the ``VALUES`` that it has. A rating of 1, 0 or -1 is the label too."""
    numbers = [name for name, kind in table.types.items() if kind == "float"]
    named = {"time": options.TIME_FIELD, "rating": options.RATING_FIELD, "part": PART}
    found = {role: name for role, name in named.items() if name in numbers}
    others = [name for name in table.types if name not in (options.USER_ID_FIELD, options.ITEM_ID_FIELD)]
    others = [name for name in others if name not in (options.unload_col or {}).get("inter", ())]

    def labels(names: list[str]) -> list[str]:
        return [name for name in names if name in others and as_labels(table.frame[name]) is not None]

    label = labels([options.LABEL_FIELD]) or labels(named_like("label", others))
    label = label or [name for name in labels([options.RATING_FIELD]) if is_yes_or_no(as_labels(table.frame[name]))]
    if len(label) > 1:
        raise UserError(f"{table.path}: the label could be {' or '.join(label)}. Choose with --LABEL_FIELD=NAME.")
    baskets = [name for name in named_like("basket", others) if not table.types[name].endswith("_seq")]
    for role, names in (("label", label), ("quantity", labels(named_like("quantity", others))), ("basket", baskets)):
        if names:
            found[role] = names[0]
    return found


def _numbered(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Number a column's values from 1 in sorted order. An empty cell is 0."""
    column = column.astype("category")
    order = column.cat.categories.argsort()
    numbers = np.zeros(len(order) + 1, np.int32)
    numbers[order] = np.arange(1, len(order) + 1)
    return numbers[column.cat.codes.to_numpy()], pd.Index([PADDING, *column.cat.categories[order]], dtype=object)


def _basket_numbers(column: pd.Series) -> np.ndarray:
    """From 1, in the order of the ids, by their value if all are numbers. An empty cell is 0."""
    numbers, ids = _numbered(column)
    values = pd.to_numeric(ids[1:].to_series(), errors="coerce")
    return numbers if values.isna().any() else np.r_[0, values.rank(method="first")].astype(np.int32)[numbers]


def _compact(numbers: np.ndarray, ids: pd.Index) -> tuple[np.ndarray, pd.Index]:
    used = np.bincount(numbers, minlength=len(ids)) > 0
    used[0] = True
    return (numbers, ids) if used.all() else ((used.cumsum(dtype=np.int32) - 1)[numbers], ids[used])
