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

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LOOK_AHEAD = 4  # times k, for the items that a cap passes over


@dataclass
class Rules:
    """``groups [items, groups]`` says which capped groups each item is in, and ``caps`` how many each may have."""

    offered: np.ndarray
    groups: csr_matrix | None
    caps: np.ndarray

    @classmethod
    def of(cls, catalogue: Catalogue, request: Request, ignored: Counter[str]) -> "Rules":
        offered = catalogue.offered.copy()
        if request.allowed is not None:
            listed = np.zeros(len(offered), bool)
            listed[known_rows(catalogue.items, request.allowed, "allowed", ignored, offered)] = True
            offered &= listed
        if request.blocked is not None:
            offered[known_rows(catalogue.items, request.blocked, "blocked", ignored)] = False
        for text in as_ids(() if request.where is None else request.where):
            strict = request.unknown == "error"
            offered &= catalogue.kept(("where", text, strict), partial(_passes, catalogue, text, strict))
        if not (caps := _caps(request.max_per)):
            return cls(offered, None, np.zeros(0))
        groups, sizes = catalogue.kept(("max_per", *caps), partial(_groups, catalogue, list(caps)))
        return cls(offered, groups, np.repeat(list(caps.values()), sizes))

    def best(self, scores: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        """``[lists, k]`` scores and items, with -inf past the end of a short list."""
        if self.groups is None:
            found = top_k(scores, k)
            return found[0].cpu().numpy(), found[1].cpu().numpy()
        scores, k = scores.cpu(), min(k, scores.shape[1])
        values = np.full((len(scores), k), -np.inf)
        items = np.zeros((len(scores), k), np.int64)
        for row, ahead in enumerate(top_k(scores, _LOOK_AHEAD * k)[1].tolist()):
            taken = self._capped(scores[row].numpy().copy(), ahead, k)
            values[row, : len(taken)] = scores[row, taken]
            items[row, : len(taken)] = taken
        return values.astype(scores.numpy().dtype), items

    def _capped(self, scores: np.ndarray, ahead: list[int], k: int) -> list[int]:
        """Go down the ranking, and take each item for which all its groups have room."""
        assert self.groups is not None
        taken = list[int]()
        room = self.caps.copy()
        starts = self.groups.indptr
        groups = self.groups.indices
        while True:
            for item in ahead:
                if len(taken) == k or scores[item] == -np.inf:
                    return taken
                if room[own := groups[starts[item] : starts[item + 1]]].all():
                    room[own] -= 1
                    taken.append(item)
            scores[taken] = scores[self.groups @ (room == 0)] = -np.inf
            ahead = top_k(torch.from_numpy(scores)[None], _LOOK_AHEAD * k)[1][0].tolist()


def _number(text: str, condition: str) -> float:
    """A date counts in seconds, as it does at import."""
    try:
        is_date = re.match(r"\d{4}-\d\d-\d\d", text)
        return pd.Timestamp(text).timestamp() if is_date else float(text)
    except ValueError:
        raise UserError(f"{condition!r} needs a number, or a date such as 2024-03-31, in place of {text!r}.") from None


def _numbers(cells: pd.Series, condition: str) -> pd.Series:
    if cells.dtype == float:
        return cells
    texts = cells.astype("str")
    dates = pd.to_datetime(
        texts.where(texts.str.match(r"\d{4}-\d\d-\d\d")), format="ISO8601", utc=True, errors="coerce"
    )
    numbers = pd.to_numeric(texts, errors="coerce").fillna((dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds())
    if numbers.isna().all():
        raise UserError(f"{condition!r} compares sizes, and that column holds no numbers. Use = or !=.")
    return numbers


def _passes(catalogue: Catalogue, condition: str, strict: bool) -> np.ndarray:
    """An item passes if any of its values does. Under ``!=`` it passes if none is equal."""
    if not (parts := re.fullmatch(r"(.+?)(<=|>=|!=|==?|<|>)(.+)", condition, re.S)):
        raise UserError(f"where takes a condition such as brand=Acme, brand!=A|B or price<20, not {condition!r}.")
    name, relation, text = (part.strip() for part in parts.groups())
    cells = catalogue.cells(name)
    texts = [text, *(part.strip() for part in text.split("|"))]
    if relation in _ORDERS:
        matches = _ORDERS[relation](_numbers(cells, condition), _number(text, condition))
    elif cells.dtype == float:
        matches = cells.isin([_number(part, condition) for part in texts[1:]])
    elif not (matches := cells.isin(texts)).any() and strict:
        raise unknown(f"value of {name}", text, map(str, cells.unique()[:10_000]))
    passes = np.zeros(len(catalogue.offered), bool)
    passes[cells.index[matches.to_numpy()]] = True
    return ~passes if relation == "!=" else passes


def _caps(given: Any) -> dict[str, int]:
    texts = [f"{name}:{most}" for name, most in given.items()] if isinstance(given, Mapping) else given
    caps = {}
    for text in as_ids(() if texts is None else texts):
        if not (parts := re.fullmatch(r"(.+):\s*0*([1-9]\d{0,8})", text)):
            raise UserError(f"max_per takes a column and a count of at least 1, such as brand:2, not {text!r}.")
        caps[parts[1].strip()] = int(parts[2])
    return caps


def _groups(catalogue: Catalogue, names: list[str]) -> tuple[csr_matrix, list[int]]:
    rows = []
    columns = []
    sizes = list[int]()
    for name in names:
        cells = catalogue.cells(name)
        codes, values = pd.factorize(cells)
        rows.append(cells.index.to_numpy())
        columns.append(codes + sum(sizes))
        sizes.append(len(values))
    places = np.concatenate(rows), np.concatenate(columns)
    return csr_matrix((np.ones(len(places[0]), bool), places), (len(catalogue.offered), sum(sizes))), sizes
