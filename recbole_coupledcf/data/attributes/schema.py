"""How each attribute becomes columns of numbers, fitted once and stored with the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from recbole_coupledcf.data.attributes.text import OFFLINE, TextEncoder, as_texts
from recbole_coupledcf.errors import unknown

_KNOTS = 129  # a rank scale is piecewise linear between this many quantiles
_RARE = 0.01  # values rarer than this are left out of an attribute's average, to keep it sparse


def token_cells(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """The row and the text of each distinct value in each cell of a token or token_seq column."""
    cells = column.astype(object).reset_index(drop=True).explode().dropna()
    pairs = pd.DataFrame({"row": cells.index, "value": cells.to_numpy()}).drop_duplicates()
    return pairs["row"].to_numpy(np.int64), pd.Index(pairs["value"], dtype=object)


def number_cells(column: pd.Series, length: int | None = None) -> np.ndarray:
    """``[rows, length]`` from a float or float_seq column, with NaN for what is missing."""
    if column.dtype != object and (length or 1) == 1:
        return column.to_numpy(np.float64, na_value=np.nan)[:, None]
    cells = [np.atleast_1d(np.nan if cell is None else cell) for cell in column]
    numbers = np.full((len(cells), length or max(map(len, cells), default=1) or 1), np.nan)
    for row, cell in zip(numbers, cells, strict=True):
        row[: len(cell)] = cell[: len(row)]
    return numbers


def _rank_scale(numbers: np.ndarray) -> list[list[float]]:
    """Knots ``[inputs, outputs]`` that map each number to its rank in [0, 1], so that skew flattens nothing."""
    ordered = np.sort(numbers[~np.isnan(numbers)])
    if not len(ordered) or ordered[0] == ordered[-1]:
        return [[0.0], [0.5]]
    knots = np.unique(ordered[np.linspace(0, len(ordered) - 1, _KNOTS).round().astype(int)])
    ranks = np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")
    return [knots.tolist(), ((ranks - ranks[0]) / (ranks[-1] - ranks[0])).tolist()]


@dataclass(frozen=True)
class Encoding:
    """The choices that options make about how attributes become numbers."""

    ranks_vectors: bool = False
    text_encoder: str = OFFLINE
    text_size: int = 256


@dataclass
class Attribute:
    """A column per token in ``values``, or per position in ``scales``; then one for "missing" if training had any.

    A vector has a ``factor`` for all its positions, which keeps its angles and distances. Its ``scales`` then hold only
    what stands in for a missing number. A text is the vector that ``text`` makes of it.
    """

    name: str
    type: str
    values: list[str] = field(default_factory=list)
    scales: list[list[list[float]]] = field(default_factory=list)
    has_missing: bool = False
    average: list[float] = field(default_factory=list)
    factor: float | None = None
    text: TextEncoder | None = None

    @classmethod
    def fit(cls, name: str, type: str, column: pd.Series, encoding: Encoding) -> "Attribute":
        attribute = cls(name, type)
        if type == "text":
            attribute.text = TextEncoder.fit(column, encoding.text_encoder, encoding.text_size)
            attribute.factor = 1.0
            attribute.scales = [[[0.0], [0.0]]] * attribute.text.size
        elif type == "float_seq" and not encoding.ranks_vectors and (numbers := number_cells(column)).shape[1] > 1:
            present = pd.DataFrame(numbers)
            attribute.factor = float((present**2).mean().sum() or 1) ** -0.5  # a typical vector gets length 1
            attribute.scales = [[[0.0], [mean * attribute.factor]] for mean in present.mean().fillna(0).tolist()]
        elif attribute.is_numeric:
            attribute.scales = [_rank_scale(position) for position in number_cells(column).T]
        else:
            attribute.values = sorted(token_cells(column)[1].unique())
        attribute.has_missing = bool(attribute.cells(column)[1].any())
        average = np.asarray(attribute.encode(column).mean(0)).ravel()
        attribute.average = np.where(abs(average) < _RARE, 0, average).tolist()
        return attribute

    @property
    def is_numeric(self) -> bool:
        """Whether its columns hold numbers, and not one value each."""
        return not self.type.startswith("token")

    @property
    def width(self) -> int:
        return len(self.values) + len(self.scales) + self.has_missing

    def scaled(self, column: pd.Series) -> np.ndarray:
        """``[rows, positions]``, with NaN for what is missing."""
        numbers = self.text.vectors(column) if self.text else number_cells(column, len(self.scales))
        if self.factor:
            return numbers * self.factor
        ranks = [np.interp(position, x, y) for position, (x, y) in zip(numbers.T, self.scales, strict=True)]
        return np.where(np.isnan(numbers), np.nan, np.stack(ranks, 1))

    def cells(self, column: pd.Series) -> tuple[sparse.csr_matrix, np.ndarray]:
        """The columns of values or positions, and which rows are missing."""
        if self.is_numeric:
            scaled = self.scaled(column)
            usual = [outputs[0] for _, outputs in self.scales] if self.factor else 0.5
            return sparse.csr_matrix(np.where(np.isnan(scaled), usual, scaled)), np.isnan(scaled).all(1)
        rows, tokens = token_cells(column)
        codes = pd.Index(self.values, dtype=object).get_indexer(tokens)
        rows = rows[codes >= 0]
        codes = codes[codes >= 0]
        cells = sparse.csr_matrix((np.ones(len(rows)), (rows, codes)), shape=(len(column), len(self.values)))
        return cells, np.diff(cells.indptr) == 0

    def encode(self, column: pd.Series) -> sparse.csr_matrix:
        """``[rows, width]``. Unknown tokens count as missing; if training had none missing, the average stands in."""
        cells, missing = self.cells(column)
        flags = sparse.csr_matrix(missing[:, None].astype(np.float64))
        if self.has_missing:
            return sparse.hstack([cells, flags], format="csr")
        if missing.any() and not self.is_numeric:
            return cells + flags @ sparse.csr_matrix([self.average])
        return cells

    def describe(self, column: pd.Series) -> dict[str, Any]:
        if self.text:
            distinct = len(set(as_texts(column)) - {""})
            values = f"{self.text.size} numbers from {self.text.name}"
        elif self.is_numeric:
            numbers = pd.Series(number_cells(column).ravel()).dropna()
            distinct = numbers.nunique()
            values = f"{numbers.min():g} to {numbers.max():g}, median {numbers.median():g}"
        else:
            counts = token_cells(column)[1].value_counts()
            distinct = len(counts)
            values = ", ".join([*(token[:20] for token in counts.index[:5]), "..."][: len(counts)])
        missing = f"{self.cells(column)[1].mean():.1%}"
        return {"attribute": self.name, "type": self.type, "distinct": distinct, "missing": missing, "values": values}


@dataclass
class Schema:
    """The attributes of users, or of items, in the order of their columns."""

    attributes: list[Attribute]

    @classmethod
    def fit(cls, frame: pd.DataFrame, types: Mapping[str, str], encoding: Encoding | None = None) -> "Schema":
        return cls([Attribute.fit(name, type, frame[name], encoding or Encoding()) for name, type in types.items()])

    @classmethod
    def from_json(cls, entries: Sequence[dict[str, Any]], projections: Mapping[str, np.ndarray]) -> "Schema":
        attributes = [Attribute(**entry) for entry in entries]
        for number, (attribute, entry) in enumerate(zip(attributes, entries, strict=True)):
            if text := entry.get("text"):
                attribute.text = TextEncoder(**text, projection=projections[str(number)])
        return cls(attributes)

    def to_json(self) -> list[dict[str, Any]]:
        """Everything but the ``projections``."""
        entries = [{key: value for key, value in vars(each).items() if value is not None} for each in self.attributes]
        for entry in entries:
            if text := entry.get("text"):
                entry["text"] = {"name": text.name, "terms": text.terms, "probe": text.probe}
        return entries

    def projections(self) -> dict[str, np.ndarray]:
        """Those of the texts' encoders, by the attribute's number."""
        return {str(number): each.text.projection for number, each in enumerate(self.attributes) if each.text}

    @property
    def names(self) -> list[str]:
        return [attribute.name for attribute in self.attributes]

    def __getitem__(self, name: str) -> Attribute:
        if name not in self.names:
            raise unknown("attribute", name, self.names)
        return self.attributes[self.names.index(name)]

    def columns(self, name: str) -> slice:
        start = sum(attribute.width for attribute in self.attributes[: self.names.index(name)])
        return slice(start, start + self[name].width)

    def encode(self, frame: pd.DataFrame) -> sparse.csr_matrix:
        """``[rows, width]``. An attribute that ``frame`` lacks is missing in every row."""
        frame = frame.reindex(columns=self.names)
        parts = [sparse.csr_matrix((len(frame), 0)), *(each.encode(frame[each.name]) for each in self.attributes)]
        matrix = sparse.hstack(parts, format="csr", dtype=np.float32)
        matrix.eliminate_zeros()
        return matrix
