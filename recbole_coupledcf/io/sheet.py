"""A table of text cells that remembers where each came from. Every file format is brought to this form."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_coupledcf.errors import Faults, UserError, suggestion
from recbole_coupledcf.io import limits

TYPES = ("token", "token_seq", "float", "float_seq", "text")
SAMPLE_ROWS = 100
_SHOWN = 5  # of the faults of one kind
_PADDING = " \t\n\r\xa0\u3000\u200b\ufeff"


def is_typed(cell: str) -> bool:
    """Tell whether ``cell`` is a header cell of an atomic file, such as ``age:float``."""
    return re.fullmatch(r"[^:]+:\s*((token|float)(_seq)?|text)\s*", cell, re.IGNORECASE) is not None


def simplify(name: str) -> str:
    """Reduce a column name to what survives retyping: ``User ID`` and ``user_id`` give the same."""
    return re.sub(r"[\W_]+", "", name.casefold())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shown(value: str) -> str:
    return repr(value if len(value) <= 60 else value[:57] + "...")


@dataclass
class Rows:
    """Rows of any length, before a header is known."""

    label: str
    cells: pa.Array  # a list of text per row
    lines: np.ndarray
    notes: list[str]
    unit: str = "line"
    separator: str = ""


@dataclass
class Sheet:
    """Named columns of trimmed text; an empty cell is ``""``."""

    label: str
    columns: dict[str, pa.Array]
    lines: np.ndarray
    notes: list[str]
    unit: str = "line"
    separator: str = ""
    declared: dict[str, str] = field(default_factory=dict)  # types that the file itself states
    listed: set[str] = field(default_factory=set)  # columns whose cells were stored as lists
    numeric: set[str] = field(default_factory=set)  # columns that were stored as numbers, so have a decimal point
    decimals: set[str] | None = None  # the decimal marks in use, once looked for

    def location(self, row: int) -> str:
        return f"{self.unit} {self.lines[row]}"

    def fault(self, name: str, row: int, problem: str) -> UserError:
        """Build the error for one cell. ``problem`` continues a sentence that begins with the cell's value."""
        value = self.columns[name][int(row)].as_py()
        subject = shown(value) if value else "the empty cell"
        return UserError(f"{self.label}, {self.location(row)}, column {name!r}: {subject} {problem}")

    def refuse(self, name: str, bad: pa.Array | np.ndarray, problem: str) -> None:
        """Raise for the first cell of the column where ``bad`` holds, if there is one."""
        rows = np.flatnonzero(bad)
        if len(rows):
            where = ", ".join(map(self.location, rows[1:_SHOWN])) + ", ..." * (len(rows) > _SHOWN)
            others = f" The column has {len(rows) - 1:,} more like it ({where})." if len(rows) > 1 else ""
            raise self.fault(name, rows[0], problem + others)

    def note(self, name: str, sentence: str) -> None:
        self.notes.append(f"{self.label}, column {name!r}: {sentence}")

    def find(self, name: str) -> str | None:
        """Return the column called ``name``, whatever its case, spaces and punctuation."""
        if name in self.columns:
            return name
        return next((column for column in self.columns if simplify(column) == simplify(name) != ""), None)

    def require(self, name: str, remedy: str = "") -> str:
        column = self.find(name)
        if column is None:
            raise UserError(
                f"{self.label} has no column {name!r}.{suggestion(name, self.columns)} "
                f"Its columns are: {', '.join(list(self.columns)[:30])}. {remedy}".rstrip()
            )
        return column

    def rename(self, old: str, new: str) -> None:
        self.columns = {new if name == old else name: cells for name, cells in self.columns.items()}
        self.declared = {new if name == old else name: kind for name, kind in self.declared.items()}
        self.listed, self.numeric = ({new if n == old else n for n in names} for names in (self.listed, self.numeric))

    def keep(self, wanted: np.ndarray) -> None:
        if not wanted.all():
            self.columns = {name: cells.filter(wanted) for name, cells in self.columns.items()}
            self.lines = self.lines[wanted]


def to_sheet(rows: Rows, names: list[str] | None = None, faults: Faults | None = None) -> Sheet:
    """Find the header, unless ``names`` stands in for one, and arrange the rows below it in columns.

    With ``faults``, rows of the wrong length are noted there and left out, so that the others can be checked too.
    """
    start = 0
    if names is None:
        start, names = find_header(rows)
        start += 1
    cells, lines = rows.cells[start:], rows.lines[start:]
    widths = np.asarray(pc.list_value_length(cells))
    width = max(position for position, name in enumerate(names, 1) if name)
    if (widths != width).any():
        whole, problems = _check_widths(rows, cells, lines, widths, width)
        if problems and not (faults and whole.mean() > 0.5):
            raise UserError("\n".join(problems))
        if faults:
            faults.found += problems
        cells, lines = cells.filter(whole), lines[whole]
    columns = (pc.list_element(cells, position) for position in range(width))
    return fill(Sheet(rows.label, {}, lines, rows.notes, rows.unit, rows.separator), names[:width], columns)


def find_header(rows: Rows) -> tuple[int, list[str]]:
    """Return the position and cells of the first typed row or, failing that, of the first row that is no title."""
    sample = [[cell.strip(_PADDING) for cell in row] for row in rows.cells[:SAMPLE_ROWS].to_pylist()]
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


def _check_widths(
    rows: Rows, cells: pa.Array, lines: np.ndarray, widths: np.ndarray, width: int
) -> tuple[np.ndarray, list[str]]:
    """Mark the whole rows, and describe those with too few or many cells, blank rows and trailing separators aside."""
    filled = np.flatnonzero(pc.not_equal(pc.utf8_trim(cells.flatten(), _PADDING), ""))
    ends = np.cumsum(widths)
    owners = np.searchsorted(ends, filled, side="right")
    used = np.zeros(len(widths), np.int64)
    np.maximum.at(used, owners, filled - (ends - widths)[owners] + 1)
    wrong, problems = np.flatnonzero((used > width) | ((widths < width) & (used > 0))), []
    for row in wrong[:_SHOWN].tolist():
        found, long = cells[row].as_py(), used[row] > width
        remedy = (
            "Name every column in the header, and put a cell that holds the separator in double quotes."
            if long
            else f"Give every row all its cells, empty ones too, separated by {rows.separator!r}."
        )
        problems.append(
            f"{rows.label}, {rows.unit} {lines[row]}: {counted(used[row] if long else len(found), 'cell')} where the "
            f"header has {width}: {shown((rows.separator or ' | ').join(found))}. {remedy}"
        )
    if len(wrong) > _SHOWN:
        problems.append(
            f"{rows.label} has {len(wrong) - _SHOWN:,} more like them. If that is every row, see --delimiter."
        )
    return (widths >= width) & (used <= width), problems


def fill(sheet: Sheet, header: list[str], columns: Iterable[pa.Array]) -> Sheet:
    """Put ``columns`` into an empty sheet: names apart from types, cells trimmed, blank rows and headers dropped."""
    limits.check_size(sheet.label, columns=len(header))
    atomic = any(map(is_typed, header))
    blank = np.ones(len(sheet.lines), bool)
    kept_header, padded = [], []
    for position, (title, raw) in enumerate(zip(header, columns, strict=True), 1):
        cells = pc.utf8_trim(raw, _PADDING)
        sizes = np.asarray(pc.binary_length(cells))
        name, kind = title.rsplit(":", 1) if atomic and ":" in title else (title, "")
        name, kind = " ".join(name.split()), kind.strip().lower()
        if not name:
            if sizes.any():
                sheet.notes.append(f"{sheet.label}: left out column {position}, which has no name in the header.")
            continue
        if name in sheet.columns:
            raise UserError(
                f"{sheet.label}: the header has two columns named {name!r}. Rename or remove one. If the file has no "
                "header, `data import` takes one as --interactions_header, --users_header or --items_header."
            )
        if kind and kind not in TYPES:
            raise UserError(
                f"{sheet.label}, header, column {name!r}: unknown type {kind!r}. "
                "Write float for numbers, token for categories, float_seq or token_seq for several of them, or text."
            )
        sheet.columns[name] = cells
        kept_header.append(title)
        if kind:
            sheet.declared[name] = kind
        if sizes.max(initial=0) > limits.CELL_CHARACTERS:
            long = pc.greater(pc.utf8_length(cells), limits.CELL_CHARACTERS)
            sheet.refuse(name, long, f"is over the limit of {limits.CELL_CHARACTERS:,} characters. Shorten it.")
        if sizes.sum() != (pc.sum(pc.binary_length(raw)).as_py() or 0):
            padded.append(repr(name))
        blank &= sizes == 0
    if padded:
        sheet.notes.append(f"{sheet.label}: removed the spaces around values of {', '.join(padded)}.")
    if sheet.columns:
        sheet.keep(~blank & ~_repeated_headers(sheet, kept_header))
    if not sheet.columns or not len(sheet.lines):
        raise UserError(f"{sheet.label} has no rows of data. Export the data again.")
    return sheet


def _repeated_headers(sheet: Sheet, header: list[str]) -> np.ndarray:
    """Mark the header's copies, which joining several exports leaves behind."""
    columns = list(sheet.columns.values())
    titles = pa.array(header, pa.large_string())
    repeated = np.array(pc.is_in(columns[0], titles))
    for cells in columns[1:]:
        repeated[repeated] = np.asarray(pc.is_in(cells.filter(repeated), titles))
    if repeated.any():
        for (name, cells), title in zip(sheet.columns.items(), header, strict=True):
            moved = repeated & np.asarray(pc.not_equal(cells, title))
            sheet.refuse(name, moved, "belongs to a second header in another order. Give all parts the same order.")
        first = sheet.location(int(repeated.argmax()))
        sheet.notes.append(f"{sheet.label}: skipped {counted(repeated.sum(), 'repeated header')} (first at {first}).")
    return repeated
