"""DataFrames and Parquet files as sheets, so that they get the same checks as text files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.io import limits
from recbole_coupledcf.io.cells import LIST_MARK
from recbole_coupledcf.io.sheet import Sheet, fill


def frame_sheet(frame: pd.DataFrame, label: str) -> Sheet:
    """Named index levels count as columns. Messages number the rows from 1."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(level=named) if named else frame
    sheet = _sheet(label, [str(name) for name in frame], [_arrow(column) for _, column in frame.items()], len(frame))
    for name in frame.select_dtypes("category"):
        if name in sheet.columns:
            sheet.declared[name] = "token"
    return sheet


def parquet_sheet(path: Path) -> Sheet:
    try:
        meta = pq.read_metadata(path)
        groups = [meta.row_group(group) for group in range(meta.num_row_groups)]
        values = sum(group.column(column).num_values for group in groups for column in range(meta.num_columns))
        size = max(sum(group.total_byte_size for group in groups), 2 * values)
        limits.check_size(str(path), size, meta.num_rows, meta.num_columns)
        # Repeated text stays encoded until its full size has been checked.
        with pq.ParquetFile(path, read_dictionary=[column.path for column in meta.schema]) as file:
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a readable Parquet file ({error}). Export it again.") from None
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    table = table.select([position for position, name in enumerate(table.column_names) if name in names])
    limits.check_size(str(path), sum(_decoded_size(chunk) for column in table.columns for chunk in column.chunks))
    return _sheet(str(path), names, table.columns, len(table))


def _arrow(column: pd.Series) -> pa.Array | pa.ChunkedArray:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # values of several types
        return pa.array(column.astype(object).map(_mixed_text, na_action="ignore"), pa.string(), from_pandas=True)


def _mixed_text(value: object) -> str:
    if isinstance(value, list | tuple | set | np.ndarray):
        return LIST_MARK.join(map(_mixed_text, value))
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _decoded_size(values: pa.Array) -> int:
    if _is_list(values.type):
        return _decoded_size(values.flatten())
    if pa.types.is_dictionary(values.type):
        return pc.sum(pc.binary_length(as_text(values.dictionary)).take(values.indices)).as_py() or 0
    return 0


def _sheet(label: str, names: list[str], columns: list[pa.Array | pa.ChunkedArray], rows: int) -> Sheet:
    sheet = Sheet(label, {}, np.arange(1, rows + 1), [], unit="row")
    header, texts = [], []
    for name, column in zip(names, columns, strict=True):
        chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        try:
            texts.append(pa.chunked_array(map(as_text, chunks), pa.large_string()).combine_chunks())
        except pa.ArrowException:
            sheet.note(name, f"left out, since values of type {column.type} are not text, numbers, dates or lists.")
            continue
        header.append(name.strip())
        if pa.types.is_floating(kind := getattr(column.type, "value_type", column.type)) or pa.types.is_decimal(kind):
            sheet.numeric.add(header[-1])
        if _is_list(column.type):
            sheet.listed.add(header[-1])
            sheet.declared[header[-1]] = "float_seq" if pa.types.is_floating(kind) else "token_seq"
    return fill(sheet, header, texts)


def as_text(values: pa.Array) -> pa.Array:
    """Write values as text that reads back exactly. A whole float has no ``.0``, so that 7.0 is the id 7."""
    text = pa.large_string()
    if pa.types.is_dictionary(values.type):
        return as_text(values.dictionary).take(values.indices).fill_null("")
    if _is_list(values.type):
        offsets = np.concatenate([[0], np.cumsum(pc.list_value_length(values).fill_null(0), dtype=np.int64)])
        lists = pa.LargeListArray.from_arrays(offsets, as_text(values.flatten()))
        return pc.binary_join(lists, pa.scalar(LIST_MARK, text))
    if pa.types.is_floating(values.type):
        numbers = np.asarray(values).astype(np.float64)
        # Past this size the type has lost a whole number's last digits, and its exponent form shows that.
        exact = 2.0 ** (np.finfo(values.type.to_pandas_dtype()).nmant + 1)
        whole = (numbers == np.floor(numbers)) & (np.abs(numbers) <= exact)
        digits = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(text)
        written = digits if whole.all() else pc.if_else(whole, digits, values.cast(text))
        return pc.if_else(np.isnan(numbers), pa.scalar("", text), written)
    return values.cast(text).fill_null("")
