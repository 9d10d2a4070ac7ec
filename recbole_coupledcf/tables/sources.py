"""Opening a table of any supported format. A file's first bytes tell its format; its name does not."""

import hashlib
import os
import pickle
import re
import zipfile
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from recbole_coupledcf.errors import Faults, UserError
from recbole_coupledcf.tables.delimited import split_lines
from recbole_coupledcf.tables.frames import frame_sheet, parquet_sheet
from recbole_coupledcf.tables.infer import starts_with_header
from recbole_coupledcf.tables.json_lines import json_sheet
from recbole_coupledcf.tables.rows import Rows, to_sheet
from recbole_coupledcf.tables.sheet import Sheet
from recbole_coupledcf.tables.text import SAMPLE_ROWS, read_lines, reading

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def open_sheet(
    source: Source,
    label: str = "The DataFrame",
    *,
    delimiter: str | None = None,
    encoding: str | None = None,
    header: list[str] | None = None,
    faults: Faults | None = None,
) -> Sheet:
    """Open a DataFrame or a file. ``label`` names a DataFrame in messages; ``header`` stands in for an absent one."""
    if isinstance(source, pd.DataFrame):
        table: Rows | Sheet = frame_sheet(source, label)
    else:
        table = open_table(Path(source).expanduser(), delimiter, encoding)
    if isinstance(table, Rows):
        if header and starts_with_header(table, header):
            table.notes.append(f"{table.label}: its own header is replaced by the names given.")
            table.cells, table.lines = table.cells[1:], table.lines[1:]
        return to_sheet(table, header, faults)
    if header:
        raise UserError(f"{table.label} already names its columns. Use --rename in place of a header.")
    return table


def version_of(source: Source) -> object:
    """Changes when the table does."""
    if isinstance(source, pd.DataFrame):
        return hashlib.sha256(pickle.dumps(source)).digest()  # only to tell frames apart: it is never loaded
    path = Path(source).expanduser()
    file = path if path.exists() else path.with_name(path.name.split("#")[0])
    with reading(file):
        found = file.stat()
    return path, found.st_ino, found.st_size, found.st_mtime_ns


def open_table(path: Path, delimiter: str | None = None, encoding: str | None = None) -> Rows | Sheet:
    """Open delimited text or ``book.xlsx[#worksheet]`` as rows, and Parquet or JSON Lines as a sheet."""
    worksheet = None
    if not path.exists() and "#" in path.name:
        book, worksheet = path.name.split("#", 1)
        path = path.with_name(book)
    with reading(path):
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"PAR1":
            return parquet_sheet(path)
        if start == b"\xd0\xcf\x11\xe0":
            raise UserError(f"{path} is an old or password-protected Excel file. Save it as plain .xlsx or CSV.")
        if start != b"PK\x03\x04":
            return _open_text(path, delimiter, encoding)
        with zipfile.ZipFile(path) as archive:
            if "[Content_Types].xml" not in archive.namelist():
                raise UserError(f"{path} is a zip archive, not an Excel workbook. Unpack it, or save it as .xlsx.")
    from recbole_coupledcf.tables.excel import excel_rows  # openpyxl is slow to import

    return excel_rows(path, worksheet)


def _open_text(path: Path, delimiter: str | None, encoding: str | None) -> Rows | Sheet:
    notes: list[str] = []
    first = next(blocks := read_lines(path, encoding, notes))
    lines = chain([first], blocks)
    if re.match(r'\s*\[?\s*\{\s*"', "".join(line[:100] for line in first[:SAMPLE_ROWS].to_pylist())):
        return json_sheet(str(path), lines, notes)
    return split_lines(str(path), lines, delimiter, notes)
