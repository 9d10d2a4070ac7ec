"""Which columns of an attribute file can help a model."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_coupledcf.data.attributes.schema import number_cells, token_cells
from recbole_coupledcf.data.attributes.text import as_texts, shares_words
from recbole_coupledcf.tables.prose import is_prose


def holds_prose(name: str, column: pd.Series, side: str) -> bool:
    return is_prose(name, pa.array(list(filter(None, as_texts(column))), pa.large_string()), side == "item")


def why_useless_text(column: pd.Series, counts_words: bool) -> str | None:
    if len(distinct := set(as_texts(column)) - {""}) < 2:
        return "it has one value" if distinct else "it is empty"
    return "its texts share no word" if counts_words and not shares_words(column) else None


def why_useless(column: pd.Series, type: str) -> str | None:
    """The reason that a column cannot help, or None."""
    if type.startswith("float"):
        numbers = pd.DataFrame(number_cells(column))
        if numbers.isna().all(axis=None):
            return "it is empty"
        return "it has one value" if len(numbers.drop_duplicates()) == 1 else None
    rows, tokens = token_cells(column)
    if not len(rows):
        return "it is empty"
    codes = pd.factorize(tokens)[0]
    counts = np.bincount(codes)
    if (counts == len(column)).all():
        return "it has one value"
    # Nothing is learned about others from a value that only one user or item has.
    if len(np.unique(rows[counts[codes] == 1])) > len(np.unique(rows)) / 2:
        return (
            "it is near-unique, like an id" if type == "token" else "it is free text, with words that no other row has"
        )
    return None


def find_title(types: Mapping[str, str]) -> str | None:
    """The text column that most likely names an item."""
    texts = [name for name, type in types.items() if not type.startswith("float")]
    matches = (name for word in ("title", "name") for name in texts if word in re.split(r"[\W_]+", name.lower()))
    return next(matches, None)
