"""The one record of what users did. Nothing in it is merged or dropped until a filter or the protocol decides."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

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
    """The interactions as columns, with a row per event.

    ``users`` and ``items`` index the ids, which hold RecBole's padding and then the ids sorted. A column that the data
    lacks is None. ``part`` is the phase, in a split that came ready-made.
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
        """The events of a table of interactions. ``names`` are its ``value_columns``."""
        frame = table.frame
        if PART in frame and not np.isin(frame[PART], (0, 1, 2)).all():
            raise UserError(
                f"{table.path}: the column {PART} holds 0 for training, 1 for validation or 2 for the test."
            )
        return cls.of_frame(frame, {"user": options.USER_ID_FIELD, "item": options.ITEM_ID_FIELD, **names})

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, names: Mapping[str, str]) -> "Events":
        """The events of a frame. ``names`` has the column of the ``user``, of the ``item`` and of any ``VALUES``."""
        users, user_ids = _numbered(frame[names["user"]])
        items, item_ids = _numbered(frame[names["item"]])
        columns = {role: _read_values(role, frame[names[role]]) for role in VALUES if role in names}
        return cls(user_ids, item_ids, users, items, **columns)

    def __len__(self) -> int:
        return len(self.users)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of users and of items, each with the padding."""
        return len(self.user_ids), len(self.item_ids)

    def values(self) -> dict[str, np.ndarray]:
        """The columns that are present, other than the user and the item."""
        columns = {name: getattr(self, name) for name in VALUES}
        return {name: column for name, column in columns.items() if column is not None}

    def pair_keys(self) -> np.ndarray:
        """A number for each event that only those of the same user and item share."""
        keys = self.users * np.int64(len(self.item_ids))
        keys += self.items
        return keys

    def has_baskets(self) -> bool:
        """Whether a basket column groups any two items. One that only numbers the rows does not."""
        return self.basket is not None and groups_items(self.basket, self.users, self.items, self.basket > 0)

    def take(self, rows: np.ndarray) -> "Events":
        """The events that a mask or some positions pick. A mask that marks every row copies nothing."""
        if rows.dtype == bool and rows.all():
            return self
        columns = {"users": self.users, "items": self.items, **self.values()}
        return Events(self.user_ids, self.item_ids, **{name: column[rows] for name, column in columns.items()})

    def renumbered_as(self, other: "Events") -> "Events":
        """Those of these events whose user and item ``other`` has, with its numbers for them."""
        users = other.user_ids.get_indexer(self.user_ids)[self.users]
        items = other.item_ids.get_indexer(self.item_ids)[self.items]
        renumbered = replace(self, user_ids=other.user_ids, item_ids=other.item_ids, users=users, items=items)
        return renumbered.take((users > 0) & (items > 0))

    def without_unused_ids(self) -> "Events":
        """The same events, renumbered without the users and items that have none."""
        users, user_ids = _compact(self.users, self.user_ids)
        items, item_ids = _compact(self.items, self.item_ids)
        return replace(self, user_ids=user_ids, item_ids=item_ids, users=users, items=items)


def value_columns(table: Table, options: Options) -> dict[str, str]:
    """The table's column for each of the ``VALUES`` that it has. A rating of 1, 0 or -1 is the label too."""
    found = {}
    for role, name in (("time", options.TIME_FIELD), ("rating", options.RATING_FIELD), ("part", PART)):
        if table.types.get(name) == "float":
            found[role] = name

    unloaded = (options.unload_col or {}).get("inter", ())
    ids = (options.USER_ID_FIELD, options.ITEM_ID_FIELD)
    eligible = [name for name in table.types if name not in ids and name not in unloaded]

    labels = _label_columns(table, eligible, options)
    if len(labels) > 1:
        raise UserError(f"{table.path}: the label could be {' or '.join(labels)}. Choose with --LABEL_FIELD=NAME.")
    quantities = [name for name in named_like("quantity", eligible) if _holds_labels(table, name)]
    baskets = [name for name in named_like("basket", eligible) if not table.types[name].endswith("_seq")]
    for role, names in (("label", labels), ("quantity", quantities), ("basket", baskets)):
        if names:
            found[role] = names[0]
    return found


def _label_columns(table: Table, eligible: list[str], options: Options) -> list[str]:
    """The columns that could be the label: ``LABEL_FIELD``, or else those named like one, or else the rating."""
    if options.LABEL_FIELD in eligible and _holds_labels(table, options.LABEL_FIELD):
        return [options.LABEL_FIELD]

    named = [name for name in named_like("label", eligible) if _holds_labels(table, name)]
    if named:
        return named

    if options.RATING_FIELD in eligible:
        ratings = as_labels(table.frame[options.RATING_FIELD])
        if ratings is not None and is_yes_or_no(ratings):
            return [options.RATING_FIELD]
    return []


def _holds_labels(table: Table, name: str) -> bool:
    """Whether a column holds numbers, or words such as yes and no that stand for them."""
    return as_labels(table.frame[name]) is not None


def _read_values(role: str, column: pd.Series) -> np.ndarray | None:
    """A column as ``Events`` holds that one of the ``VALUES``."""
    if role == "basket":
        return _basket_numbers(column)
    if role == "time":
        return np.asarray(column)
    return as_labels(column)


def _numbered(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's number, from 1 in the sorted order of the values, and the value of each number. Missing is 0."""
    column = column.astype("category")
    order = column.cat.categories.argsort()
    numbers = np.zeros(len(order) + 1, np.int32)  # the last is for the code -1 of a missing value
    numbers[order] = np.arange(1, len(order) + 1)
    ids = pd.Index([PADDING, *column.cat.categories[order]], dtype=object)
    return numbers[column.cat.codes.to_numpy()], ids


def _basket_numbers(column: pd.Series) -> np.ndarray:
    """Each row's basket, from 1 in the order of the ids, by their value if all are numbers. Missing is 0."""
    numbers, ids = _numbered(column)
    values = pd.to_numeric(ids[1:].to_series(), errors="coerce")
    if values.isna().any():
        return numbers
    ranks = np.r_[0, values.rank(method="first")].astype(np.int32)
    return ranks[numbers]


def _compact(numbers: np.ndarray, ids: pd.Index) -> tuple[np.ndarray, pd.Index]:
    """The ``numbers`` and the ``ids`` that they index, renumbered without the ids that none of them names."""
    used = np.bincount(numbers, minlength=len(ids)) > 0
    used[0] = True  # the padding
    if used.all():
        return numbers, ids
    new_numbers = used.cumsum(dtype=np.int32) - 1
    return new_numbers[numbers], ids[used]
