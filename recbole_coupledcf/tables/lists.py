"""Held-out items and candidate lists that a user supplies in place of our split."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.tables.delimited import read_rows
from recbole_coupledcf.tables.ids import read_id_column
from recbole_coupledcf.tables.infer import ROLE_NAMES
from recbole_coupledcf.tables.sheet import Rows, Sheet, find_header, is_typed, shown, simplify, to_sheet

_PAIR = r"^\W*?\(\s*(?P<user>[^,]*?)\s*,\s*(?P<held_out>.*?)\s*\)\s*$"


def read_held_out(path: Path, encoding: str | None = None) -> pd.DataFrame:
    """Return the columns ``user``, ``item`` and ``line`` of a file whose rows begin with a user and an item."""
    return _pairs(read_rows(path, encoding=encoding))


def read_candidates(path: Path, encoding: str | None = None) -> pd.DataFrame:
    """Return ``user``, ``held_out``, ``item`` and ``line``, with a row per candidate.

    A line is either ``(user,held_out)`` followed by its candidates, or a user and one candidate; then ``held_out``
    is missing.
    """
    rows = read_rows(path, encoding=encoding)
    pairs = pc.extract_regex(pc.list_element(rows.cells, 0), _PAIR)
    if pairs.null_count == len(pairs):
        frame = _pairs(rows)
        frame.insert(1, "held_out", pd.Series(index=frame.index, dtype=frame["user"].dtype))
        return frame
    cells = pc.utf8_trim_whitespace(rows.cells.flatten())
    owners = np.asarray(pc.list_parent_indices(rows.cells))
    first, filled = np.diff(owners, prepend=-1) > 0, np.asarray(pc.not_equal(cells, ""))
    counts = np.bincount(owners[filled], minlength=len(pairs))
    starts = Sheet(rows.label, {"(user,item)": cells.filter(first)}, rows.lines, rows.notes)
    starts.refuse("(user,item)", np.asarray(pairs.is_null()) & (counts > 0), "is not a pair such as (1,48).")
    starts.refuse("(user,item)", counts == 1, "has no candidates after it. Separate them with tabs.")
    wanted = filled & ~first
    user, held_out = pairs.take(owners[wanted]).flatten()
    columns = {"user": user, "held_out": held_out, "item": cells.filter(wanted)}
    return _frame(replace(starts, columns=columns, lines=rows.lines[owners[wanted]]), {name: name for name in columns})


def _pairs(rows: Rows) -> pd.DataFrame:
    start, first = find_header(rows)
    if sum(map(bool, first)) < 2:
        raise UserError(
            f"{rows.label}, line {rows.lines[start]}: {shown(first[0])} is not a user and an item. "
            "Give both, separated by a tab."
        )
    if _is_header(first):
        sheet = to_sheet(rows)
    else:
        below = replace(rows, cells=rows.cells[start:], lines=rows.lines[start:])
        sheet = to_sheet(below, ["user", "item", *(f"column {number}" for number in range(3, len(first) + 1))])
    by_name = [_named(role, list(sheet.columns)) for role in ("user", "item")]
    user, item = by_name if all(by_name) else list(sheet.columns)[:2]
    return _frame(sheet, {"user": user, "item": item})


def _named(role: str, names: list[str]) -> str:
    return next((name for name in names if ROLE_NAMES[role].fullmatch(simplify(name))), "")


def _is_header(cells: list[str]) -> bool:
    return any(map(is_typed, cells)) or bool(_named("user", cells) or _named("item", cells))


def _frame(sheet: Sheet, columns: dict[str, str]) -> pd.DataFrame:
    frame = pd.DataFrame({name: read_id_column(sheet, column) for name, column in columns.items()}).astype("str")
    return frame.assign(line=sheet.lines)
