import csv
import io
import unicodedata
from decimal import Decimal

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from recbole_coupledcf.errors import printable
from recbole_coupledcf.report.text import csv_text, latex_text, markdown_text, plain_table

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
awkward = st.text(st.sampled_from("=+-@\t\r\n,\"'\\`*_[]()<>&|~$#!:/. a1é中\x1b\x9b\u202e"), max_size=10)


def read_csv(text):
    return list(csv.reader(io.StringIO(text, newline="")))


@pytest.mark.parametrize("dtype", ["string", object, "category"])
def test_csv_disarms_formulas_and_keeps_numbers(dtype):
    ids = pd.Series(["=1+1", "-7", " @x", "-1+A1", None, "a=b"], dtype=dtype)
    frame = pd.DataFrame({"=id": ids, "score": [-0.5, 1, 2, 3, 4, 5]})
    before = frame.copy()
    body = "'=1+1,-0.5\n-7,1.0\n' @x,2.0\n'-1+A1,3.0\n,4.0\na=b,5.0\n"
    assert csv_text(frame) == "'=id,score\n" + body
    assert csv_text(frame, header=False) == body
    pd.testing.assert_frame_equal(frame, before)


def test_csv_keeps_numbers_in_a_mixed_column():
    assert csv_text(pd.DataFrame({"a": [-1e-9, "+x", 3]})) == "a\n-1e-09\n'+x\n3\n"


@quick
@given(st.lists(awkward, min_size=1, max_size=4))
@example(["a\r=1"])
@example(["+1", "-1.1", "-1-1"])
def test_csv_reads_back_with_no_formula(texts):
    rows = read_csv(csv_text(pd.DataFrame({"text": texts, "n": 1}), header=False))
    for (cell, _), text in zip(rows, texts, strict=True):
        assert cell in (text, "'" + text)
        if cell.lstrip().startswith(tuple("=+-@")):
            assert Decimal(cell).is_finite()  # only a number may begin with a sign


@quick
@given(awkward)
@example("[a](b) <i>&amp; ~~c~~")
@example("1. a")
@example("- a")
def test_markdown_renders_as_the_same_text(parse_html, text):
    escaped, expected = markdown_text(text + "z"), printable(text + "z").strip()
    parser = MarkdownIt().enable(["table", "strikethrough"])
    assert parse_html(parser.render(f"| h | i |\n|--|--|\n| {escaped} | y |")).rows[1] == [expected, "y"]
    assert parse_html(parser.render(f"- {escaped.strip()}")).text.strip() == expected


@quick
@given(st.text(st.characters(), max_size=10))
def test_no_control_character_gets_through(text):
    assert not {unicodedata.category(character) for character in printable(text)} & {"Cc", "Cs", "Zl", "Zp"}
    assert latex_text(text).isascii() and latex_text(text).isprintable()


def test_latex_escapes():
    assert latex_text("Wide&Deep_2 é ł 中 a--b") == r"Wide\&Deep\_2 \'{e} \l{} {[U+4E2D]} a-{}-b"


def test_plain_table_aligns_by_screen_width():
    frame = pd.DataFrame({"item": ["中文", "[red]\x1b", None], "rank": [1, 2, 10], "score": [0.5, None, -12.0]})
    assert plain_table(frame).split("\n") == [
        "item       rank     score",
        "---------  ----  --------",
        "中文          1    0.5000",
        r"[red]\x1b     2",
        "             10  -12.0000",
    ]


def test_plain_table_never_truncates():
    assert plain_table(pd.DataFrame({"a": ["x" * 500] * 200})).count("x" * 500) == 200
    assert plain_table(pd.DataFrame({"ab": []})) == "ab\n--"
