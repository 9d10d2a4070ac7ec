"""Guessing the roles and types of a plain table's columns. Where a guess could go wrong unseen, ask instead."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.tables.cells import LIST_MARK, is_bracketed, read_tokens
from recbole_coupledcf.tables.dates import is_date
from recbole_coupledcf.tables.feedback import as_labels
from recbole_coupledcf.tables.numbers import is_missing, is_number, matches, without_unit
from recbole_coupledcf.tables.prose import is_named_text, is_prose, name_words
from recbole_coupledcf.tables.rows import Rows
from recbole_coupledcf.tables.sheet import Sheet, is_typed, simplify
from recbole_coupledcf.tables.text import SAMPLE_ROWS

_KEY = "(id|no|nr|num|number|code|key|index|idx)?"
_USERS = "user|customer|cust|client|member|visitor|reviewer|buyer|account|shopper|household|subscriber|listener"
_ITEMS = "item|product|movie|article|book|song|track|game|business|stock|sku"
ROLE_NAMES = {  # matched against simplified names
    "user": re.compile(f"({_USERS}){_KEY}|uid|username"),
    "item": re.compile(f"({_ITEMS}){_KEY}|iid|asin|isbn(1[03])?"),
    "rating": re.compile("(book|movie|user|star)?rating|stars|score|overall"),
    "time": re.compile(
        r"\w*timestamp(ms|utc)?|(unix|event|review|unixreview|order)?(time|datetime|date)(ms|utc)?|ts|createdat"
    ),
    "label": re.compile(
        "(is|was|has)?(label|click(ed)?|liked?|purchased?|bought|converted|watched|positive|relevant)|target"
    ),
    "quantity": re.compile("(order|item|line)?(quantity|qty)(ordered|sold)?|units"),
    "basket": re.compile(f"(basket|invoice|order|transaction|receipt){_KEY}"),
}
_CODE_WORDS = {"id", "code", "zip", "zipcode", "postcode", "postal", "category", "class", "subclass", "type", "group"}
_CODE_WORDS |= {
    "sku",
    "ean",
    "isbn",
    "phone",
    "region",
    "occupation",
    "gender",
    "sex",
    "index",
    "upc",
    "gtin",
    "barcode",
}
_LIST_WORDS = {"tags", "genres", "genre", "keywords", "labels", "interests"}
_EVENT_IDS = "(review|session|event|row|interaction|rating|order|invoice|basket|transaction|receipt|line)id"
_CLOCK = r"^\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?$"


def names_id(title: str, id_field: str) -> bool:
    """Tell whether the header cell ``title`` is a name for ``id_field``."""
    name, wanted = simplify(title.removesuffix(":token")), simplify(id_field)
    return name in (wanted, "id") or any(
        role.fullmatch(name) and role.fullmatch(wanted) for role in ROLE_NAMES.values()
    )


def named_like(role: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if ROLE_NAMES[role].fullmatch(simplify(name))]


def find_role(sheet: Sheet, role: str) -> str | None:
    """Return the one column that its name or its values suggest for the role, if there is one."""
    found = named_like(role, sheet.columns)
    if role == "label":  # and not a record label
        found = [name for name in found if as_labels(pd.Series(read_tokens(sheet, name))) is not None]
    if role == "time":
        found = [name for name in found if not _mostly(matches(sheet.columns[name][:1000], _CLOCK))]
        found += [name for name, cells in sheet.columns.items() if name not in found and _mostly(is_date(cells[:1000]))]
    standard = {"user": "userid", "item": "itemid", "time": "timestamp"}.get(role, role)
    found = [name for name in found if simplify(name) == standard] or found
    if len(found) > 1:
        raise UserError(f"{sheet.label}: the {role} could be {' or '.join(found)}. Choose with --{role}_column=NAME.")
    return found[0] if found else None


def only_other_id(sheet: Sheet) -> str | None:
    """Return the one column named like ``artistID`` or ``video_id``, apart from those that number the events."""
    found = [name for name in sheet.columns if re.search(r"[\W_](id|ID|Id)$|[a-z](ID|Id)$", name)]
    found = [name for name in found if not re.fullmatch(_EVENT_IDS, simplify(name))]
    return found[0] if len(found) == 1 else None


def starts_with_header(rows: Rows, names: list[str]) -> bool:
    """Tell whether a file for which ``names`` were given has a header of its own."""
    first, *below = ([cell.strip() for cell in row] for row in rows.cells[:SAMPLE_ROWS].to_pylist() or [[]])
    same = sum(simplify(cell) == simplify(name) for cell, name in zip(first, names, strict=False))
    roles = sum(bool(named_like(role, first)) for role in ROLE_NAMES)
    if same + roles > len(names) / 2 or any(map(is_typed, first)):
        return True
    # Or else words stand above ids, or other cells, that all have digits.
    numbered = [at for at in range(len(first)) if all(re.search(r"\d", "".join(row[at : at + 1])) for row in below)]
    words = pa.array([first[at] for at in numbered], pa.string())
    return bool(below and numbered and not matches(words, r"\d").any() and not is_missing(words).any())


def find_clock(sheet: Sheet, date: str) -> str | None:
    """Return the column with the time of day, if ``date`` holds dates that lack one."""
    dates = sheet.columns[date][:1000]
    if not _mostly(is_date(dates)) or matches(dates, ":").any():
        return None
    clocks = [name for name, cells in sheet.columns.items() if _mostly(matches(cells[:1000], _CLOCK))]
    return next((name for name in clocks if "time" in simplify(name)), None)


def find_key(sheet: Sheet, role: str, inter_column: str, used: pd.Index) -> str:
    """Return the id column of an attribute file: by the name the interactions use, by its values, or by its name."""
    if name := sheet.find(inter_column):
        return name
    named = [name for name in sheet.columns if ROLE_NAMES[role].fullmatch(simplify(name)) or simplify(name) == "id"]
    ids = pa.array(used.tolist(), pa.large_string())
    for candidates in (named, list(sheet.columns)):
        shares = {name: np.asarray(pc.is_in(ids, sheet.columns[name].texts)).mean() for name in candidates}
        found = candidates if candidates is named and len(named) == 1 else [n for n in candidates if shares[n] > 0.5]
        if len(found) == 1:
            return found[0]
    raise UserError(
        f"{sheet.label}: cannot tell which column holds the {role} id: {', '.join(list(sheet.columns)[:30])}. "
        f"Choose with --{role}s_id=NAME."
    )


def find_type(sheet: Sheet, name: str, of_items: bool) -> tuple[str, str | None]:
    """Return an attribute's type (``date`` too) and, where it has to be told, the separator of its values."""
    if name in sheet.declared:
        return sheet.declared[name], None
    cells = sheet.columns[name][:]
    present = ~is_missing(cells)
    values = pc.unique(cells.filter(present))
    in_order = name_words(name)
    words = set(in_order)
    if not len(values):
        return "token", None
    if _mostly(is_date(values)) and not matches(values, r"[a-z]{10}|^\d\.\d+\.\d\d$").any():
        return "date", None
    numeric = is_number(without_unit(cells)[0])
    if numeric[present].mean() >= 0.8:
        named = words & _CODE_WORDS or in_order[-1:] in (["no"], ["nr"], ["number"], ["key"])
        if matches(values, r"^0\d+$|^\d{16,}$").any() or (named and not matches(values, r"\.\d*[1-9]").any()):
            return "token", None
        if not matches(values, r"\d\|\d").any():
            remedy = f"Correct it, or keep the column as text with --types={name}=token."
            sheet.refuse(name, present & ~numeric, f"is not a number, as most of the column is. {remedy}")
            return "float", None
    kind, separator = _find_list_type(values, bool(words & _LIST_WORDS))
    # A title may hold pipes or commas, and still be no list.
    could_be_text = kind == "token" or (is_named_text(name) and separator != LIST_MARK and not is_bracketed(values))
    return ("text", None) if could_be_text and is_prose(name, cells.filter(present), of_items) else (kind, separator)


def _find_list_type(values: pa.Array, named_like_a_list: bool) -> tuple[str, str | None]:
    if is_bracketed(values):
        values, marks = pc.replace_substring(pc.utf8_trim(values, "[]"), ",", LIST_MARK), {LIST_MARK: ","}
    else:
        marks = {mark: mark for mark in (LIST_MARK, "|", ";", ",", " ")}
    for mark, separator in marks.items():
        lists = pc.split_pattern(values, mark, max_splits=100)
        lengths = np.asarray(pc.list_value_length(lists))
        pieces = pc.unique(pc.utf8_trim_whitespace(lists.flatten()))
        if lengths.max() == 1 and len(marks) > 1:
            continue
        numeric = (is_number(pieces) | is_missing(pieces)).all()
        if numeric and matches(pieces, r"\.").any():
            return "float_seq", separator
        # Commas and spaces also occur inside single values. They divide a list if the same parts keep recurring.
        recurring = len(pieces) < len(values) and (lengths > 1).mean() > 0.5
        if mark in (LIST_MARK, "|") or (
            named_like_a_list and recurring if mark == " " else named_like_a_list or recurring
        ):
            return "token_seq", separator
    return "token", None


def _mostly(marks: np.ndarray) -> bool:
    return bool(marks.mean() > 0.5)
