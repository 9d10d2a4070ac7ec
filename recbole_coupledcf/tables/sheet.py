"""A table of text cells that remembers where each came from. Every file format is brought to this form."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_coupledcf.errors import UserError, suggestion
from recbole_coupledcf.tables import limits
from recbole_coupledcf.tables.column import TEXT, Cells

TYPES = ("token", "token_seq", "float", "float_seq", "text")
SHOWN = 5  # of the faults of one kind
PADDING = " \t\n\r\xa0\u3000\u200b\ufeff"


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
class Sheet:
    """Named columns of trimmed text; an empty cell is ``""``."""

    label: str
    columns: dict[str, Cells]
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
        value = self.columns[name].at(row)
        subject = shown(value) if value else "the empty cell"
        return UserError(f"{self.label}, {self.location(row)}, column {name!r}: {subject} {problem}")

    def refuse(self, name: str, bad: pa.Array | np.ndarray, problem: str) -> None:
        """Raise for the first cell of the column where ``bad`` holds, if there is one."""
        rows = np.flatnonzero(bad)
        if len(rows):
            where = ", ".join(map(self.location, rows[1:SHOWN])) + ", ..." * (len(rows) > SHOWN)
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
            for name in self.columns:
                self.columns[name] = self.columns[name].filter(wanted)
            self.lines = self.lines[wanted]


def fill(sheet: Sheet, header: list[str], columns: Iterable[Cells]) -> Sheet:
    """Put ``columns`` into an empty sheet: names apart from types, cells trimmed, blank rows and headers dropped."""
    limits.check_size(sheet.label, columns=len(header))
    atomic = any(map(is_typed, header))
    blank = np.ones(len(sheet.lines), bool)
    kept_header, padded = [], []
    for position, (title, raw) in enumerate(zip(header, columns, strict=True), 1):
        cells = raw.changed(lambda texts: pc.utf8_trim(texts, PADDING))
        sizes = np.asarray(pc.binary_length(cells.texts))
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
            long = cells.each(pc.utf8_length) > limits.CELL_CHARACTERS
            sheet.refuse(name, long, f"is over the limit of {limits.CELL_CHARACTERS:,} characters. Shorten it.")
        if sizes.sum() != (pc.sum(pc.binary_length(raw.texts)).as_py() or 0):
            padded.append(repr(name))
        blank &= (sizes == 0)[cells.codes]
    if padded:
        sheet.notes.append(f"{sheet.label}: removed the spaces around values of {', '.join(padded)}.")
    if sheet.columns:
        sheet.keep(~blank & ~_repeated_headers(sheet, kept_header))
    if not sheet.columns or not len(sheet.lines):
        raise UserError(f"{sheet.label} has no rows of data. Export the data again.")
    return sheet


def _repeated_headers(sheet: Sheet, header: list[str]) -> np.ndarray:
    """Mark the header's copies, which joining several exports leaves behind."""
    titles, repeated = pa.array(header, TEXT), np.ones(len(sheet.lines), bool)
    for cells in sheet.columns.values():
        if repeated.any():
            repeated &= cells.each(lambda texts: pc.is_in(texts, titles))
    if repeated.any():
        for (name, cells), title in zip(sheet.columns.items(), header, strict=True):
            moved = repeated & ~cells.equal(title)
            sheet.refuse(name, moved, "belongs to a second header in another order. Give all parts the same order.")
        first = sheet.location(int(repeated.argmax()))
        sheet.notes.append(f"{sheet.label}: skipped {counted(repeated.sum(), 'repeated header')} (first at {first}).")
    return repeated
