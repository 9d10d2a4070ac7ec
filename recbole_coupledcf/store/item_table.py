"""The item file's own columns, which a saved model keeps for a shop's rules."""

import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from recbole_coupledcf.errors import UserError


def to_tensor(frame: pd.DataFrame) -> Tensor:
    """A Parquet file's bytes. The first column holds the frame's index."""
    import pyarrow.parquet as pq

    arrays = [pa.array(frame.index, pa.string()), *(pa.array(column, from_pandas=True) for _, column in frame.items())]
    pq.write_table(pa.table(arrays, ["", *frame.columns]), file := pa.BufferOutputStream(), compression="zstd")
    return torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)


def to_frame(content: Tensor) -> pd.DataFrame:
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(content.numpy().tobytes())).read()
        columns = {
            name: pd.Series(column.to_pylist(), dtype=object) if pa.types.is_list(column.type) else column.to_pandas()
            for name, column in zip(table.column_names, table.columns, strict=True)
        }
        return pd.DataFrame(columns).set_index("").rename_axis(None)
    except (pa.ArrowException, OSError, KeyError) as error:
        raise UserError(f"The model's item columns are damaged ({error}). Copy it again, or train again.") from None


def types_of(frame: pd.DataFrame) -> dict[str, str]:
    def kind(column: pd.Series) -> str:
        if column.dtype == float:
            return "float"
        return "token_seq" if any(isinstance(cell, list) for cell in column.dropna()[:1]) else "token"

    return {str(name): kind(column) for name, column in frame.items()}


def overlaid(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """With the rows and columns of ``new`` added, and its cells in place of the old ones."""
    ids = old.index.append(new.index.difference(old.index, sort=False))
    frame = old.reindex(ids)
    for name, column in new.items():
        kept = [old[name][~old.index.isin(new.index)].dropna()] if name in old else []
        frame[name] = pd.concat([*kept, column]).reindex(ids)
    return frame
