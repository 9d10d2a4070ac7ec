"""The item file's own columns, which a saved model keeps for a shop's rules."""

import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from recbole_coupledcf.errors import UserError

_INDEX_COLUMN = ""


def to_tensor(frame: pd.DataFrame) -> Tensor:
    """The frame as the bytes of a Parquet file, whose first column holds the index."""
    import pyarrow.parquet as pq

    index = pa.array(frame.index, pa.string())
    columns = [pa.array(column, from_pandas=True) for _, column in frame.items()]
    table = pa.table([index, *columns], [_INDEX_COLUMN, *frame.columns])

    file = pa.BufferOutputStream()
    pq.write_table(table, file, compression="zstd")
    return torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)


def to_frame(content: Tensor) -> pd.DataFrame:
    """The inverse of ``to_tensor``."""
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(content.numpy().tobytes())).read()
        columns = {name: _to_series(column) for name, column in zip(table.column_names, table.columns, strict=True)}
        return pd.DataFrame(columns).set_index(_INDEX_COLUMN).rename_axis(None)
    except (pa.ArrowException, OSError, KeyError) as error:
        raise UserError(f"The model's item columns are damaged ({error}). Copy it again, or train again.") from None


def _to_series(column: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_list(column.type):  # to_pandas would give arrays, not lists
        return pd.Series(column.to_pylist(), dtype=object)
    return column.to_pandas()


def types_of(frame: pd.DataFrame) -> dict[str, str]:
    """RecBole's type of each column: ``float``, ``token`` or ``token_seq``."""
    return {str(name): _type_of(column) for name, column in frame.items()}


def _type_of(column: pd.Series) -> str:
    if column.dtype == float:
        return "float"
    first_value = next(iter(column.dropna()), None)
    return "token_seq" if isinstance(first_value, list) else "token"


def overlaid(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """The ``old`` table with the rows and columns of ``new`` added, and its cells in place of the old ones."""
    added_ids = new.index.difference(old.index, sort=False)
    ids = old.index.append(added_ids)
    frame = old.reindex(ids)
    for name, column in new.items():
        if name in old:
            kept = old[name][~old.index.isin(new.index)].dropna()
            column = pd.concat([kept, column])
        frame[name] = column.reindex(ids)
    return frame
