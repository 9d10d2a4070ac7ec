"""From rows of any length to a sheet: finding the header, and gathering the cells below it into columns."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_coupledcf.errors import Faults, UserError
from recbole_coupledcf.tables.column import Gathered
from recbole_coupledcf.tables.sheet import PADDING, SHOWN, Sheet, counted, fill, is_typed, shown
from recbole_coupledcf.tables.text import SAMPLE_ROWS

Block = tuple[pa.Array, np.ndarray]  # a list of text for each row, and each row's line


@dataclass
class Rows:
    """``cells`` and ``lines`` are the first block, which is enough to find a header. The ``rest`` is read once."""

    label: str
    cells: pa.Array
    lines: np.ndarray
    notes: list[str]
    unit: str = "line"
    separator: str = ""
    rest: Iterable[Block] = ()


def to_sheet(rows: Rows, names: list[str] | None = None, faults: Faults | None = None) -> Sheet:
    """Find the header, unless ``names`` stands in for one, and arrange the rows below it in columns.

    With ``faults``, rows of the wrong length are noted there and left out, so that the others can be checked too.
    """
    start = 0
    if names is None:
        start, names = find_header(rows)
        start += 1
    width = max(position for position, name in enumerate(names, 1) if name)
    columns, kept, check = [Gathered() for _ in range(width)], [], _WidthCheck(rows, width)
    for block in chain([(rows.cells[start:], rows.lines[start:])], rows.rest):
        cells, lines = check.whole_rows(*block)
        kept.append(lines.astype(np.int32))
        for position, column in enumerate(columns):
            column.add(pc.list_element(cells, position))
    sheet = Sheet(rows.label, {}, np.concatenate(kept), rows.notes, rows.unit, rows.separator)
    del kept
    if (problems := check.problems()) and not (faults and len(sheet.lines) > check.seen / 2):
        raise UserError("\n".join(problems))
    if faults:
        faults.found += problems
    return fill(sheet, names[:width], [column.cells() for column in columns])


def find_header(rows: Rows) -> tuple[int, list[str]]:
    """Return the position and cells of the first typed row or, failing that, of the first row that is no title."""
    sample = [[cell.strip(PADDING) for cell in row] for row in rows.cells[:SAMPLE_ROWS].to_pylist()]
    filled = [sum(map(bool, row)) for row in sample]
    if not any(filled):
        raise UserError(f"{rows.label} is empty. It needs a header and at least one row.")
    usual = Counter(filter(None, filled)).most_common(1)[0][0]
    full = [at for at, count in enumerate(filled) if count >= usual]
    start = next((at for at in full if not re.match(r"#.*:( |$)", sample[at][0])), full[0])  # not "# Source: a, b"
    typed = [at for at, row in enumerate(sample) if sum(map(is_typed, row)) > (filled[at] / 2 if at > start else 0)]
    # A header can name fewer columns than the rows fill, as above the index that pandas and R write.
    above = start and filled[start - 1] > max(1, usual / 2) and not sample[start - 1][0].startswith("#")
    if above and (not sample[start - 1][0] or any(re.search(r"^\W?\d", cell) for cell in sample[start])):
        start -= 1
    start = typed[0] if typed else start
    if titles := [row for row in sample[:start] if any(row)]:
        first = shown(" ".join(titles[0]).strip())
        rows.notes.append(f"{rows.label}: skipped {counted(len(titles), rows.unit)} above the header ({first}).")
    return start, sample[start]


class _WidthCheck:
    """Finds the rows with too few or too many cells, blank rows and trailing separators aside."""

    def __init__(self, rows: Rows, width: int) -> None:
        self.rows, self.width, self.first = rows, width, list[str]()
        self.seen = self.wrong = 0

    def whole_rows(self, cells: pa.Array, lines: np.ndarray) -> Block:
        widths, width = np.asarray(pc.list_value_length(cells)), self.width
        self.seen += len(widths)
        if (widths == width).all():
            return cells, lines
        filled = np.flatnonzero(pc.not_equal(pc.utf8_trim(cells.flatten(), PADDING), ""))
        ends = np.cumsum(widths)
        owners = np.searchsorted(ends, filled, side="right")
        used = np.zeros(len(widths), np.int64)
        np.maximum.at(used, owners, filled - (ends - widths)[owners] + 1)
        wrong = np.flatnonzero((used > width) | ((widths < width) & (used > 0)))
        self.wrong += len(wrong)
        for row in wrong[: SHOWN - len(self.first)].tolist():
            self.first.append(self._describe(cells[row].as_py(), lines[row], used[row]))
        whole = (widths >= width) & (used <= width)
        return cells.filter(whole), lines[whole]

    def _describe(self, found: list[str], line: int, used: int) -> str:
        rows, long = self.rows, used > self.width
        remedy = (
            "Name every column in the header, and put a cell that holds the separator in double quotes."
            if long
            else f"Give every row all its cells, empty ones too, separated by {rows.separator!r}."
        )
        return (
            f"{rows.label}, {rows.unit} {line}: {counted(used if long else len(found), 'cell')} where the "
            f"header has {self.width}: {shown((rows.separator or ' | ').join(found))}. {remedy}"
        )

    def problems(self) -> list[str]:
        more = f"{self.rows.label} has {self.wrong - SHOWN:,} more like them. If that is every row, see --delimiter."
        return self.first + [more] * (self.wrong > SHOWN)
