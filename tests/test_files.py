"""Writing files whole or not at all."""

import pytest

from recbole_coupledcf.files import writing


def test_a_failed_write_names_its_file_and_keeps_its_cause(tmp_path):
    path = tmp_path / "lists.parquet"
    path.write_text("old")
    with pytest.raises(OSError, match=r"the stream was closed.*lists\.parquet"), writing(path) as partial:
        partial.write_text("half")
        raise OSError("the stream was closed")  # without a number, as pyarrow raises it
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
