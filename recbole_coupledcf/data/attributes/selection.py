"""Which columns of an attribute file can help a model."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_coupledcf.data.attributes.schema import number_values, token_values
from recbole_coupledcf.data.attributes.text import as_texts, shares_words
from recbole_coupledcf.tables.prose import is_prose

EMPTY = "it is empty"
_ONE_VALUE = "it has one value"


def holds_prose(name: str, column: pd.Series, side: str) -> bool:
    """Whether a column of tokens is really free text, such as titles."""
    texts = [text for text in as_texts(column) if text]
    return is_prose(name, pa.array(texts, pa.large_string()), side == "item")


def why_useless_text(column: pd.Series, counts_words: bool) -> str | None:
    """The reason that a column cannot help as text, or None. ``counts_words`` says that the encoder is TF-IDF."""
    distinct = set(as_texts(column)) - {""}
    if not distinct:
        return EMPTY
    if len(distinct) == 1:
        return _ONE_VALUE
    if counts_words and not shares_words(column):
        return "its texts share no word"
    return None


def why_useless(column: pd.Series, type: str) -> str | None:
    """The reason that a column cannot help, or None."""
    if type.startswith("float"):
        return _why_useless_numbers(column)
    return _why_useless_tokens(column, type)


def _why_useless_numbers(column: pd.Series) -> str | None:
    numbers = pd.DataFrame(number_values(column))
    if numbers.isna().all(axis=None):
        return EMPTY
    if len(numbers.drop_duplicates()) == 1:
        return _ONE_VALUE
    return None


def _why_useless_tokens(column: pd.Series, type: str) -> str | None:
    rows, tokens = token_values(column)
    if not len(rows):
        return EMPTY
    codes, _ = pd.factorize(tokens)
    counts = np.bincount(codes)
    if (counts == len(column)).all():
        return _ONE_VALUE

    # Nothing is learned about others from a value that only one user or item has.
    rows_with_a_unique_value = len(np.unique(rows[counts[codes] == 1]))
    rows_with_any_value = len(np.unique(rows))
    if rows_with_a_unique_value <= rows_with_any_value / 2:
        return None
    if type == "token":
        return "it is near-unique, like an id"
    return "it is free text, with words that no other row has"


def find_title(types: Mapping[str, str]) -> str | None:
    """The text column that most likely names an item."""
    texts = [name for name, type in types.items() if not type.startswith("float")]
    for word in ("title", "name"):
        for name in texts:
            if word in re.split(r"[\W_]+", name.lower()):
                return name
    return None
