"""Counting the ids and values in a request that the model cannot use."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.serving.request import Ids
from recbole_coupledcf.store.entity_table import EntityTable, as_ids

_DESCRIPTIONS = {
    "history": "Unknown items in the history, which were ignored",
    "allowed": "Unknown items in the allowed list, which were ignored",
    "blocked": "Unknown items in the blocked list, which were ignored",
    "events": "Events of unknown items, which were ignored",
    "values": "Unknown attribute values, which count as missing",
    "new_items": "New items that were skipped for an unknown attribute value",
    "skipped": "Lists that were skipped because the model knows nothing to go on",
    "popular": "Lists of popular items, given because the model knows nothing to go on",
}


def known_rows(
    items: EntityTable, ids: Ids, what: str, ignored: Counter[str], usable: np.ndarray | None = None
) -> np.ndarray:
    """The rows of the items that are known, or that the mask ``usable`` marks if there is one.

    The other ids are counted in ``ignored[what]``. If all are such, that is an error.
    """
    names = as_ids(ids)
    rows = items.rows(names)
    is_kept = rows > 0 if usable is None else usable[rows]
    known = rows[is_kept]

    if names and not len(known):
        problem = "took no part in training" if rows[0] else "is unknown to this model"
        more = f", and none of the other {len(names) - 1:,} can be used" if len(names) > 1 else ""
        raise UserError(f"{what}: the item {names[0]!r} {problem}{more}. Describe new ones with --new_items.")
    ignored[what] += len(rows) - len(known)
    return known


def sentences(ignored: Mapping[str, int]) -> list[str]:
    """A sentence for the user about each count."""
    return [f"{_DESCRIPTIONS[what]}: {count:,}." for what, count in ignored.items()]
