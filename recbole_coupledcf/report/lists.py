"""Recommendations as a table, CSV, JSON or Parquet, written a block at a time."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.files import writing
from recbole_coupledcf.report.text import csv_text, plain_table

_ROWS_IN_A_GROUP = 1 << 16  # of a Parquet file, at least
_PARQUET_TYPES = {"rank": pa.int64(), "score": pa.float64()}  # every other column is text
_BEFORE_PANDAS_3 = pd.__version__.startswith("2.")


def as_frame(columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """The same as ``pd.DataFrame(columns)`` for numbers and text, without the checks that slow a single request."""
    if _BEFORE_PANDAS_3:
        return pd.DataFrame(columns)
    from pandas.api.internals import create_dataframe_from_blocks

    blocks = [(_as_block(column), np.array([position])) for position, column in enumerate(columns.values())]
    index = pd.RangeIndex(len(columns["rank"]))
    return create_dataframe_from_blocks(blocks, index, _column_names(*columns).view())


def _as_block(column: np.ndarray) -> Any:
    """One column as pandas holds it inside a DataFrame."""
    if column.dtype != object:
        return column[None]
    return pd.arrays.ArrowStringArray(pa.array(column, pa.large_string()), dtype=pd.StringDtype("pyarrow", np.nan))


@cache
def _column_names(*names: str) -> pd.Index:
    return pd.Index(names)


def as_text(blocks: Iterable[pd.DataFrame], form: str) -> Iterator[str]:
    """The pieces of one text that holds all the blocks, in the form ``table``, ``csv`` or ``json``."""
    if form == "table":
        for number, block in enumerate(blocks):
            gap = "\n" if number else ""
            yield f"{gap}{plain_table(block)}\n"
    elif form == "csv":
        for number, block in enumerate(blocks):
            yield csv_text(block, header=number == 0)
    else:
        yield from _as_json(blocks)


def _as_json(blocks: Iterable[pd.DataFrame]) -> Iterator[str]:
    """The pieces of one JSON array, with a row on each line."""
    is_open = False
    for block in blocks:
        if len(block):
            lead = ",\n" if is_open else "[\n"
            yield lead + ",\n".join(map(json.dumps, block.to_dict("records")))
            is_open = True
    yield "\n]\n" if is_open else "[]\n"


def form_of(path: Path) -> str:
    """The format that a file's suffix names."""
    form = path.suffix.lower().removeprefix(".")
    if form not in ("parquet", "csv", "json"):
        raise UserError(f"The name of the output must end in .parquet, .csv or .json, and {path} does not.")
    return form


def write_lists(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    """Replace ``path`` once every block is written, or leave it as it was."""
    form = form_of(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing(path) as partial:
        if form == "parquet":
            _write_parquet(iter(blocks), partial)
        else:
            with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.writelines(as_text(blocks, form))


def _write_parquet(blocks: Iterator[pd.DataFrame], path: Path) -> None:
    """Write the blocks, gathering small ones into large row groups."""
    import pyarrow.parquet as pq

    first = next(blocks)
    schema = pa.schema((name, _PARQUET_TYPES.get(name, pa.string())) for name in first.columns)
    pending = []
    with pq.ParquetWriter(path, schema) as file:
        for block in chain([first], blocks):
            pending.append(pa.Table.from_pandas(block, preserve_index=False).cast(schema))
            if sum(map(len, pending)) >= _ROWS_IN_A_GROUP:
                file.write_table(pa.concat_tables(pending))
                pending.clear()
        if pending:
            file.write_table(pa.concat_tables(pending))
