"""Recommendations as a table, CSV, JSON or Parquet, written a block at a time."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.files import writing
from recbole_coupledcf.report.text import csv_text, plain_table

_ROWS_IN_A_GROUP = 1 << 16


def as_text(blocks: Iterable[pd.DataFrame], form: str) -> Iterator[str]:
    opening = "[\n"
    for number, block in enumerate(blocks):
        if form == "table":
            yield "\n" * bool(number) + plain_table(block) + "\n"
        elif form == "csv":
            yield csv_text(block, header=not number)
        elif len(block):
            yield opening + ",\n".join(map(json.dumps, block.to_dict("records")))
            opening = ",\n"
    if form == "json":
        yield "[]\n" if opening == "[\n" else "\n]\n"


def form_of(path: Path) -> str:
    if (form := path.suffix.lower()[1:]) not in ("parquet", "csv", "json"):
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
    import pyarrow.parquet as pq

    first = next(blocks)
    waiting = []
    schema = pa.schema((name, {"rank": pa.int64(), "score": pa.float64()}.get(name, pa.string())) for name in first)
    with pq.ParquetWriter(path, schema) as file:
        for block in chain([first], blocks):
            waiting.append(pa.Table.from_pandas(block, preserve_index=False).cast(schema))
            if sum(map(len, waiting)) >= _ROWS_IN_A_GROUP:
                file.write_table(pa.concat_tables(waiting))
                waiting.clear()
        if waiting:
            file.write_table(pa.concat_tables(waiting))
