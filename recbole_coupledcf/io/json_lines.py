"""JSON Lines, an object on each line, as a sheet."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.io import limits
from recbole_coupledcf.io.frames import frame_sheet
from recbole_coupledcf.io.sheet import Sheet, shown


def json_sheet(label: str, lines: pa.Array, notes: list[str]) -> Sheet:
    records, numbers = [], []
    for number, line in enumerate(lines.to_pylist(), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(f"{label}, line {number}: {shown(line)} is not a JSON object. Write one on each line.")
        records.append(record)
        numbers.append(number)
    limits.check_size(label, columns=len(set().union(*records)))
    sheet = frame_sheet(pd.DataFrame(records, dtype=object), label)
    sheet.lines, sheet.unit, sheet.notes = np.array(numbers)[sheet.lines - 1], "line", notes + sheet.notes
    return sheet
