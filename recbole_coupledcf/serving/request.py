"""What can be asked of a saved model. The command line, Python and HTTP all fill in the same fields."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.io.sources import Source
from recbole_coupledcf.serving.ids import EntityTable, as_ids

Ids = Iterable[Any] | str | int | None
_CHOICES = {"exclude": ("all", "history", "none"), "unknown": ("error", "fallback", "skip")}
_IGNORED = {
    "history": "Unknown items in the history, which were ignored",
    "allowed": "Unknown items in the allowed list, which were ignored",
    "blocked": "Unknown items in the blocked list, which were ignored",
    "events": "Events of unknown items, which were ignored",
    "values": "Unknown attribute values, which count as missing",
    "new_items": "New items that were skipped for an unknown attribute value",
    "skipped": "Lists that were skipped because the model knows nothing to go on",
    "popular": "Lists of popular items, given because the model knows nothing to go on",
}


@dataclass
class Request:
    """docs/recommend.md describes each field under the name of its option."""

    users: Ids = None
    k: int = 10
    everyone: bool = False
    """With ``events``, list all users and not only those who have one."""
    history: Ids = None
    events: Source | None = None
    attributes: Mapping[str, Any] | None = None
    similar_to: Ids = None
    new_items: Source | None = None
    allowed: Ids = None
    blocked: Ids = None
    where: Iterable[str] | str | None = None
    max_per: Mapping[str, int] | Iterable[str] | str | None = None
    exclude: str | None = None
    unknown: str = "error"
    titles: bool = False
    why: bool = False
    encoding: str | None = None
    event_columns: Mapping[str, Any] = field(default_factory=dict)
    """Options of ``data import`` for reading ``events``, such as ``user_column``."""

    def __post_init__(self) -> None:
        if isinstance(self.k, bool) or not isinstance(self.k, int | np.integer) or self.k < 1:
            raise UserError(f"k must be a whole number of at least 1, not {self.k!r}.")
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices and (value is not None or name != "exclude"):
                raise unknown(f"value of {name}", value, choices)
        for one, others in (
            ("similar_to", ("users", "history", "events", "attributes")),
            ("attributes", ("users", "events")),
            ("history", ("events",)),
        ):
            for other in others:
                if getattr(self, one) is not None and getattr(self, other) is not None:
                    raise UserError(f"Give either {other} or {one}, not both.")
        if self.why and self.similar_to is not None:
            raise UserError("why explains a user's list, so it cannot go with similar_to.")


def known_rows(
    items: EntityTable, ids: Ids, what: str, ignored: Counter[str], usable: np.ndarray | None = None
) -> np.ndarray:
    """The rows of the items that are known and ``usable``. The others are counted, unless there are only such."""
    rows = items.rows(names := as_ids(ids))
    known = rows[rows > 0 if usable is None else usable[rows]]
    if names and not len(known):
        problem = "took no part in training" if rows[0] else "is unknown to this model"
        more = f", and none of the other {len(names) - 1:,} can be used" * (len(names) > 1)
        raise UserError(f"{what}: the item {names[0]!r} {problem}{more}. Describe new ones with --new_items.")
    ignored[what] += len(rows) - len(known)
    return known


def sentences(ignored: Mapping[str, int]) -> list[str]:
    return [f"{_IGNORED[what]}: {count:,}." for what, count in ignored.items()]
