"""A column of text in little memory: a text that repeats is held once, and work is done a block of texts at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
_TRIAL = 1 << 20  # distinct texts. If most cells are still new after so many, looking for repeats saves nothing


@dataclass(frozen=True)
class Cells:
    """Row ``n`` holds ``texts[codes[n]]``. Every text is in some row, and a text may be listed more than once."""

    texts: pa.ChunkedArray
    codes: np.ndarray

    @classmethod
    def of(cls, array: pa.Array) -> "Cells":
        return cls.of_blocks([array])

    @classmethod
    def of_blocks(cls, blocks: Iterable[pa.Array]) -> "Cells":
        gathered = Gathered()
        for block in blocks:
            gathered.add(block)
        return gathered.cells()

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice) -> pa.Array:
        if not len(codes := self.codes[rows]):
            return pa.array([], TEXT)
        first, last = int(codes.min()), int(codes.max())
        return self.texts[first : last + 1].combine_chunks().take(codes - first)

    def at(self, row: int) -> str:
        return self.texts[int(self.codes[row])].as_py()

    def each(self, function: Callable[[pa.Array], pa.Array | np.ndarray]) -> np.ndarray:
        """What ``function`` gives for each row. It is called on blocks of the texts."""
        return np.concatenate([np.asarray(function(block)) for block in self.texts.chunks])[self.codes]

    def equal(self, text: str) -> np.ndarray:
        return self.each(lambda texts: pc.equal(texts, text))

    def changed(self, function: Callable[[pa.Array], pa.Array]) -> "Cells":
        blocks = ((block, function(block)) for block in self.texts.chunks)
        return Cells(pa.chunked_array([old if old.equals(new) else new for old, new in blocks], TEXT), self.codes)

    def filter(self, wanted: np.ndarray) -> "Cells":
        codes, used = self.codes[wanted], np.zeros(len(self.texts), bool)
        used[codes] = True
        texts = self.texts.filter(used) if used.any() else pa.chunked_array([self[:0]])
        return Cells(texts, (used.cumsum(dtype=np.int32) - 1)[codes])

    def joined(self, other: "Cells", mark: str) -> "Cells":
        """Each row's two texts, with ``mark`` between them."""
        blocks = (slice(start, start + _TRIAL) for start in range(0, len(self), _TRIAL))
        between = pa.scalar(mark, TEXT)
        return Cells.of_blocks(pc.binary_join_element_wise(self[rows], other[rows], between) for rows in blocks)

    def followed_by(self, other: "Cells") -> "Cells":
        texts = pa.chunked_array(self.texts.chunks + other.texts.chunks)
        return Cells(texts, np.concatenate([self.codes, other.codes + len(self.texts)]))


def distinct(texts: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The distinct texts in the order in which they first occur, and each text's place among them. A null has -1."""
    chunks = pc.dictionary_encode(texts).chunks or [pc.dictionary_encode(pa.array([], TEXT))]
    return chunks[-1].dictionary, np.concatenate([chunk.indices.fill_null(-1) for chunk in chunks])


class Gathered:
    """A column while it is being read."""

    def __init__(self) -> None:
        self.texts, self.waiting = [pa.array([], TEXT)], list[pa.Array]()
        self.codes = [np.zeros(0, np.int32)]
        self.rows = self.coded = self.listed = 0

    def add(self, block: pa.Array) -> None:
        self.waiting.append(block.cast(TEXT))
        self.rows += len(block)
        # Coding hashes the known texts again, so it waits until there are more new ones.
        if self.rows - self.coded > 2 * self.listed:
            self._code()

    def _code(self) -> None:
        if len(self.texts) > 1 or self.listed > max(_TRIAL, self.coded / 2):
            self.texts += self.waiting
            self.codes.append(np.arange(self.rows - self.coded, dtype=np.int32) + self.listed)
        else:
            self.texts[0], codes = distinct(pa.chunked_array(self.texts + self.waiting))
            self.codes.append(codes[self.listed :])
        self.waiting, self.coded, self.listed = [], self.rows, sum(map(len, self.texts))

    def cells(self) -> Cells:
        if self.waiting:
            self._code()
        self.codes = [np.concatenate(self.codes)]
        if self.rows > _TRIAL:
            pa.default_memory_pool().release_unused()
        return Cells(pa.chunked_array(self.texts), self.codes[0])
