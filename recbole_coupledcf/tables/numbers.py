"""Numbers as people write them: ``12.5``, ``12,5``, ``1,234.50``, ``1 234,50``, ``NA``."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_coupledcf.tables.sheet import Sheet, counted

_MISSING = ["", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n", "-", "?"]
_GAP = " '\u2019\xa0\u202f"
_THREE_DIGITS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # decimals or thousands?


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern, ignore_case=True))


def is_missing(cells: pa.Array) -> np.ndarray:
    """Mark the cells that stand for no number."""
    return np.asarray(pc.is_in(pc.utf8_lower(cells), pa.array(_MISSING, cells.type)))


def _fits(cells: pa.Array, decimal: str) -> np.ndarray:
    group = ("," if decimal == "." else ".") + _GAP
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{2}})*([{group}]\d{{3}})+)"
    return matches(cells, rf"^[+\-\x{{2212}}]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?$")


def is_number(cells: pa.Array) -> np.ndarray:
    return _fits(cells, ".") | _fits(cells, ",")


def without_unit(cells: pa.Array) -> tuple[pa.Array, str]:
    """Remove a currency symbol or a percent sign that every number carries, and return it too."""
    for unit in "$€£¥₹%":
        marked = np.asarray(pc.match_substring(cells, unit))
        if marked.any() and (marked | is_missing(cells)).all():
            return pc.utf8_trim_whitespace(pc.replace_substring(cells, unit, "", max_replacements=1)), unit
    return cells, ""


def read_numbers(sheet: Sheet, name: str, decimal: str | None = None) -> np.ndarray:
    """Return the column as float64, with NaN where it is missing. ``decimal`` settles what ``1,234`` means."""
    cells, codes = sheet.columns[name].texts, sheet.columns[name].codes
    # In a workbook, the cells that hold true numbers have a decimal point whatever the cells that hold text have.
    if name in sheet.numeric or (sheet.unit == "row" and matches(cells, r"\.(\d\d?|\d{4,})$|^-?0\.").any()):
        decimal = "."
    values = None
    if decimal == "." or (decimal is None and sheet.separator != ";" and _usual_decimal(sheet) != ","):
        with suppress(pa.ArrowInvalid):
            values = np.asarray(pc.cast(cells, pa.float64()))
    if values is None:
        values = _read_written(sheet, name, decimal)
    too_large = np.abs(values) > np.finfo(np.float32).max
    sheet.refuse(name, too_large[codes], "is too large for a 32-bit float. Correct it, or leave the cell empty.")
    return values[codes]


def _usual_decimal(sheet: Sheet) -> str | None:
    """Return the decimal mark of the sheet's numeric columns, if those that show one agree."""
    if sheet.decimals is None:
        sheet.decimals = set()
        for name, cells in sheet.columns.items():
            if sheet.declared.get(name, "float") == "float" and name not in sheet.numeric:
                top = cells[:1000].filter(~is_missing(cells[:1000]))
                fitting = [mark for mark in ".," if _fits(top, mark).all()]
                sheet.decimals.update(fitting if len(fitting) == 1 else ())
    return min(sheet.decimals) if len(sheet.decimals) == 1 else None


def _read_written(sheet: Sheet, name: str, decimal: str | None) -> np.ndarray:
    """The number that each of the column's texts stands for."""
    (cells, unit), codes = without_unit(sheet.columns[name].texts), sheet.columns[name].codes
    if unit:
        sheet.note(name, f"removed the sign {unit!r} from every number.")
    missing = is_missing(cells)
    point, comma = _fits(cells, ".") | missing, _fits(cells, ",") | missing
    sheet.refuse(
        name,
        (~point & ~comma)[codes],
        "is not a number. Write it without units or symbols, leave the cell empty, or make the column a token.",
    )
    if decimal is None and point.all() and comma.all():
        # A point is taken for the decimal mark, except between semicolons, where it often groups thousands.
        unclear = matches(cells, _THREE_DIGITS) & (matches(cells, ",") | (sheet.separator == ";"))
        if (decimal := _usual_decimal(sheet)) is None:
            remedy = "Bring the file in with `data import` and --decimal=point or --decimal=comma."
            sheet.refuse(name, unclear[codes], f"could have three decimals or a thousands separator. {remedy}")
        elif unclear.any() and decimal == ".":
            sheet.note(name, "read the point as the decimal mark, as in the other columns.")
    decimal = decimal or ("," if comma[codes].sum() > point[codes].sum() else ".")
    mark = "comma" if decimal == "," else "point"
    unfit = ~(comma if decimal == "," else point)[codes]
    sheet.refuse(name, unfit, f"does not fit the column's decimal {mark}. Write all its numbers in one way.")
    if decimal == "," and matches(cells, "[.,]").any():
        sheet.note(name, "read the comma as the decimal mark.")
    if words := int((missing & np.asarray(pc.not_equal(cells, "")))[codes].sum()):
        sheet.note(name, f"read {counted(words, 'cell')} such as NA or null as missing.")
    plain = pc.replace_substring_regex(cells, f"[{',' if decimal == '.' else '.'}{_GAP}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\u2212", "-")
    return np.asarray(pc.cast(pc.if_else(missing, "nan", plain), pa.float64()))
