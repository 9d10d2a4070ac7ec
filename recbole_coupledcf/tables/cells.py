"""From a sheet's text to columns of the atomic types."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_coupledcf.tables import limits
from recbole_coupledcf.tables.column import Cells, distinct
from recbole_coupledcf.tables.numbers import matches, read_numbers
from recbole_coupledcf.tables.sheet import Sheet

LIST_MARK = "\x1f"  # joins the values of cells that were lists in a Parquet file or a DataFrame
INNER_SPACE = "␣"  # stands for a space inside one value of a space-separated cell
_SPACES = r"[\s\pZ]+"
_BRACKETED = r"^\[.*\]$"


def read_column(
    sheet: Sheet, name: str, kind: str, separator: str | None = None, decimal: str | None = None
) -> pd.Categorical | np.ndarray:
    """Read a column as ``kind``. ``separator`` divides multi-valued cells; by default the cells show which."""
    if kind in ("token", "text"):
        return read_tokens(sheet, name)
    if kind == "float":
        return read_numbers(sheet, name, decimal)
    return _read_sequences(sheet, name, kind, separator or find_separator(sheet, name, kind), decimal)


def read_tokens(sheet: Sheet, name: str) -> pd.Categorical:
    cells = sheet.columns[name]
    categories, codes = distinct(pc.if_else(pc.equal(cells.texts, ""), None, cells.texts))
    return pd.Categorical.from_codes(codes[cells.codes], pd.Index(categories.to_pandas()), validate=False)


def find_separator(sheet: Sheet, name: str, kind: str, usual: str = " ") -> str:
    """Return ``usual``, unless nearly every cell that seems to hold several values divides them in another way."""
    cells = sheet.columns[name][:]
    if name in sheet.listed or matches(cells, LIST_MARK).any():
        return LIST_MARK
    if usual == " " and matches(cells, INNER_SPACE).any():
        return usual
    if is_bracketed(cells):
        return ","
    divided = np.asarray(pc.match_substring(cells, usual))
    for mark, share in (("|", 0.5), (";", 0.9), (",", 0.9)):
        marked = np.asarray(pc.match_substring(cells, mark))
        share *= name in sheet.declared  # only an atomic file gives a reason to expect ``usual``
        decimal_commas = kind == "float_seq" and mark == "," and matches(cells, r"\d \S").any()
        if marked.sum() > share * (marked | divided).sum() and not decimal_commas:
            return mark
    return usual


def is_bracketed(cells: pa.Array) -> bool:
    """Tell whether the cells are lists as pandas or JSON write them: ``['a', 'b']``."""
    bracketed = matches(cells, _BRACKETED)
    return bool(bracketed.any() and (bracketed | matches(cells, "^$")).all() and matches(cells, r"[,'\"]").any())


def _read_sequences(sheet: Sheet, name: str, kind: str, separator: str, decimal: str | None) -> np.ndarray:
    cells = sheet.columns[name][:]
    if separator == "," and is_bracketed(cells):
        item = r""" *(?:'([^']*)'|"([^"]*)"|([^,]+)) *(?:,|$)"""
        cells = pc.replace_substring_regex(pc.utf8_slice_codeunits(cells, 1, -1), item, rf"\1\2\3{LIST_MARK}")
        cells, separator = pc.utf8_rtrim(cells, LIST_MARK), LIST_MARK
    elif separator == " ":
        cells = pc.replace_substring_regex(cells, _SPACES, " ")
    crowded = pc.greater_equal(pc.count_substring(cells, separator), limits.VALUES_PER_CELL)
    sheet.refuse(name, crowded, f"is over the limit of {limits.VALUES_PER_CELL:,} values in a cell. Keep fewer.")
    lists = pc.split_pattern(cells, separator)
    owners = np.asarray(pc.list_parent_indices(lists))
    pieces = pc.utf8_trim_whitespace(pc.replace_substring_regex(lists.flatten(), f"({_SPACES}|{INNER_SPACE})+", " "))
    if kind == "token_seq":
        wanted = np.asarray(pc.not_equal(pieces, ""))
        values = pieces.filter(wanted).to_pylist()
    else:  # an empty place between two separators is a missing number, so that the others keep their positions
        wanted = np.asarray(pc.not_equal(cells, ""))[owners]
        numbers = Cells.of(pieces.filter(wanted))
        flat = replace(sheet, columns={name: numbers}, lines=sheet.lines[owners[wanted]], declared={})
        values = read_numbers(flat, name, decimal).tolist()
    ends = np.cumsum(np.bincount(owners[wanted], minlength=len(cells))).tolist()
    return np.fromiter((values[a:b] for a, b in zip([0, *ends], ends, strict=False)), object, len(cells))
