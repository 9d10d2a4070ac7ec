import gzip
import zipfile

import pandas as pd
import pytest

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.tables import limits
from recbole_coupledcf.tables.atomic import read_attributes


def read(path):
    return read_attributes(path, "item_id", {"tags": "token_seq"})


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "xlsx", "parquet"])
def test_size_is_measured_after_unpacking(tmp_path, monkeypatch, suffix):
    frame = pd.DataFrame({"item_id": range(200), "tags": "x" * 1000})
    path = tmp_path / f"items.{suffix}"
    write = {"xlsx": frame.to_excel, "parquet": frame.to_parquet}.get(suffix, frame.to_csv)
    write(path, index=False)
    assert len(read(path).frame) == 200
    monkeypatch.setattr(limits, "WHOLE_FILE_BYTES" if suffix == "xlsx" else "FILE_BYTES", 100_000)
    with pytest.raises(UserError, match="limit of 100,000 bytes"):
        read(path)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("i," + "x" * (limits.CELL_CHARACTERS + 1), "line 3, column 'tags'.*100,000 characters"),
        ('i,"' + "x," * limits.CELL_CHARACTERS + '"', "line 3, column 'tags'.*100,000 characters"),
        ("i," + "x|" * limits.VALUES_PER_CELL + "x", "line 3, column 'tags'.*10,000 values"),
        ("i" + "," * limits.COLUMNS, "10,000 columns"),
        ("x" * 2 * limits.LINE_BYTES, "line 3: the line is over the limit"),
    ],
    ids=["cell", "quoted cell", "values", "columns", "line"],
)
def test_oversized_rows(tmp_path, row, message):
    (tmp_path / "items").write_bytes(gzip.compress(f"item_id,tags\na,b\n{row}\nc,d\n".encode(), 1))
    with pytest.raises(UserError, match=message):
        read(tmp_path / "items")


def test_a_cell_at_the_limit_is_read(tmp_path):
    (tmp_path / "items").write_text("item_id,tags\ni," + "|".join(["x"] * limits.VALUES_PER_CELL))
    assert len(read(tmp_path / "items").frame["tags"][0]) == limits.VALUES_PER_CELL


def test_giant_excel_cell_is_refused_before_parsing(tmp_path):
    with zipfile.ZipFile(tmp_path / "items.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("[Content_Types].xml", "")
        book.writestr("xl/sharedStrings.xml", "<t>" + "x" * 2 * limits.LINE_BYTES)
    with pytest.raises(UserError, match="cell over the limit"):
        read(tmp_path / "items.xlsx")
