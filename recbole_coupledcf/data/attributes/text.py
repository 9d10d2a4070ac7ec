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

OFFLINE = "tfidf"
_TERMS = 30_000  # the most frequent are kept
_CHARACTERS = 2_000  # of each text


def as_texts(column: pd.Series) -> list[str]:
    return [" ".join(cell) if isinstance(cell, list) else "" if pd.isna(cell) else str(cell) for cell in column]


def _terms(texts: Sequence[str]) -> list[list[str]]:
    """Each text's words. A script without spaces gives its characters, and each pair of neighbours."""
    cells = pc.utf8_lower(pc.utf8_normalize(pa.array(texts, pa.large_string()), "NFKC"))
    cells = pc.replace_substring_regex(cells, r"[^\pL\pM\pN]+", " ")
    cells = pc.replace_substring_regex(cells, f"{UNSPACED}+", " \\0\x1f ")
    return [
        [term for word in cell.split(" ") if word for term in (_grams(word[:-1]) if word[-1] == "\x1f" else [word])]
        for cell in cells.to_pylist()
    ]


def _grams(run: str) -> list[str]:
    return [*run, *(run[start : start + 2] for start in range(len(run) - 1))]


def _cut(column: pd.Series) -> list[str]:
    return [text.strip()[:_CHARACTERS] for text in as_texts(column)]


def _counts(texts: Sequence[str], **settings: Any) -> tuple[csr_matrix, list[str]]:
    """One plus the log of how often each text has each term, and the terms."""
    from sklearn.feature_extraction.text import CountVectorizer  # slow to import

    counter = CountVectorizer(analyzer=list, dtype=np.float64, **settings)
    counts = counter.fit_transform(_terms(texts))
    counts.data = 1 + np.log(counts.data)
    return counts, counter.get_feature_names_out().tolist()


def shares_words(column: pd.Series) -> bool:
    """Whether any term is in two different texts. If none is, counting terms relates no text to another."""
    return bool(
        pd.Series([term for terms in _terms(list(set(_cut(column)))) for term in set(terms)]).duplicated().any()
    )


@dataclass
class TextEncoder:
    """``projection`` takes the counts of ``terms``, or the embeddings of the pretrained model ``name``, to vectors.

    ``probe`` is that model's embedding of a fixed sentence, which shows whether the name still means the same model.
    """

    name: str
    terms: list[str]
    probe: list[float]
    projection: np.ndarray

    @classmethod
    def fit(cls, column: pd.Series, name: str, size: int) -> "TextEncoder":
        from sklearn.preprocessing import normalize

        texts = sorted(set(_cut(column)) - {""})
        if name != OFFLINE:
            model = pretrained.load(name)
            embeddings = model.embed(texts)
            shared = normalize(embeddings.mean(0, keepdims=True))  # all point this way, so it tells none apart
            directions = _directions(embeddings - embeddings @ shared.T @ shared, size)
            return cls(model.name, [], model.probe.tolist(), directions.astype(np.float16))
        counts, terms = _counts(texts, min_df=2, max_features=_TERMS)
        idf = 1 + np.log((1 + len(texts)) / (1 + counts.getnnz(0)))
        directions = _directions(normalize(counts.multiply(idf).tocsr()), size)
        # Half precision also rounds away the last digits, in which processors differ.
        return cls(name, terms, [], (idf[:, None] * directions).astype(np.float16))

    @property
    def size(self) -> int:
        return self.projection.shape[1]

    def vectors(self, column: pd.Series) -> np.ndarray:
        """``[rows, size]``, each of length 1, or NaN for a text that is empty or has no known term."""
        codes, distinct = pd.factorize(np.array(_cut(column), dtype=object))
        features = _counts(distinct, vocabulary=self.terms)[0] if self.name == OFFLINE else self._embed(distinct)
        vectors = features @ self.projection.astype(np.float64)
        with np.errstate(invalid="ignore"):
            return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True))[codes]

    def _embed(self, texts: np.ndarray) -> np.ndarray:
        embeddings = np.zeros((len(texts), len(self.probe)))
        present = texts != ""
        if present.any():
            model = pretrained.load(self.name)
            if len(model.probe) != len(self.probe) or not np.allclose(model.probe, self.probe, atol=1e-3):
                raise UserError(f"The text encoder {self.name} has changed since training. Restore it, or train again.")
            embeddings[present] = model.embed(texts[present].tolist())
        return embeddings


def _directions(features: csr_matrix | np.ndarray, size: int) -> np.ndarray:
    """``[features, at most size]``, the strongest first."""
    from sklearn.utils.extmath import randomized_svd

    with threadpool_limits(1):  # so that the result does not depend on --threads
        _, strengths, directions = randomized_svd(features, min(size, *features.shape), random_state=0)
    return np.ascontiguousarray(directions[strengths >= 1e-6 * strengths[0]].T)
