"""Times, written as numbers or as dates, turned into numbers in the same order."""

import warnings
from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_coupledcf.tables.column import TEXT, Cells
from recbole_coupledcf.tables.numbers import is_missing, is_number, matches, read_numbers
from recbole_coupledcf.tables.sheet import Sheet

DATE_ORDERS = ("dmy", "mdy", "ymd")
_CONVERTED = "turned the dates into seconds since 1970 (UTC)."
_YEAR_FIRST = r"^(\d{4})[-/.年] ?(\d{1,2})[-/.月] ?(\d{1,2})日?"
_YEAR_ANYWHERE = r"^(?P<a>\d{1,2})[-/.] ?(?P<b>\d{1,2})[-/.] ?(?P<c>\d{4}|\d{2})(?P<clock>$|[ ,T].*)"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_SPELT = rf"\d[a-z]*[-/ .]*{_MONTH}[-/ .,]*\d\d|{_MONTH}[-/ .]+\d{{1,2}}[a-z]*[-/ ,]+(.* )?\d{{2,4}}([^:\d]|$)"


def is_date(cells: pa.Array) -> np.ndarray:
    return matches(cells, rf"{_YEAR_FIRST}|{_YEAR_ANYWHERE}|{_SPELT}|^\d{{8}}T\d{{4}}")


def read_times(sheet: Sheet, name: str, order: str | None = None, decimal: str | None = None) -> np.ndarray:
    """Return a column that orders the interactions: float64, or int64 where float64 would merge distinct times."""
    cells = sheet.columns[name]
    if (whole := _cast(cells.texts, pa.int64())) is not None:
        return (whole if np.abs(whole).max() > 2**53 else whole.astype(np.float64))[cells.codes]
    if (seconds := _iso_seconds(sheet, name)) is not None:
        return seconds
    missing = cells.each(is_missing)
    sheet.refuse(name, missing, "gives no time. Fill it in, remove the row, or leave the whole column out.")
    numeric = cells.each(is_number)
    if numeric.mean() <= 0.5:
        return read_dates(sheet, name, order)
    sheet.refuse(name, ~numeric, "is not a number, as the other times are. Write all times in one way.")
    rounded = pc.match_substring_regex(cells.texts, r"^\d([.,]\d{1,5})?E\+\d\d$")
    problem = "was rounded by a spreadsheet. Export the column again with all its digits."
    sheet.refuse(name, np.asarray(rounded)[cells.codes], problem)
    return read_numbers(sheet, name, decimal)


def _cast(texts: pa.ChunkedArray, kind: pa.DataType) -> np.ndarray | None:
    with suppress(pa.ArrowInvalid):
        pc.cast(texts[:10], kind)  # a cast that fails on every cell is slow
        return np.asarray(pc.cast(texts, kind))
    return None


def _seconds(dates: np.ndarray) -> np.ndarray:
    return dates.view(dates.dtype.str.replace("M", "m")) / np.timedelta64(1, "s")


def _iso_seconds(sheet: Sheet, name: str) -> np.ndarray | None:
    """The quick way, if every cell is in ISO 8601."""
    cells = sheet.columns[name]
    for zone in (None, "UTC"):
        if (dates := _cast(cells.texts, pa.timestamp("us", zone))) is not None:
            sheet.note(name, _CONVERTED)
            return _seconds(dates)[cells.codes]
    return None


def read_dates(sheet: Sheet, name: str, order: str | None = None) -> np.ndarray:
    """Return seconds since 1970 in UTC, NaN where missing. A date without a time zone is taken to be in UTC."""
    if (seconds := _iso_seconds(sheet, name)) is not None:
        return seconds
    cells, problem = sheet.columns[name], "is not a date. Write it like 2024-03-31 or 2024-03-31 14:05:00."
    missing = cells.each(is_missing)
    sheet.refuse(name, ~(cells.each(is_date) | missing), problem)
    swapped = r"^\d{4}[-/.年] ?(1[3-9]|[2-9]\d)"  # pandas would take that month for the day
    sheet.refuse(name, cells.each(lambda texts: matches(texts, swapped)), problem)
    order = _find_order(sheet, name, order)
    seconds = cells.each(lambda texts: _parse(texts, order))
    sheet.refuse(name, np.isnan(seconds) & ~missing, problem)
    sheet.note(name, _CONVERTED)
    return seconds


def _parse(texts: pa.Array, order: str) -> np.ndarray:
    missing, seconds = is_missing(texts), np.full(len(texts), np.nan)
    texts = pc.replace_substring_regex(pc.replace_substring_regex(texts, _YEAR_FIRST, r"\1-\2-\3"), " (UTC|GMT)$", "Z")
    written, found = texts.to_pandas(), pc.extract_regex(texts, _YEAR_ANYWHERE)
    if (unclear := np.asarray(found.is_valid())).any():
        *parts, clock = (part.to_pandas() for part in found.filter(unclear).flatten())
        written[unclear] = (_year_first(parts, order) + clock.str.lstrip(",")).to_numpy()
    # From the fastest parser to the most lenient; None is the format of the first date that is still unread.
    # pandas 2 gives a time without a zone that of the one before it, so the two kinds are parsed apart.
    zoned = written.str.contains(r"\d[T ].*[Z+-]", na=False).to_numpy(bool)
    for spelling, kind in product(("ISO8601", None, "mixed"), (zoned, ~zoned)):
        unread = np.isnan(seconds) & ~missing & kind
        if unread.any():
            with warnings.catch_warnings(action="ignore"):
                dates = pd.to_datetime(written[unread], format=spelling, utc=True, errors="coerce")
            seconds[unread] = _seconds(dates.dt.tz_localize(None).to_numpy())
    return seconds


def _year_first(parts: list[pd.Series], order: str) -> pd.Series:
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    year = year.where(year.str.len() == 4, ("20" + year).where(year < "69", "19" + year))
    return year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2)


def _day(texts: pa.Array) -> pa.Array:
    """The three numbers of dates like 31/01/2024, and nothing for the others."""
    found = pc.extract_regex(texts, _YEAR_ANYWHERE).flatten()
    return pc.binary_join_element_wise(*found[:3], pa.scalar("/", TEXT)).fill_null("")


def _find_order(sheet: Sheet, name: str, order: str | None) -> str:
    """The one order of day, month and year that fits all dates like 31/01/2024."""
    cells = sheet.columns[name]
    days = Cells.of_blocks(map(_day, cells.texts.chunks))
    found = pc.extract_regex(days.texts.combine_chunks(), _YEAR_ANYWHERE)
    unclear, bad = np.asarray(found.is_valid()), np.zeros(len(found), bool)
    if not unclear.any():
        return "ymd"
    parts, readings = [part.to_pandas() for part in found.filter(unclear).flatten()], {}
    for candidate in [order] if order else DATE_ORDERS:
        dates = _year_first(parts, candidate)
        readings[candidate] = dates.where(pd.to_datetime(dates, format="%Y-%m-%d", errors="coerce").notna())
    best = min(readings, key=lambda candidate: readings[candidate].isna().sum())
    bad[unclear], codes = readings[best].isna(), days.codes[cells.codes]
    sheet.refuse(name, bad[codes], f"is not a date in the order {best}. Write all dates in one order.")
    for other, dates in readings.items():
        if dates.notna().all():
            bad[unclear] = dates != readings[best]
            sheet.refuse(
                name,
                bad[codes],
                "leaves open which number is the day and which the month. Write dates like 2024-03-31, or bring "
                f"the file in with `data import` and --date_order={best} or --date_order={other}.",
            )
    return best
