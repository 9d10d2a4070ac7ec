"""Users and items that are only in the attribute files."""

import pandas as pd
import pytest
import shop

from recbole_coupledcf import UserError, load
from recbole_coupledcf.data.attributes.schema import Schema

UNSOLD = pd.DataFrame(
    {"item_id": ["x1", "x2"], "title": ["One", "Two"], "tags": ["music", "toys"], "price": [3.0, 90.0], "size": "1 2"}
)
VISITOR = {"age": 30, "region": "north"}


def smaller():
    frames = shop.tables()
    frames["inter"]["timestamp:float"] = frames["inter"].index % 12  # so that a cut in time divides every user
    return frames


def larger():
    frames = smaller()
    frames["item"] = pd.concat([frames["item"], UNSOLD.set_axis(frames["item"].columns, axis=1)])
    frames["user"].loc[99] = ["visitor", *VISITOR.values()]
    return frames


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    return shop.write(tmp_path_factory.mktemp("larger"), larger())


@pytest.mark.parametrize(
    ("model", "given"),
    [
        ("CoupledCFPlus", {}),
        ("CoupledCFPlus", {"protocol": "time"}),
        ("CoupledCFPlus", {"protocol": "cold-items", "refit": True}),
        ("AttributeCosine", {}),
    ],
)
def test_unsold_items_are_served_as_if_given_and_change_nothing_else(data_path, tmp_path, model, given):
    data = shop.write(tmp_path, smaller())
    without, whole = (shop.train(path, tmp_path / n, model, **given) for n, path in (("a", data), ("b", data_path)))
    assert (whole["split_hash"], whole["test"]) == (without["split_hash"], without["test"])
    without, whole = load(without.path), load(whole.path)
    lists = whole.recommend(["u1", "u2"], k=99, titles=True)
    assert {"One", "Two"} < set(lists["title"])
    pd.testing.assert_frame_equal(lists, without.recommend(["u1", "u2"], k=99, titles=True, new_items=UNSOLD))
    pd.testing.assert_frame_equal(*(each.recommend(k=99, exclude="history") for each in (whole, without)))
    assert whole.recommend("u1", allowed=["x2"])["item_id"].tolist() == ["x2"]

    dearer = UNSOLD.assign(price=[500.0, 90.0])
    pd.testing.assert_frame_equal(*(each.recommend("u1", k=99, new_items=dearer) for each in (whole, without)))


@pytest.mark.parametrize("model", ["CoupledCFPlus", "AttributeRidge", "Pop"])
def test_a_user_without_events_is_served_by_their_attributes(data_path, tmp_path, cli, model):
    served = load(shop.train(data_path, tmp_path, model).path)
    everyone = served.recommend().groupby("user_id")
    for user, alone in (("visitor", served.recommend(attributes=VISITOR)), ("u9", served.recommend("u9"))):
        assert everyone.get_group(user)["item_id"].tolist() == alone["item_id"].tolist()
    status, out, _ = cli("recommend", tmp_path, "--user=visitor")
    assert status == 0 and out.count("visitor") == 10


def test_new_items_are_encoded_once_and_again_when_they_change(trained, tmp_path, monkeypatch):
    served, calls, encode = load(trained("CoupledCFPlus").path), [], Schema.encode
    monkeypatch.setattr(Schema, "encode", lambda *arguments: calls.append(1) or encode(*arguments))
    for source, change in (
        (frame := UNSOLD.copy(), lambda: frame.replace({"Two": "Other"}, inplace=True)),
        (path := tmp_path / "new.csv", lambda: frame.assign(title="Other").to_csv(path, index=False)),
    ):
        UNSOLD.to_csv(tmp_path / "new.csv", index=False)
        calls.clear()
        titles = [
            served.recommend(user, allowed="x2", new_items=source, titles=True)["title"][0] for user in ("u1", "u2")
        ]
        assert titles == ["Two", "Two"] and len(calls) == 1
        change()
        assert served.recommend("u1", allowed="x2", new_items=source, titles=True)["title"][0] == "Other"


def test_other_models_keep_to_those_they_trained_on(data_path, tmp_path):
    served = load(shop.train(data_path, tmp_path, "DeepCF").path)
    lists = served.recommend(k=99)
    assert not {"x1", "visitor"} & {*lists["item_id"], *lists["user_id"]}
    with pytest.raises(UserError, match="'visitor' is unknown"):
        served.recommend("visitor")


def test_an_item_that_was_only_disliked_is_no_newcomer(tmp_path):
    frames = larger()
    frames["inter"].loc[9999] = ["u1", "x1", 1, 1_700_000_000]
    folder = shop.train(shop.write(tmp_path, frames), tmp_path / "run", "CoupledCFPlus", threshold=2).path
    offered = set(load(folder).recommend("u1", k=99)["item_id"])
    assert "x2" in offered and "x1" not in offered
