"""A shop's rules, against plain filters of the whole ranking."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import shop
from hypothesis import given, settings
from hypothesis import strategies as st

from recbole_coupledcf import UserError, load

ITEMS = shop.tables()["item"].assign(
    **{
        "brand:token": [None if n % 9 == 0 else ["Acme", "Bolt & Co", "Cog"][n % 3] for n in range(40)],
        "year:token": 1990 + np.arange(40),
        "added:token": [f"2024-01-{1 + n % 28:02}" for n in range(40)],
    }
)
COLUMNS = ITEMS.rename(columns=lambda name: name.split(":")[0]).set_index("item_id")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its model reads none of the columns."""
    folder = tmp_path_factory.mktemp("rules")
    return shop.train(shop.write(folder, shop.tables() | {"item": ITEMS}), folder / "run", "EASE").path


@pytest.fixture(scope="module")
def served(run):
    return load(run)


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ("brand=Acme", "brand == 'Acme'"),
        ("brand = Bolt & Co|Cog", "brand in ['Bolt & Co', 'Cog']"),
        ("brand!=Acme", "brand != 'Acme'"),
        (["price<20", "tags=sale"], "price < 20 and tags.str.contains('sale')"),
        ("tags!=sale", "~tags.str.contains('sale')"),
        ("year>=2010", "year >= 2010"),
        ("added>2024-01-20", "added > '2024-01-20'"),
        ("title==Thing7|=Thing8", "title == '=Thing8'"),
        (f"price={COLUMNS['price']['i7']}0", "title == '=Thing7'"),
        ("item_id=i4", "item_id == 'i4'"),
    ],
)
def test_where(served, where, query):
    ranking = served.recommend("u1", 40, exclude="none")["item_id"]
    expected = ranking[ranking.isin(COLUMNS.query(query).index)][:6].tolist()
    assert served.recommend("u1", 6, exclude="none", where=where)["item_id"].tolist() == expected != []


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.dictionaries(st.sampled_from(["brand", "tags"]), st.integers(1, 4), min_size=1),
    st.integers(1, 14),
    st.integers(0, 59),
)
def test_caps_take_the_best_items_that_fit(served, caps, k, user):
    expected = []
    counts = Counter()
    for item in served.recommend(f"u{user}", 40)["item_id"]:
        values = {"brand": COLUMNS["brand"][[item]].dropna().tolist(), "tags": COLUMNS["tags"][item].split()}
        groups = [(name, value) for name in caps for value in values[name]]
        if all(counts[group] < caps[group[0]] for group in groups):
            counts.update(groups)
            expected.append(item)
    lists = served.recommend([f"u{(user + 1) % 60}", f"u{user}"], k, max_per=caps)  # another's list uses up no room
    assert lists["item_id"][lists["user_id"] == f"u{user}"].tolist() == expected[:k]


def test_a_cap_looks_past_a_long_run_of_one_brand(served, monkeypatch):
    expected = served.recommend(k=6, max_per="brand:1")
    monkeypatch.setattr("recbole_coupledcf.serving.rules._LOOK_AHEAD", 1)
    pd.testing.assert_frame_equal(served.recommend(k=6, max_per="brand:1"), expected)


def test_on_the_command_line(run, served, cli, tmp_path):
    gone = served.recommend("u1", 3)["item_id"].tolist()
    (tmp_path / "gone.txt").write_text("\n".join(gone))
    rules = ["--where", "price<200", "--where=year>1992", "--max_per=brand:2", f"--blocked={tmp_path / 'gone.txt'}"]
    out = cli("recommend", run, "--user=u1", "--k=5", "--format=csv", *rules)[1]
    expected = served.recommend("u1", 5, where=["price<200", "year>1992"], max_per={"brand": 2}, blocked=gone)
    assert [line.split(",")[1] for line in out.splitlines()[1:]] == expected["item_id"].tolist()
    assert len(expected) == 5 and not set(gone) & set(expected["item_id"])


def test_rules_see_the_columns_of_new_items(trained):
    new = pd.DataFrame(
        {"item_id": ["x", "y"], "tags": "toys", "price": [1e5, 1], "size": "1 2", "colour": ["red", "tan"]}
    )
    served = load(trained("CoupledCFPlus").path)
    for where, expected in (("price>99999", ["x"]), ("colour=tan", ["y"])):
        assert served.recommend("u1", new_items=new, where=where)["item_id"].tolist() == expected


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"where": "brnd=Acme"}, "Did you mean 'brand'"),
        ({"where": "brand=acme"}, "Did you mean 'Acme'"),
        ({"where": "brand<3"}, "holds no numbers"),
        ({"where": "price<cheap"}, "needs a number"),
        ({"where": "__import__('os')"}, "takes a condition"),
        ({"max_per": "brand:0"}, "at least 1"),
        ({"max_per": "maker:2"}, "Unknown item column"),
    ],
)
def test_refusals(served, rule, message):
    with pytest.raises(UserError, match=message):
        served.recommend("u1", **rule)
