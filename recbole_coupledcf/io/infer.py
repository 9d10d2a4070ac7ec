"""Guessing the roles and types of a plain table's columns. Where a guess could go wrong unseen, ask instead."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.io.cells import LIST_MARK, is_bracketed
from recbole_coupledcf.io.dates import is_date
from recbole_coupledcf.io.numbers import is_missing, is_number, matches, without_unit
from recbole_coupledcf.io.sheet import Sheet, simplify

_KEY = "(id|no|nr|num|number|code|key|index|idx)?"
ROLE_NAMES = {  # matched against simplified names
    "user": re.compile(f"(user|customer|cust|client|member|visitor|reviewer|buyer|account|shopper){_KEY}|uid|username"),
    "item": re.compile(f"(item|product|movie|article|book|song|track|game|business|stock|sku){_KEY}|iid|asin|isbn"),
    "rating": re.compile("(book|movie|user|star)?rating|stars|score|overall"),
    "time": re.compile("(unix|event|review|unixreview|order)?(timestamp|time|datetime|date)(ms|utc)?|ts|createdat"),
    "quantity": re.compile("(order|item|line)?(quantity|qty)(ordered|sold)?|units"),
    "basket": re.compile(f"(basket|invoice|order|transaction|receipt){_KEY}"),
}
_CODE_WORDS = {"id", "code", "zip", "zipcode", "postcode", "postal", "category", "class", "subclass", "type", "group"}
_CODE_WORDS |= {"sku", "ean", "isbn", "phone", "region", "occupation", "gender", "sex", "index"}
_LIST_WORDS = {"tags", "genres", "genre", "keywords", "labels", "interests"}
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
    """Return the column that holds the user, item, rating or time; the last two may be absent."""
    found = named_like(role, sheet.columns)
    if role == "time":
        found = [name for name in found if not _mostly(matches(sheet.columns[name][:1000], _CLOCK))]
        found += [name for name, cells in sheet.columns.items() if name not in found and _mostly(is_date(cells[:1000]))]
    standard = {"user": "userid", "item": "itemid", "time": "timestamp"}.get(role, role)
    found = [name for name in found if simplify(name) == standard] or found
    if len(found) > 1:
        raise UserError(f"{sheet.label}: the {role} could be {' or '.join(found)}. Choose with --{role}_column=NAME.")
    if not found and role in ("user", "item"):
        raise UserError(
            f"{sheet.label}: cannot tell which column holds the {role}: {', '.join(list(sheet.columns)[:30])}. "
            f"Choose with --{role}_column=NAME or, if the file has no header, give one with --interactions_header=A,B."
        )
    return found[0] if found else None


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
        shares = {name: np.asarray(pc.is_in(ids, sheet.columns[name])).mean() for name in candidates}
        found = candidates if candidates is named and len(named) == 1 else [n for n in candidates if shares[n] > 0.5]
        if len(found) == 1:
            return found[0]
    raise UserError(
        f"{sheet.label}: cannot tell which column holds the {role} id: {', '.join(list(sheet.columns)[:30])}. "
        f"Choose with --{role}s_id=NAME."
    )


def find_type(sheet: Sheet, name: str) -> tuple[str, str | None]:
    """Return an attribute's type (``date`` too) and, where it has to be told, the separator of its values."""
    if name in sheet.declared:
        return sheet.declared[name], None
    cells = sheet.columns[name]
    present = ~is_missing(cells)
    values = pc.unique(cells.filter(present))
    words = set(re.findall("[a-z]+", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower()))
    if not len(values):
        return "token", None
    if _mostly(is_date(values)) and not matches(values, r"[a-z]{10}|^\d\.\d+\.\d\d$").any():
        return "date", None
    numeric = is_number(without_unit(cells)[0])
    if numeric[present].mean() >= 0.8:
        coded = matches(values, r"^0\d+$|^\d{16,}$").any() or (words & _CODE_WORDS and not matches(values, r"\.").any())
        if coded:
            return "token", None
        if not matches(values, r"\d\|\d").any():
            remedy = f"Correct it, or keep the column as text with --types={name}=token."
            sheet.refuse(name, present & ~numeric, f"is not a number, as most of the column is. {remedy}")
            return "float", None
    return _find_list_type(values, bool(words & _LIST_WORDS))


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
