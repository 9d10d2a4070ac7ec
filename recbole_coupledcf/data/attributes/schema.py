"""How each attribute becomes columns of numbers, fitted once and stored with the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from recbole_coupledcf.data.attributes.text import TFIDF, TextEncoder, as_texts
from recbole_coupledcf.errors import unknown

_KNOTS = 129  # a rank scale is piecewise linear between this many quantiles
_RARE = 0.01  # values rarer than this are left out of an attribute's average, to keep it sparse
_MIDDLE_RANK = 0.5  # for a number that is missing, or that has no others to be ranked among
_SHOWN_TOKENS = 5  # in the description of an attribute
_SHOWN_CHARACTERS = 20  # of each of those


def token_values(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """The row and the text of each token in a token or token_seq column. One that a row repeats counts once."""
    tokens = column.astype(object).reset_index(drop=True).explode().dropna()
    pairs = pd.DataFrame({"row": tokens.index, "value": tokens.to_numpy()}).drop_duplicates()
    return pairs["row"].to_numpy(np.int64), pd.Index(pairs["value"], dtype=object)


def number_values(column: pd.Series, length: int | None = None) -> np.ndarray:
    """``[rows, length]``: the numbers of a float or float_seq column, with NaN for what is missing.

    By default the length is that of the longest value.
    """
    if column.dtype != object and (length or 1) == 1:
        return column.to_numpy(np.float64, na_value=np.nan)[:, None]

    vectors = [np.atleast_1d(np.nan if value is None else value) for value in column]
    if not length:
        longest = max(map(len, vectors), default=0)
        length = max(longest, 1)
    numbers = np.full((len(vectors), length), np.nan)
    for row, vector in zip(numbers, vectors, strict=True):
        row[: len(vector)] = vector[:length]
    return numbers


def _rank_scale(numbers: np.ndarray) -> list[list[float]]:
    """Knots ``[inputs, outputs]`` that map each number to its rank in [0, 1], so that skew flattens nothing."""
    ordered = np.sort(numbers[~np.isnan(numbers)])
    if not len(ordered) or ordered[0] == ordered[-1]:
        return [[0.0], [_MIDDLE_RANK]]

    positions = np.linspace(0, len(ordered) - 1, _KNOTS).round().astype(int)
    knots = np.unique(ordered[positions])
    # Twice the middle rank of the numbers that equal each knot.
    ranks = np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")
    outputs = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
    return [knots.tolist(), outputs.tolist()]


@dataclass(frozen=True)
class Encoding:
    """The choices that options make about how attributes become numbers."""

    ranks_vectors: bool = False
    text_encoder: str = TFIDF
    text_size: int = 256


@dataclass
class Attribute:
    """The fitted encoding of one attribute.

    It has a column per token in ``values``, or per position in ``scales``; then one for "missing" if training had any.
    ``average`` is the mean of those columns in training.

    A vector has a ``factor`` for all its positions, which keeps its angles and distances. Its ``scales`` then hold only
    what is imputed for a missing number. A text is the vector that ``text`` makes of it.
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
        """Learn the vocabulary, the scales or the text encoder from training's values."""
        attribute = cls(name, type)
        if type == "text":
            attribute.text = TextEncoder.fit(column, encoding.text_encoder, encoding.text_size)
            attribute.factor = 1.0
            attribute.scales = [[[0.0], [0.0]]] * attribute.text.size
        elif attribute.is_numeric:
            attribute._fit_scales(number_values(column), encoding)
        else:
            _, tokens = token_values(column)
            attribute.values = sorted(tokens.unique())

        attribute.has_missing = bool(attribute._missing(column).any())
        average = np.asarray(attribute.encode(column).mean(0)).ravel()
        attribute.average = np.where(abs(average) < _RARE, 0, average).tolist()
        return attribute

    def _fit_scales(self, numbers: np.ndarray, encoding: Encoding) -> None:
        """Learn a rank scale for each position of ``[rows, positions]`` numbers, or one factor for a whole vector."""
        is_vector = self.type == "float_seq" and numbers.shape[1] > 1
        if not is_vector or encoding.ranks_vectors:
            self.scales = [_rank_scale(position) for position in numbers.T]
            return

        frame = pd.DataFrame(numbers)  # whose means skip what is missing
        squared_norm = float((frame**2).mean().sum() or 1)
        factor = squared_norm**-0.5  # a typical vector gets length 1
        means = frame.mean().fillna(0).tolist()
        self.factor = factor
        self.scales = [[[0.0], [mean * factor]] for mean in means]

    @property
    def is_numeric(self) -> bool:
        """Whether its columns hold numbers, and not one value each."""
        return not self.type.startswith("token")

    @property
    def width(self) -> int:
        """Its number of columns."""
        return len(self.values) + len(self.scales) + int(self.has_missing)

    def scaled(self, column: pd.Series) -> np.ndarray:
        """``[rows, positions]``: the scaled numbers of a numeric attribute, with NaN for what is missing."""
        numbers = self.text.vectors(column) if self.text else number_values(column, len(self.scales))
        if self.factor:
            return numbers * self.factor

        ranks = []
        for position, (inputs, outputs) in zip(numbers.T, self.scales, strict=True):
            ranks.append(np.interp(position, inputs, outputs))
        return np.where(np.isnan(numbers), np.nan, np.stack(ranks, 1))

    def encode_values(self, column: pd.Series) -> tuple[sparse.csr_matrix, np.ndarray]:
        """The encoded rows without the column for "missing", and a mask of the rows that are missing."""
        if self.is_numeric:
            scaled = self.scaled(column)
            absent = np.isnan(scaled)
            imputed = [outputs[0] for _, outputs in self.scales] if self.factor else _MIDDLE_RANK
            return sparse.csr_matrix(np.where(absent, imputed, scaled)), absent.all(1)

        rows, tokens = token_values(column)
        codes = pd.Index(self.values, dtype=object).get_indexer(tokens)
        known = codes >= 0
        rows = rows[known]
        codes = codes[known]
        multi_hot = sparse.csr_matrix((np.ones(len(rows)), (rows, codes)), shape=(len(column), len(self.values)))
        return multi_hot, np.diff(multi_hot.indptr) == 0

    def _missing(self, column: pd.Series) -> np.ndarray:
        _, missing = self.encode_values(column)
        return missing

    def encode(self, column: pd.Series) -> sparse.csr_matrix:
        """``[rows, width]``: the encoded rows.

        Unknown tokens count as missing. If training had none missing, the average is imputed for them.
        """
        encoded, missing = self.encode_values(column)
        flags = sparse.csr_matrix(missing[:, None].astype(np.float64))
        if self.has_missing:
            return sparse.hstack([encoded, flags], format="csr")
        if missing.any() and not self.is_numeric:
            return encoded + flags @ sparse.csr_matrix([self.average])
        return encoded

    def describe(self, column: pd.Series) -> dict[str, Any]:
        """The attribute's row in the table that ``data describe`` prints."""
        if self.text:
            distinct = len(set(as_texts(column)) - {""})
            values = f"{self.text.size} numbers from {self.text.name}"
        elif self.is_numeric:
            numbers = pd.Series(number_values(column).ravel()).dropna()
            distinct = numbers.nunique()
            values = f"{numbers.min():g} to {numbers.max():g}, median {numbers.median():g}"
        else:
            _, tokens = token_values(column)
            commonest_first = tokens.value_counts().index
            distinct = len(commonest_first)
            values = ", ".join(token[:_SHOWN_CHARACTERS] for token in commonest_first[:_SHOWN_TOKENS])
            if distinct > _SHOWN_TOKENS:
                values += ", ..."

        missing = f"{self._missing(column).mean():.1%}"
        return {"attribute": self.name, "type": self.type, "distinct": distinct, "missing": missing, "values": values}


@dataclass
class Schema:
    """The attributes of users, or of items, in the order of their columns."""

    attributes: list[Attribute]

    @classmethod
    def fit(cls, frame: pd.DataFrame, types: Mapping[str, str], encoding: Encoding | None = None) -> "Schema":
        """Fit an attribute to each column that ``types`` names."""
        encoding = encoding or Encoding()
        return cls([Attribute.fit(name, type, frame[name], encoding) for name, type in types.items()])

    @classmethod
    def from_json(cls, entries: Sequence[dict[str, Any]], projections: Mapping[str, np.ndarray]) -> "Schema":
        """The schema that ``to_json`` and ``projections`` describe."""
        attributes = []
        for number, entry in enumerate(entries):
            attribute = Attribute(**entry)
            if text := entry.get("text"):
                attribute.text = TextEncoder(**text, projection=projections[str(number)])
            attributes.append(attribute)
        return cls(attributes)

    def to_json(self) -> list[dict[str, Any]]:
        """The attributes as a saved model holds them, with everything but the ``projections``."""
        entries = []
        for attribute in self.attributes:
            entry = {key: value for key, value in vars(attribute).items() if value is not None}
            if text := attribute.text:
                entry["text"] = {"name": text.name, "terms": text.terms, "probe": text.probe}
            entries.append(entry)
        return entries

    def projections(self) -> dict[str, np.ndarray]:
        """The projections of the texts' encoders, by the attribute's number."""
        return {str(number): each.text.projection for number, each in enumerate(self.attributes) if each.text}

    @property
    def names(self) -> list[str]:
        return [attribute.name for attribute in self.attributes]

    def __getitem__(self, name: str) -> Attribute:
        if name not in self.names:
            raise unknown("attribute", name, self.names)
        return self.attributes[self.names.index(name)]

    def columns(self, name: str) -> slice:
        """Where an attribute's columns are in the encoded matrix."""
        before = self.attributes[: self.names.index(name)]
        start = sum(attribute.width for attribute in before)
        return slice(start, start + self[name].width)

    def encode(self, frame: pd.DataFrame) -> sparse.csr_matrix:
        """``[rows, width]``: the encoded rows. An attribute that ``frame`` lacks is missing in every row."""
        frame = frame.reindex(columns=self.names)
        parts = [sparse.csr_matrix((len(frame), 0))]  # so that there is one even without attributes
        parts += [attribute.encode(frame[attribute.name]) for attribute in self.attributes]
        matrix = sparse.hstack(parts, format="csr", dtype=np.float32)
        matrix.eliminate_zeros()
        return matrix
