"""Writing a data set's atomic files: all of them or none."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.files import recover, replacing
from recbole_coupledcf.tables.atomic import AtomicData, Table
from recbole_coupledcf.tables.cells import INNER_SPACE, find_separator
from recbole_coupledcf.tables.column import Cells
from recbole_coupledcf.tables.frames import as_text
from recbole_coupledcf.tables.sheet import Sheet

_SUFFIXES = ("inter", "user", "item")
_BLOCK_ROWS = 500_000


def refuse_overwrite(folder: Path, name: str) -> None:
    recover(folder)
    for suffix in _SUFFIXES:
        if (path := folder / f"{name}.{suffix}").exists():
            raise UserError(f"{path} already exists. Add --overwrite to replace the data set.")


def write_dataset(folder: Path, name: str, data: AtomicData, overwrite: bool = True) -> None:
    """Replace the data set ``name`` in ``folder``, including an attribute file that ``data`` no longer has."""
    try:
        with replacing(folder, [f"{name}.{suffix}" for suffix in _SUFFIXES]) as copy:
            if not overwrite:  # another import may have finished meanwhile
                refuse_overwrite(folder, name)
            for suffix in _SUFFIXES:
                if table := getattr(data, suffix):
                    _write_table(copy / f"{name}.{suffix}", table)
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror or error}. Choose another --data_path.") from None


def _write_table(path: Path, table: Table) -> None:
    header = _quoted(pa.array([f"{name}:{kind}" for name, kind in table.types.items()]))
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("\t".join(header.to_pylist()) + "\n")
        for block in zip(*(_blocks(table.frame[name], kind) for name, kind in table.types.items()), strict=True):
            file.write("\n".join(pc.binary_join_element_wise(*block, "\t").to_pylist()) + "\n")


def _blocks(column: pd.Series, kind: str) -> Iterator[pa.Array]:
    tokens = _quoted(pa.array(column.cat.categories.astype("str"), pa.string())) if kind in ("token", "text") else None
    for start in range(0, len(column), _BLOCK_ROWS):
        block = column.iloc[start : start + _BLOCK_ROWS]
        if tokens is not None:
            codes = block.cat.codes.to_numpy()
            yield tokens.take(pa.array(codes, mask=codes < 0)).fill_null("")
        else:
            yield as_text(pa.array(block.to_numpy())).cast(pa.string()) if kind == "float" else _lists(block, kind)


def _lists(column: pd.Series, kind: str) -> pa.Array:
    cells = [" ".join(str(value).replace(" ", INNER_SPACE) for value in values) for values in column]
    written = Sheet(
        "", {kind: Cells.of(pa.array(cells, pa.string()))}, np.arange(len(cells)), [], declared={kind: kind}
    )
    if find_separator(written, kind, kind) != " ":
        # The values hold pipes or commas. One inner space tells the reader that only spaces divide them.
        cells[next(row for row, cell in enumerate(cells) if cell)] += INNER_SPACE
    return _quoted(pa.array(cells, pa.string()))


def _quoted(cells: pa.Array) -> pa.Array:
    wrapped = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, '["\t\r\n]'), wrapped, cells)
