"""JSON Lines, an object on each line, as a sheet."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.tables import limits
from recbole_coupledcf.tables.frames import TypedColumns, as_arrow
from recbole_coupledcf.tables.sheet import Sheet, shown


def json_sheet(label: str, blocks: Iterable[pa.Array], notes: list[str]) -> Sheet:
    columns, names, numbers, first = TypedColumns(), dict[str, None](), [], 1
    for lines in blocks:
        records = {
            number: _record(label, number, line) for number, line in enumerate(lines.to_pylist(), first) if line.strip()
        }
        first += len(lines)
        names |= {name: None for record in records.values() for name in record}
        limits.check_size(label, columns=len(names))
        frame = pd.DataFrame(list(records.values()), columns=list(names), dtype=object)
        columns.add([as_arrow(column) for _, column in frame.items()], len(frame))
        numbers.append(np.array(list(records), np.int32))
    return columns.sheet(Sheet(label, {}, np.concatenate(numbers), notes), list(names))


def _record(label: str, number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise UserError(f"{label}, line {number}: {shown(line)} is not a JSON object. Write one on each line.")
    return record
