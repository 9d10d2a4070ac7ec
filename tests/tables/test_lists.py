import pytest

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.tables.lists import read_candidates, read_held_out


def rows(reader, folder, text):
    (folder / "list").write_bytes(text.encode())
    return reader(folder / "list").fillna("-").to_numpy().tolist()


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("01\t48\t5\t978824351\r\n2\t7\t3\t978300174\r\n", 1),
        ("user_id:token\titem_id:token\n01\t48\n2\t7\n", 2),
        ("item,user\n48,01\n7,2\n", 2),
        ("u\ti\n01\t48\n2\t7\n", 2),
        ("Held out\n01\t48\n2\t7\n", 2),
    ],
)
def test_held_out(tmp_path, text, line):
    assert rows(read_held_out, tmp_path, text) == [["01", "48", line], ["2", "7", line + 1]]


@pytest.mark.parametrize("separator", ["\t", ",", " "])
def test_candidates_in_the_authors_form(tmp_path, separator):
    text = "(1, 48)_5_5_\n\n(2,7)_009\n".replace("_", separator)
    assert rows(read_candidates, tmp_path, text) == [["1", "48", "5", 1], ["1", "48", "5", 1], ["2", "7", "009", 3]]


def test_candidates_as_a_long_table(tmp_path):
    text = 'user_id\titem_id\r\nNA\t"12"" disc"\r\nNA\ta,b\r\n'
    assert rows(read_candidates, tmp_path, text) == [["NA", "-", '12" disc', 2], ["NA", "-", "a,b", 3]]


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (read_held_out, "1\n2\n", "line 1.*not a user and an item"),
        (read_held_out, "1 48\n2\t7\n3\t8\n", "line 1: 1 cell"),
        (read_held_out, "1\t48\n2\t\n", "line 2.*no id"),
        (read_candidates, "(1,48)\t5\n2\t6\n", "line 2.*pair"),
        (read_candidates, "(1,48)\t5\n(2,7)\n", "line 2.*no candidates"),
        (read_candidates, "1\t5\t6\n2\t7\t8\n", "3 cells and no header"),
        (read_candidates, "", "empty"),
    ],
)
def test_faults(tmp_path, reader, text, message):
    with pytest.raises(UserError, match=message):
        rows(reader, tmp_path, text)
