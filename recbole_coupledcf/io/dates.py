"""Times, written as numbers or as dates, turned into numbers in the same order."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_coupledcf.io.numbers import is_missing, is_number, matches, read_numbers
from recbole_coupledcf.io.sheet import Sheet

DATE_ORDERS = ("dmy", "mdy", "ymd")
_YEAR_FIRST = r"^(\d{4})[-/.年] ?(\d{1,2})[-/.月] ?(\d{1,2})日?"
_YEAR_ANYWHERE = r"^(?P<a>\d{1,2})[-/.] ?(?P<b>\d{1,2})[-/.] ?(?P<c>\d{4}|\d{2})(?P<clock>$|[ ,T].*)"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_SPELT = rf"\d[a-z]*[-/ .]*{_MONTH}[-/ .,]*\d\d|{_MONTH}[-/ .]+\d{{1,2}}[a-z]*[-/ ,]+(.* )?\d{{2,4}}([^:\d]|$)"


def is_date(cells: pa.Array) -> np.ndarray:
    return matches(cells, rf"{_YEAR_FIRST}|{_YEAR_ANYWHERE}|{_SPELT}|^\d{{8}}T\d{{4}}")


def read_times(sheet: Sheet, name: str, order: str | None = None, decimal: str | None = None) -> np.ndarray:
    """Return a column that orders the interactions: float64, or int64 where float64 would merge distinct times."""
    cells = sheet.columns[name]
    with suppress(pa.ArrowInvalid):
        pc.cast(cells[:10], pa.int64())  # a cast that fails on every cell is slow
        whole = np.asarray(pc.cast(cells, pa.int64()))
        return whole if np.abs(whole).max() > 2**53 else whole.astype(np.float64)
    sheet.refuse(name, is_missing(cells), "gives no time. Fill it in, remove the row, or leave the whole column out.")
    numeric = is_number(cells)
    if numeric.mean() <= 0.5:
        return read_dates(sheet, name, order)
    sheet.refuse(name, ~numeric, "is not a number, as the other times are. Write all times in one way.")
    rounded = pc.match_substring_regex(cells, r"^\d([.,]\d{1,5})?E\+\d\d$")
    sheet.refuse(name, rounded, "was rounded by a spreadsheet. Export the column again with all its digits.")
    return read_numbers(sheet, name, decimal)


def read_dates(sheet: Sheet, name: str, order: str | None = None) -> np.ndarray:
    """Return seconds since 1970 in UTC, NaN where missing. A date without a time zone is taken to be in UTC."""
    encoded = pc.dictionary_encode(sheet.columns[name])
    texts, codes = encoded.dictionary, np.asarray(encoded.indices)
    problem = "is not a date. Write it like 2024-03-31 or 2024-03-31 14:05:00."
    missing = is_missing(texts)
    sheet.refuse(name, ~(is_date(texts) | missing)[codes], problem)
    texts = pc.replace_substring_regex(texts, _YEAR_FIRST, r"\1-\2-\3")
    sheet.refuse(name, matches(texts, r"^\d{4}-(1[3-9]|[2-9]\d)")[codes], problem)  # pandas would swap day and month
    written = _put_year_first(sheet, name, pc.replace_substring_regex(texts, " (UTC|GMT)$", "Z"), codes, order)
    seconds = np.full(len(written), np.nan)
    # From the fastest parser to the most lenient; None is the format of the first date that is still unread.
    for spelling in ("ISO8601", None, "mixed"):
        unread = np.isnan(seconds) & ~missing
        if unread.any():
            with warnings.catch_warnings(action="ignore"):
                dates = pd.to_datetime(written[unread], format=spelling, utc=True, errors="coerce")
            seconds[unread] = (dates.dt.tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    sheet.refuse(name, (np.isnan(seconds) & ~missing)[codes], problem)
    sheet.note(name, "turned the dates into seconds since 1970 (UTC).")
    return seconds[codes]


def _put_year_first(sheet: Sheet, name: str, texts: pa.Array, codes: np.ndarray, order: str | None) -> pd.Series:
    """Rewrite dates like 31/01/2024 as 2024-01-31, in the one order of day, month and year that fits them all."""
    written = texts.to_pandas()
    found = pc.extract_regex(texts, _YEAR_ANYWHERE)
    unclear = np.asarray(found.is_valid())
    if not unclear.any():
        return written
    *parts, clock = (part.to_pandas() for part in found.filter(unclear).flatten())
    readings = {}
    for candidate in [order] if order else DATE_ORDERS:
        year, month, day = (parts[candidate.index(letter)] for letter in "ymd")
        year = year.where(year.str.len() == 4, ("20" + year).where(year < "69", "19" + year))
        dates = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2)
        readings[candidate] = dates.where(pd.to_datetime(dates, format="%Y-%m-%d", errors="coerce").notna())
    best = min(readings, key=lambda candidate: readings[candidate].isna().sum())
    bad = np.zeros(len(texts), bool)
    bad[unclear] = readings[best].isna()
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
    written[unclear] = (readings[best] + clock.str.lstrip(",")).to_numpy()
    return written
