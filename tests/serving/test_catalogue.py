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
    ("model", "options"),
    [
        ("CoupledCFPlus", {}),
        ("CoupledCFPlus", {"protocol": "time"}),
        ("CoupledCFPlus", {"protocol": "cold-items", "refit": True}),
        ("AttributeCosine", {}),
    ],
)
def test_unsold_items_are_served_as_if_given_and_change_nothing_else(data_path, tmp_path, model, options):
    data = shop.write(tmp_path, smaller())
    run_without = shop.train(data, tmp_path / "without", model, **options)
    run_whole = shop.train(data_path, tmp_path / "whole", model, **options)
    assert (run_whole["split_hash"], run_whole["test"]) == (run_without["split_hash"], run_without["test"])

    without = load(run_without.path)
    whole = load(run_whole.path)
    lists = whole.recommend(["u1", "u2"], k=99, titles=True)
    assert {"One", "Two"} < set(lists["title"])
    pd.testing.assert_frame_equal(lists, without.recommend(["u1", "u2"], k=99, titles=True, new_items=UNSOLD))
    pd.testing.assert_frame_equal(whole.recommend(k=99, exclude="history"), without.recommend(k=99, exclude="history"))
    assert whole.recommend("u1", allowed=["x2"])["item_id"].tolist() == ["x2"]

    dearer = UNSOLD.assign(price=[500.0, 90.0])
    expected = without.recommend("u1", k=99, new_items=dearer)
    pd.testing.assert_frame_equal(whole.recommend("u1", k=99, new_items=dearer), expected)


@pytest.mark.parametrize("model", ["CoupledCFPlus", "AttributeRidge", "Pop"])
def test_a_user_without_events_is_served_by_their_attributes(data_path, tmp_path, cli, model):
    served = load(shop.train(data_path, tmp_path, model).path)
    everyone = served.recommend().groupby("user_id")
    for user, alone in (("visitor", served.recommend(attributes=VISITOR)), ("u9", served.recommend("u9"))):
        assert everyone.get_group(user)["item_id"].tolist() == alone["item_id"].tolist()
    status, out, _ = cli("recommend", tmp_path, "--user=visitor")
    assert status == 0 and out.count("visitor") == 10


@pytest.mark.parametrize("is_file", [False, True])
def test_new_items_are_encoded_once_and_again_when_they_change(trained, tmp_path, monkeypatch, is_file):
    served = load(trained("CoupledCFPlus").path)
    frame = UNSOLD.copy()
    path = tmp_path / "new.csv"
    frame.to_csv(path, index=False)

    calls = []
    encode = Schema.encode

    def counted_encode(*arguments):
        calls.append(arguments)
        return encode(*arguments)

    def title_for(user):
        return served.recommend(user, allowed="x2", new_items=path if is_file else frame, titles=True)["title"][0]

    monkeypatch.setattr(Schema, "encode", counted_encode)
    assert title_for("u1") == title_for("u2") == "Two" and len(calls) == 1

    frame.replace({"Two": "Other"}, inplace=True)
    frame.to_csv(path, index=False)
    assert title_for("u1") == "Other"


def test_other_models_keep_to_those_they_trained_on(data_path, tmp_path):
    served = load(shop.train(data_path, tmp_path, "DeepCF").path)
    lists = served.recommend(k=99)
    assert not {"x1", "visitor"} & {*lists["item_id"], *lists["user_id"]}
    with pytest.raises(UserError, match="'visitor' is unknown"):
        served.recommend("visitor")


def test_an_item_that_was_only_disliked_is_not_offered_as_a_cold_start_item(tmp_path):
    frames = larger()
    frames["inter"].loc[9999] = ["u1", "x1", 1, 1_700_000_000]
    folder = shop.train(shop.write(tmp_path, frames), tmp_path / "run", "CoupledCFPlus", threshold=2).path
    offered = set(load(folder).recommend("u1", k=99)["item_id"])
    assert "x2" in offered and "x1" not in offered
