"""Free text as short vectors: features of each text, projected on their main directions in training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from recbole_coupledcf.data.attributes import pretrained
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.tables.prose import UNSPACED

TFIDF = "tfidf"
"""The text encoder that counts terms, and so needs no pretrained model."""
_MAX_TERMS = 30_000  # the most frequent are kept
_MAX_CHARACTERS = 2_000  # of each text
_UNSPACED_MARK = "\x1f"  # ends a run of characters in a script without spaces
_PROBE_TOLERANCE = 1e-3
_WEAKEST_DIRECTION = 1e-6  # the least singular value that is kept, as a share of the largest


def as_texts(column: pd.Series) -> list[str]:
    """A column's values as strings. A list of tokens is joined by spaces, and a missing value is empty."""
    return [_as_text(value) for value in column]


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(value)
    return "" if pd.isna(value) else str(value)


def _truncated_texts(column: pd.Series) -> list[str]:
    return [text.strip()[:_MAX_CHARACTERS] for text in as_texts(column)]


def _terms(texts: Sequence[str]) -> list[list[str]]:
    """Each text's words. A script without spaces gives its characters, and each pair of neighbours."""
    cleaned = pa.array(texts, pa.large_string())
    cleaned = pc.utf8_lower(pc.utf8_normalize(cleaned, "NFKC"))
    cleaned = pc.replace_substring_regex(cleaned, r"[^\pL\pM\pN]+", " ")  # all but letters, marks and digits
    cleaned = pc.replace_substring_regex(cleaned, f"{UNSPACED}+", f" \\0{_UNSPACED_MARK} ")
    return [_split_terms(text) for text in cleaned.to_pylist()]


def _split_terms(text: str) -> list[str]:
    """The terms of a text that ``_terms`` has cleaned."""
    terms: list[str] = []
    for word in text.split(" "):
        if not word:
            continue
        if word[-1] == _UNSPACED_MARK:
            terms += _unigrams_and_bigrams(word[:-1])
        else:
            terms.append(word)
    return terms


def _unigrams_and_bigrams(run: str) -> list[str]:
    bigrams = [run[start : start + 2] for start in range(len(run) - 1)]
    return [*run, *bigrams]


def _term_frequencies(texts: Sequence[str], **settings: Any) -> tuple[csr_matrix, list[str]]:
    """``[texts, terms]`` with one plus the log of how often each text has each term, and the terms."""
    from sklearn.feature_extraction.text import CountVectorizer  # slow to import

    counter = CountVectorizer(analyzer=list, dtype=np.float64, **settings)
    counts = counter.fit_transform(_terms(texts))
    counts.data = 1 + np.log(counts.data)
    return counts, counter.get_feature_names_out().tolist()


def shares_words(column: pd.Series) -> bool:
    """Whether any term is in two different texts. If none is, counting terms relates no text to another."""
    distinct_texts = list(set(_truncated_texts(column)))
    seen: set[str] = set()
    for terms in _terms(distinct_texts):
        if not seen.isdisjoint(terms):
            return True
        seen.update(terms)
    return False


@dataclass
class TextEncoder:
    """A map from texts to short vectors.

    ``projection``, of shape ``[features, size]``, takes the counts of ``terms``, or the embeddings of the pretrained
    model ``name``, to vectors. ``probe`` is that model's embedding of a fixed sentence, which shows whether the name
    still means the same model.
    """

    name: str
    terms: list[str]
    probe: list[float]
    projection: np.ndarray

    @classmethod
    def fit(cls, column: pd.Series, name: str, size: int) -> "TextEncoder":
        """Learn at most ``size`` directions from the distinct texts of a column.

        They are kept in half precision, which also rounds away the last digits, in which processors differ.
        """
        texts = sorted(set(_truncated_texts(column)) - {""})
        if name == TFIDF:
            return cls._fit_tfidf(texts, size)
        return cls._fit_pretrained(texts, name, size)

    @classmethod
    def _fit_tfidf(cls, texts: list[str], size: int) -> "TextEncoder":
        from sklearn.preprocessing import normalize

        frequencies, terms = _term_frequencies(texts, min_df=2, max_features=_MAX_TERMS)
        idf = 1 + np.log((1 + len(texts)) / (1 + frequencies.getnnz(0)))
        tfidf = normalize(frequencies.multiply(idf).tocsr())
        projection = idf[:, None] * _main_directions(tfidf, size)
        return cls(TFIDF, terms, [], projection.astype(np.float16))

    @classmethod
    def _fit_pretrained(cls, texts: list[str], name: str, size: int) -> "TextEncoder":
        from sklearn.preprocessing import normalize

        model = pretrained.load(name)
        embeddings = model.embed(texts)
        common = normalize(embeddings.mean(0, keepdims=True))  # all point this way, so it tells none apart
        without_common = embeddings - embeddings @ common.T @ common
        projection = _main_directions(without_common, size)
        return cls(model.name, [], model.probe.tolist(), projection.astype(np.float16))

    @property
    def size(self) -> int:
        return self.projection.shape[1]

    def vectors(self, column: pd.Series) -> np.ndarray:
        """``[rows, size]`` vectors, each of length 1, or NaN for a text that is empty or has no known term."""
        codes, distinct = pd.factorize(np.array(_truncated_texts(column), dtype=object))
        if self.name == TFIDF:
            features, _ = _term_frequencies(distinct, vocabulary=self.terms)
        else:
            features = self._embed(distinct)

        vectors = features @ self.projection.astype(np.float64)
        with np.errstate(invalid="ignore"):
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors[codes]

    def _embed(self, texts: np.ndarray) -> np.ndarray:
        """``[texts, dimensions]`` from the pretrained model, with zeros for an empty text."""
        embeddings = np.zeros((len(texts), len(self.probe)))
        present = texts != ""
        if present.any():
            model = pretrained.load(self.name)
            same_size = len(model.probe) == len(self.probe)
            if not same_size or not np.allclose(model.probe, self.probe, atol=_PROBE_TOLERANCE):
                raise UserError(f"The text encoder {self.name} has changed since training. Restore it, or train again.")
            embeddings[present] = model.embed(texts[present].tolist())
        return embeddings


def _main_directions(features: csr_matrix | np.ndarray, size: int) -> np.ndarray:
    """``[features, at most size]``: the right singular vectors of ``[texts, features]``, the strongest first."""
    from sklearn.utils.extmath import randomized_svd

    rank = min(size, *features.shape)
    with threadpool_limits(1):  # so that the result does not depend on --threads
        _, singular_values, directions = randomized_svd(features, rank, random_state=0)
    kept = singular_values >= _WEAKEST_DIRECTION * singular_values[0]
    return np.ascontiguousarray(directions[kept].T)
