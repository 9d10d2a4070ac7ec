"""DataFrames and Parquet files as sheets, so that they get the same checks as text files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.tables import limits
from recbole_coupledcf.tables.cells import LIST_MARK
from recbole_coupledcf.tables.column import Gathered
from recbole_coupledcf.tables.sheet import Sheet, fill

_BLOCK_ROWS = 1 << 17


class TypedColumns:
    """Gathers blocks of Arrow columns as text, and remembers their types. A later block may have more columns."""

    def __init__(self) -> None:
        self.columns: list[Gathered] = []
        self.kinds: list[set[pa.DataType]] = []
        self.unreadable: dict[int, pa.DataType] = {}
        self.rows = 0

    def add(self, block: Sequence[pa.Array], rows: int) -> None:
        for position, values in enumerate(block):
            if position == len(self.columns):
                self.columns.append(Gathered())
                self.kinds.append(set())
                self.columns[-1].add(pa.repeat("", self.rows))
            self.kinds[position] |= {values.type} - {pa.null()}
            try:
                self.columns[position].add(as_text(values))
            except pa.ArrowException:
                self.unreadable[position] = values.type
        self.rows += rows

    def sheet(self, sheet: Sheet, names: list[str]) -> Sheet:
        """Fill an empty ``sheet``."""
        header, texts = [], []
        for position, (name, column, kinds) in enumerate(zip(names, self.columns, self.kinds, strict=False)):
            if odd := self.unreadable.get(position):
                sheet.note(name, f"left out, since values of type {odd} are not text, numbers, dates or lists.")
                continue
            header.append(name := name.strip())
            texts.append(column.cells())
            inner = {getattr(kind, "value_type", kind) for kind in kinds} - {pa.null()}
            fractions = [kind for kind in inner if not pa.types.is_integer(kind)]
            if fractions and all(pa.types.is_floating(kind) or pa.types.is_decimal(kind) for kind in fractions):
                sheet.numeric.add(name)
            if kinds and all(map(_is_list, kinds)):
                sheet.listed.add(name)
                floats = fractions and all(map(pa.types.is_floating, fractions))
                sheet.declared[name] = "float_seq" if floats else "token_seq"
        return fill(sheet, header, texts)


def _numbered_rows(label: str, count: int) -> Sheet:
    return Sheet(label, {}, np.arange(1, count + 1, dtype=np.int32), [], unit="row")


def frame_sheet(frame: pd.DataFrame, label: str) -> Sheet:
    """Named index levels count as columns. Messages number the rows from 1."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(level=named) if named else frame
    names, columns = [str(name) for name in frame], TypedColumns()
    for block in pa.table([as_arrow(column) for _, column in frame.items()], names).to_batches(_BLOCK_ROWS):
        columns.add(block.columns, len(block))
    sheet = columns.sheet(_numbered_rows(label, len(frame)), names)
    for name in frame.select_dtypes("category"):
        if name in sheet.columns:
            sheet.declared[name] = "token"
    return sheet


def parquet_sheet(path: Path) -> Sheet:
    columns, decoded = TypedColumns(), 0
    try:
        meta = pq.read_metadata(path)
        groups = [meta.row_group(group) for group in range(meta.num_row_groups)]
        values = sum(group.column(column).num_values for group in groups for column in range(meta.num_columns))
        size = max(sum(group.total_byte_size for group in groups), 2 * values)
        limits.check_size(str(path), size, meta.num_rows, meta.num_columns)
        # Repeated text stays encoded until its full size has been checked.
        with pq.ParquetFile(path, read_dictionary=[column.path for column in meta.schema], pre_buffer=False) as file:
            names = {
                at: name for at, name in enumerate(file.schema_arrow.names) if not name.startswith("__index_level_")
            }
            for batch in file.iter_batches(_BLOCK_ROWS):
                block = batch.select(list(names)).columns
                limits.check_size(str(path), size := sum(map(_decoded_size, block)), whole=True)
                limits.check_size(str(path), decoded := decoded + size)
                columns.add(block, len(batch))
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a readable Parquet file ({error}). Export it again.") from None
    return columns.sheet(_numbered_rows(str(path), columns.rows), list(names.values()))


def as_arrow(column: pd.Series) -> pa.Array | pa.ChunkedArray:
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


def as_text(values: pa.Array) -> pa.Array:
    """Write values as text that reads back exactly. A whole float has no ``.0``, so that 7.0 is the id 7."""
    text = pa.large_string()
    if pa.types.is_dictionary(values.type):
        return as_text(values.dictionary.take(values.indices))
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
