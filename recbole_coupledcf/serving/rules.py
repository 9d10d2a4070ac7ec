"""A shop's rules: which items may be listed, and how many of a kind."""

import operator
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.scoring.lists import top_k
from recbole_coupledcf.serving.catalogue import Catalogue
from recbole_coupledcf.serving.ignored import known_rows
from recbole_coupledcf.serving.request import Request
from recbole_coupledcf.store.entity_table import as_ids

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = r"(.+?)(<=|>=|!=|==?|<|>)(.+)"  # a column, a relation and a value
_CAP = r"(.+):\s*0*([1-9]\d{0,8})"  # a column and a count
_DATE = r"\d{4}-\d\d-\d\d"
_LOOK_AHEAD = 4  # times k, for the items that a cap passes over
_MOST_VALUES_TO_SUGGEST_FROM = 10_000


@dataclass
class Rules:
    """A request's ``allowed``, ``blocked``, ``where`` and ``max_per``, as arrays over the catalogue."""

    offered: np.ndarray
    """A mask ``[items]`` of those that may be listed."""
    groups: csr_matrix | None
    """A mask ``[items, groups]`` of the capped groups that each item is in. A group is one value of one column."""
    caps: np.ndarray
    """How many items of each group a list may have."""

    @classmethod
    def of(cls, catalogue: Catalogue, request: Request, ignored: Counter[str]) -> "Rules":
        offered = _offered(catalogue, request, ignored)
        caps = _parsed_caps(request.max_per)
        if not caps:
            return cls(offered, None, np.zeros(0))

        columns = list(caps)
        groups, group_counts = catalogue.cached(("max_per", *columns), partial(_groups, catalogue, columns))
        return cls(offered, groups, np.repeat(list(caps.values()), group_counts))

    def best(self, scores: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The best scores and their items, both ``[lists, k]``, with -inf past the end of a short list."""
        if self.groups is None:
            top_scores, top_items = top_k(scores, k)
            return top_scores.cpu().numpy(), top_items.cpu().numpy()

        scores = scores.cpu()
        k = min(k, scores.shape[1])
        best_scores = np.full((len(scores), k), -np.inf)
        best_items = np.zeros((len(scores), k), np.int64)

        rankings = top_k(scores, _LOOK_AHEAD * k)[1].tolist()
        for row, ranking in enumerate(rankings):
            taken = self._within_caps(scores[row].numpy().copy(), ranking, k)
            best_scores[row, : len(taken)] = scores[row, taken]
            best_items[row, : len(taken)] = taken
        return best_scores.astype(scores.numpy().dtype), best_items

    def _within_caps(self, scores: np.ndarray, ranking: list[int], k: int) -> list[int]:
        """Go down the ranking, and take each item for which all its groups have room.

        ``ranking`` is only the start of the order of ``scores [items]``, which are overwritten if more is needed.
        """
        assert self.groups is not None
        offsets = self.groups.indptr
        groups = self.groups.indices
        room = self.caps.copy()
        taken: list[int] = []

        while True:
            for item in ranking:
                if len(taken) == k or scores[item] == -np.inf:
                    return taken
                item_groups = groups[offsets[item] : offsets[item + 1]]
                if room[item_groups].all():
                    room[item_groups] -= 1
                    taken.append(item)

            # Rank again, without the items that are taken or are in a full group.
            in_full_group = self.groups @ (room == 0)
            scores[taken] = -np.inf
            scores[in_full_group] = -np.inf
            _, next_items = top_k(torch.from_numpy(scores)[None], _LOOK_AHEAD * k)
            ranking = next_items[0].tolist()


def _offered(catalogue: Catalogue, request: Request, ignored: Counter[str]) -> np.ndarray:
    """A mask of the items that are allowed, are not blocked, and meet every condition."""
    offered = catalogue.offered.copy()
    if request.allowed is not None:
        allowed = np.zeros(len(offered), bool)
        allowed[known_rows(catalogue.items, request.allowed, "allowed", ignored, offered)] = True
        offered &= allowed
    if request.blocked is not None:
        offered[known_rows(catalogue.items, request.blocked, "blocked", ignored)] = False
    if request.where is not None:
        strict = request.unknown == "error"
        for condition in as_ids(request.where):
            offered &= catalogue.cached(("where", condition, strict), partial(_passes, catalogue, condition, strict))
    return offered


def _passes(catalogue: Catalogue, condition: str, strict: bool) -> np.ndarray:
    """A mask of the items that meet a condition. If ``strict``, a text that no item has is an error.

    An item passes if any of its values does. Under ``!=`` it passes if none is equal.
    """
    parts = re.fullmatch(_CONDITION, condition, re.DOTALL)
    if not parts:
        raise UserError(f"where takes a condition such as brand=Acme, brand!=A|B or price<20, not {condition!r}.")
    name, relation, text = map(str.strip, parts.groups())
    values = catalogue.column_values(name)
    alternatives = [part.strip() for part in text.split("|")]

    if relation in _COMPARISONS:
        compare = _COMPARISONS[relation]
        matches = compare(_as_numbers(values, condition), _as_number(text, condition))
    elif values.dtype == float:
        matches = values.isin([_as_number(part, condition) for part in alternatives])
    else:
        matches = values.isin([text, *alternatives])  # a value may hold a | itself
        if strict and not matches.any():
            raise unknown(f"value of {name}", text, map(str, values.unique()[:_MOST_VALUES_TO_SUGGEST_FROM]))

    has_match = np.zeros(len(catalogue.offered), bool)
    has_match[values.index[matches.to_numpy()]] = True
    return ~has_match if relation == "!=" else has_match


def _as_number(text: str, condition: str) -> float:
    """The number in a condition. A date counts in seconds, as it does at import."""
    try:
        is_date = re.match(_DATE, text)
        return pd.Timestamp(text).timestamp() if is_date else float(text)
    except ValueError:
        raise UserError(f"{condition!r} needs a number, or a date such as 2024-03-31, in place of {text!r}.") from None


def _as_numbers(values: pd.Series, condition: str) -> pd.Series:
    """A column's values as numbers, with dates in seconds and NaN for any other text."""
    if values.dtype == float:
        return values
    texts = values.astype("str")
    date_texts = texts.where(texts.str.match(_DATE))
    dates = pd.to_datetime(date_texts, format="ISO8601", utc=True, errors="coerce")
    seconds = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()

    numbers = pd.to_numeric(texts, errors="coerce").fillna(seconds)
    if numbers.isna().all():
        raise UserError(f"{condition!r} compares sizes, and that column holds no numbers. Use = or !=.")
    return numbers


def _parsed_caps(max_per: Any) -> dict[str, int]:
    """The cap of each column, from a mapping or from texts such as ``brand:2``."""
    if max_per is None:
        return {}
    if isinstance(max_per, Mapping):
        max_per = [f"{name}:{most}" for name, most in max_per.items()]

    caps = {}
    for text in as_ids(max_per):
        parts = re.fullmatch(_CAP, text)
        if not parts:
            raise UserError(f"max_per takes a column and a count of at least 1, such as brand:2, not {text!r}.")
        caps[parts[1].strip()] = int(parts[2])
    return caps


def _groups(catalogue: Catalogue, columns: list[str]) -> tuple[csr_matrix, list[int]]:
    """A mask ``[items, groups]`` with a group for each value of the ``columns``, and how many groups each has."""
    items = []
    groups = []
    group_counts: list[int] = []
    for name in columns:
        values = catalogue.column_values(name)
        codes, distinct = pd.factorize(values)
        items.append(values.index.to_numpy())
        groups.append(codes + sum(group_counts))
        group_counts.append(len(distinct))

    entry_items = np.concatenate(items)
    entry_groups = np.concatenate(groups)
    entries = np.ones(len(entry_items), bool)
    shape = (len(catalogue.offered), sum(group_counts))
    return csr_matrix((entries, (entry_items, entry_groups)), shape), group_counts
