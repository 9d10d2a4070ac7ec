"""Keeping names from users' data as text in a terminal, a spreadsheet, Markdown and LaTeX."""

import csv
import re
import unicodedata
from collections.abc import Collection

import pandas as pd
from pandas.api.types import is_float_dtype, is_numeric_dtype
from rich.cells import cell_len

from recbole_coupledcf.errors import printable

_FORMULA = re.compile(r"[\t\r\n]|[\s\x00\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_SIGNED_NUMBER = re.compile(r"[-+][0-9]+(\.[0-9]+)?")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>&|~$#]|:(?=//)|(?<=www)\.|^[-+](?=.)|(?<=\d)[.)](?= )")

_LATEX = {
    **{character: "\\" + character for character in "&%#_{}"},
    # After a row's end, a bare [ or * would be read as an argument.
    **{character: "{" + character + "}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    # The usual commands for these two need a font that small TeX installations only have as bitmaps.
    "`": r"\`{}",
    "$": r"$\$$",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "§": r"$^\S$",
    "Δ": r"$\Delta$",
    "↓": r"$\downarrow$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{EN DASH}": r"\textendash{}",
    "\N{EM DASH}": r"\textemdash{}",
    **{
        letter: f"\\{name}{{}}"
        for letter, name in zip("ßæÆœŒøØłŁ", ["ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L"], strict=True)
    },
}
_LATEX_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def code_point(character: str) -> str:
    """Name a character that a font cannot show."""
    return f"[U+{ord(character):04X}]"


def markdown_text(value: object) -> str:
    """Escape ``value`` for a table cell, heading or list item in GitHub-flavoured Markdown."""
    return _MARKDOWN.sub(r"\\\g<0>", printable(value))


def latex_text(value: object) -> str:
    """Escape ``value`` as ASCII that pdfLaTeX sets without any package. Other scripts become ``[U+4E2D]``."""
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", printable(value))))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # doubled, these would merge into a dash or a quotation mark


def _latex_character(character: str) -> str:
    if character in _LATEX:
        return _LATEX[character]
    if character.isascii():
        return character
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _LATEX_ACCENTS:
        return f"\\{_LATEX_ACCENTS[accents[0]]}{{{letter}}}"
    return "{" + code_point(character) + "}"


def csv_text(frame: pd.DataFrame, header: bool = True) -> str:
    """Return ``frame`` as CSV, with an apostrophe before any text that a spreadsheet would run as a formula.

    Numbers are left alone, and so are ids such as ``"-1"``, which a spreadsheet reads as numbers.
    """
    safe = frame.copy(deep=False)
    safe.columns = pd.Index([_inert(name) for name in frame.columns])
    carriage_return = any("\r" in str(name) for name in frame.columns)
    for position, (_, column) in enumerate(frame.items()):
        if is_numeric_dtype(column):
            continue
        texts = [value for value in column.unique().tolist() if isinstance(value, str)]
        carriage_return = carriage_return or any("\r" in text for text in texts)
        if formulas := [text for text in texts if _inert(text) != text]:
            cells = column.to_numpy(dtype=object, copy=True)
            risky = column.isin(formulas).to_numpy()
            cells[risky] = "'" + cells[risky]
            safe.isetitem(position, cells)
    # Older versions of the csv module leave a bare carriage return unquoted, which would start a new row.
    quoting = csv.QUOTE_NONNUMERIC if carriage_return else csv.QUOTE_MINIMAL
    return safe.to_csv(index=False, header=header, lineterminator="\n", quoting=quoting)


def _inert(value: object) -> object:
    if isinstance(value, str) and _FORMULA.match(value) and not _SIGNED_NUMBER.fullmatch(value):
        return "'" + value
    return value


def plain_table(frame: pd.DataFrame, right: Collection[str] = ()) -> str:
    """Return ``frame`` as aligned columns under a ruled header, uncut and without a final newline.

    Floats get four decimals and missing values a blank. Numeric columns and those named in ``right`` align right.
    """
    columns = []
    for name, column in frame.items():
        show = "{:.4f}".format if is_float_dtype(column) else printable
        values = zip(column.tolist(), column.isna().tolist(), strict=True)
        cells = [printable(name), *("" if missing else show(value) for value, missing in values)]
        widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
        width = max(widths)
        pad = str.rjust if is_numeric_dtype(column) or name in right else str.ljust
        padded = [pad(cell, len(cell) + width - used) for cell, used in zip(cells, widths, strict=True)]
        columns.append([padded[0], "-" * width, *padded[1:]])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))
