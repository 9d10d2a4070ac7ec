"""From lines of delimited text to rows of cells, each with its line number."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.tables import limits
from recbole_coupledcf.tables.rows import Block, Rows
from recbole_coupledcf.tables.sheet import is_typed
from recbole_coupledcf.tables.text import SAMPLE_ROWS, File, read_lines

_SEPARATORS = ("\t", ",", ";", "|", "::")
_BOUNDARY = "\0"  # stands for the separator once quotes are resolved; text never holds it


def read_rows(file: File, separator: str | None = None, encoding: str | None = None) -> Rows:
    """Split ``file`` at ``separator`` or, if that does not divide its rows, at the usual separator that does."""
    notes: list[str] = []
    return split_lines(str(file), read_lines(file, encoding, notes), separator, notes)


def split_lines(label: str, blocks: Iterator[pa.Array], separator: str | None, notes: list[str]) -> Rows:
    if separator == " ":  # columns may be aligned with several; those inside quotes stay
        blocks = (pc.replace_substring_regex(pc.utf8_trim(lines, " "), '("[^"]*")|( ) +', r"\1\2") for lines in blocks)
    first = next(blocks)
    sample = first.take(np.flatnonzero(pc.binary_length(first))[:SAMPLE_ROWS]).to_pylist()
    separator, width = _layout([line[: limits.CELL_CHARACTERS] for line in sample], separator)
    rest = _split_blocks(label, first, blocks, separator, width)
    cells, lines = next(rest)
    while len(lines) < SAMPLE_ROWS and (more := next(rest, None)):
        cells, lines = pa.concat_arrays([cells, more[0]]), np.r_[lines, more[1]]
    return Rows(label, cells, lines, notes, separator=separator, rest=rest)


def _split_blocks(label: str, lines: pa.Array, rest: Iterator[pa.Array], separator: str, width: int) -> Iterator[Block]:
    number = 1  # of the block's first line
    for following in chain(rest, [None]):
        keep, plain, boundary, end = np.array(pc.binary_length(lines)) > 0, lines, separator, len(lines)
        if len(separator) == 1 and pc.any(pc.match_substring_regex(lines, '"')).as_py():
            quoted = _QuotedLines(label, lines, number, separator, width, is_last=following is None)
            (plain, end), boundary = quoted.unquote(keep), _BOUNDARY
        plain = plain.filter(keep)
        if len(plain) and pc.max(pc.binary_length(plain)).as_py() > limits.COLUMNS:
            limits.check_size(label, columns=pc.max(pc.count_substring(plain, boundary)).as_py() + 1)
        yield pc.split_pattern(plain, boundary), np.flatnonzero(keep) + number
        if following is not None:
            lines, number = pa.concat_arrays([lines[end:], following]), number + end


def _layout(sample: list[str], preferred: str | None) -> tuple[str, int]:
    """Return the separator that splits the header and the rows most evenly, and the usual number of cells."""
    if sample and is_typed(sample[0]) and not re.search("[\t,;|]", sample[0]):
        return preferred or "\t", 1
    best, best_score = (preferred or "\t", 1), (0, 0.0, False, 0)
    for separator in dict.fromkeys((preferred or "\t", *_SEPARATORS, " ")):
        rows = [_rough_cells(line, separator) for line in sample]
        typed = max((sum(is_typed(cell.strip('" ')) for cell in row) for row in rows), default=0)
        if separator == " " != preferred and typed < 2:
            continue
        width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (1, 0)
        if width > 1 or typed > 1:
            score = (typed, count / len(rows), separator == (preferred or "\t"), width)
            if score > best_score:
                best, best_score = (separator, width), score
    return best


def _rough_cells(line: str, separator: str) -> list[str]:
    return re.sub(r'"(?:\\"|[^"])*"', lambda quoted: quoted[0].replace(separator, ""), line).split(separator)


class _Unfinished(Exception):
    """A record goes on in the next block."""


@dataclass
class _QuotedLines:
    label: str
    lines: pa.Array
    first_number: int
    separator: str
    width: int
    is_last: bool

    def unquote(self, keep: np.ndarray) -> tuple[pa.Array, int]:
        """Resolve quotes and put ``_BOUNDARY`` between cells. Also returns how many lines hold finished records.

        The other lines, and those that continue a cell, are cleared in ``keep``.
        """
        lines, separator, end = self.lines, self.separator, len(self.lines)
        plain = f'[^"{re.escape(separator)}]*'
        cell = f'(?:{plain}|"{plain}")'
        hard = pc.invert(pc.match_substring_regex(lines, f"^{cell}(?:{re.escape(separator)}{cell})*$"))
        resolved = []
        for start in np.flatnonzero(hard).tolist():
            try:
                cells, length = self._record(start) if keep[start] else ([], 1)
            except _Unfinished:
                cells, length, end, keep[start] = [], len(lines), start, False
            keep[start + 1 : start + length] = False
            resolved.append(_BOUNDARY.join(cells))
        easy = pc.replace_substring(pc.replace_substring(lines, '"', ""), separator, _BOUNDARY)
        return pc.replace_with_mask(easy, hard, pa.array(resolved, easy.type)), end

    def _record(self, start: int) -> tuple[list[str], int]:
        """Return the cells of the record at ``start`` and its number of lines. A quote that wraps no cell is text."""
        separator, width, seen = self.separator, self.width, list[str]()

        def following() -> Iterator[str]:
            for position in range(start, len(self.lines)):
                seen.append(self.lines[position].as_py())
                yield seen[-1] + "\n"
            if not self.is_last:
                raise _Unfinished

        try:
            cells = next(csv.reader(following(), delimiter=separator, skipinitialspace=separator != " ", strict=True))
        except csv.Error:
            pass
        else:
            if len(cells) != width and '\\"' in seen[0] and len(escaped := _lenient(seen[0], separator)) == width:
                return escaped, 1
            if len(seen) == 1 or any(line and line.count(separator) < width - 1 for line in seen):
                return cells, len(seen)
            if separator != "\t":
                number = self.first_number + start
                raise UserError(
                    f"{self.label}, line {number}: a quote opens here and closes on line {number + len(seen) - 1}, "
                    "but the lines also look like separate rows. Remove the line break from the cell, or write a "
                    'literal quote as "".'
                )
        return _lenient(seen[0], separator), 1


def _lenient(line: str, separator: str) -> list[str]:
    """The cells of one line in which a backslash may escape a quote, and a quote that wraps no cell is text."""
    pieces = re.findall(rf'( *"(?:\\"|""|[^"])*" *|.*?){re.escape(separator)}', line + separator)
    return [_unwrap(piece) for piece in pieces]


def _unwrap(cell: str) -> str:
    wrapped = re.fullmatch(r' *"(.*)" *', cell)
    return re.sub(r'["\\]"', '"', wrapped[1]) if wrapped else cell
