"""From lines of delimited text to rows of cells, each with its line number."""

import csv
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.io import limits
from recbole_coupledcf.io.sheet import SAMPLE_ROWS, Rows, is_typed
from recbole_coupledcf.io.text import File, read_lines

_SEPARATORS = ("\t", ",", ";", "|", "::")
_BOUNDARY = "\0"  # stands for the separator once quotes are resolved; text never holds it


def read_rows(file: File, separator: str | None = None, encoding: str | None = None) -> Rows:
    """Split ``file`` at ``separator`` or, if that does not divide its rows, at the usual separator that does."""
    notes: list[str] = []
    return split_lines(str(file), read_lines(file, encoding, notes), separator, notes)


def split_lines(label: str, lines: pa.Array, separator: str | None, notes: list[str]) -> Rows:
    if separator == " ":  # columns may be aligned with several; those inside quotes stay
        lines = pc.replace_substring_regex(pc.utf8_trim(lines, " "), '("[^"]*")|( ) +', r"\1\2")
    keep = np.array(pc.binary_length(lines)) > 0
    sample = [line[: limits.CELL_CHARACTERS] for line in lines.take(np.flatnonzero(keep)[:SAMPLE_ROWS]).to_pylist()]
    separator, width = _layout(sample, separator)
    boundary = separator
    if len(separator) == 1 and pc.any(pc.match_substring_regex(lines, '"')).as_py():
        lines, boundary = _unquote(label, lines, separator, width, keep), _BOUNDARY
    lines = lines.filter(keep)
    if len(lines) and pc.max(pc.binary_length(lines)).as_py() > limits.COLUMNS:
        limits.check_size(label, columns=pc.max(pc.count_substring(lines, boundary)).as_py() + 1)
    return Rows(label, pc.split_pattern(lines, boundary), np.flatnonzero(keep) + 1, notes, separator=separator)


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


def _unquote(label: str, lines: pa.Array, separator: str, width: int, keep: np.ndarray) -> pa.Array:
    """Resolve quotes and put ``_BOUNDARY`` between cells. Lines that continue a cell are cleared in ``keep``."""
    plain = f'[^"{re.escape(separator)}]*'
    cell = f'(?:{plain}|"{plain}")'
    hard = pc.invert(pc.match_substring_regex(lines, f"^{cell}(?:{re.escape(separator)}{cell})*$"))
    resolved = []
    for start in np.flatnonzero(hard).tolist():
        cells, length = _record(label, lines, start, separator, width) if keep[start] else ([], 1)
        keep[start + 1 : start + length] = False
        resolved.append(_BOUNDARY.join(cells))
    easy = pc.replace_substring(pc.replace_substring(lines, '"', ""), separator, _BOUNDARY)
    return pc.replace_with_mask(easy, hard, pa.array(resolved, easy.type))


def _record(label: str, lines: pa.Array, start: int, separator: str, width: int) -> tuple[list[str], int]:
    """Return the cells of the record at ``start`` and its number of lines. A quote that wraps no cell is text."""
    seen: list[str] = []

    def following() -> Iterator[str]:
        for position in range(start, len(lines)):
            seen.append(lines[position].as_py())
            yield seen[-1] + "\n"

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
            raise UserError(
                f"{label}, line {start + 1}: a quote opens here and closes on line {start + len(seen)}, but the lines "
                'also look like separate rows. Remove the line break from the cell, or write a literal quote as "".'
            )
    return _lenient(seen[0], separator), 1


def _lenient(line: str, separator: str) -> list[str]:
    """The cells of one line in which a backslash may escape a quote, and a quote that wraps no cell is text."""
    pieces = re.findall(rf'( *"(?:\\"|""|[^"])*" *|.*?){re.escape(separator)}', line + separator)
    return [_unwrap(piece) for piece in pieces]


def _unwrap(cell: str) -> str:
    wrapped = re.fullmatch(r' *"(.*)" *', cell)
    return re.sub(r'["\\]"', '"', wrapped[1]) if wrapped else cell
