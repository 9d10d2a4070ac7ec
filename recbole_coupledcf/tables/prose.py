"""Telling titles and descriptions from categories and codes."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
"""A character of a script that puts no spaces between words."""
_DESCRIBING = {"description", "desc", "summary", "synopsis", "overview", "abstract", "plot", "text", "bio", "about"}
_NAMING = {"title", "name", "headline"}


def name_words(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower())


def is_prose(name: str, cells: pa.Array, of_items: bool) -> bool:
    """Whether most of the cells, which are not empty, differ and have several words.

    A user's column must also be named like a description, since people's names and addresses look the same.
    """
    last = set(name_words(name)[-1:])  # brand_name is a name, and title_id is not
    named = bool(last & _DESCRIBING or (of_items and last & _NAMING))
    if not (named or of_items) or pc.count_distinct(cells).as_py() <= len(cells) / 2:
        return False
    sample = cells[:: max(1, len(cells) // 2000)]
    words = np.asarray(pc.count_substring_regex(sample, r"\S*\pL\pM*\pL\S*"))
    words = np.maximum(words, np.asarray(pc.count_substring_regex(sample, UNSPACED)) // 2)
    return bool((words >= (2 if named else 4)).mean() > 0.5)


def is_named_text(name: str) -> bool:
    return bool(set(name_words(name)[-1:]) & (_DESCRIBING | {"title", "headline"}))
