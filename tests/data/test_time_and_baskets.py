"""The protocols ``time`` and ``next-basket``, repeats, and the order of equal times."""

import numpy as np
import pandas as pd
import pytest
import shop

from recbole_coupledcf import UserError, import_data, load, run
from recbole_coupledcf.data.task import TEST, TRAIN, VALID

USER, ITEM, TIME, DAY = "user_id:token", "item_id:token", "timestamp:float", 86400
START = pd.Timestamp("2024-01-01", tz="UTC").timestamp()


def pairs_of(frame):
    return set(zip(frame[USER], frame[ITEM], strict=True))


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    frames = shop.dated()
    return shop.write(tmp_path_factory.mktemp("dated"), frames), frames["inter"]


def test_one_cut_by_date_share_or_recboles_options(dated):
    path, inter = dated
    times = np.sort(inter[TIME].to_numpy())
    by_share = shop.data(path, protocol="time").task
    cuts = times[[-144, -72]]
    expected = {TRAIN: inter[TIME] < cuts[0], VALID: inter[TIME].between(*cuts, "left"), TEST: inter[TIME] >= cuts[1]}
    for phase, rows in expected.items():
        assert shop.pairs(by_share, phase) == pairs_of(inter[rows])
    dates = [str(pd.Timestamp(cut, unit="s").date()) for cut in cuts]
    assert f"validation from {dates[0]}, test from {dates[1]}" in by_share.description
    for given in (
        {"valid_from": dates[0], "test_from": dates[1]},
        {"valid_from": 0.8, "test_from": float(cuts[1])},
        {"eval_args": {"split": {"RS": [8, 1, 1]}, "order": "TO", "group_by": "none"}},
    ):
        assert shop.data(path, **given).task.hash == by_share.hash


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"test_from": "2031-01-01"}, "The events run from 2024-01-01 to"),
        ({"valid_from": 0.95}, "leave a part empty"),
        ({"test_from": "01/02/2024"}, "a date such as 2024-03-15"),
        ({"test_from": 0.5, "protocol": "full"}, "cuts of --protocol=time"),
    ],
)
def test_cuts_that_cannot_be_made(dated, given, message):
    with pytest.raises(UserError, match=message):
        shop.data(dated[0], **given)


@pytest.mark.parametrize("model", ["EASE", "CoupledCFPlus", "DeepFM", "Caser"])
def test_unseen_users_and_items_are_reported_apart_and_served(dated, tmp_path, model):
    path, inter = dated
    result = shop.train(path, tmp_path, model, valid_from="2024-03-21", test_from="2024-03-31", MAX_ITEM_LIST_LENGTH=5)
    train = inter[inter[TIME] < START + 80 * DAY]
    test = inter[inter[TIME] >= START + 90 * DAY]
    known_user = test[USER].isin(train[USER])
    known_item = test[ITEM].isin(train[ITEM])
    assert set(pd.read_csv(tmp_path / "per_user.csv")["user_id"]) == set(test[known_user & known_item][USER])
    users, items = result.breakdown["first_seen"]
    assert users["count"] == test[~known_user & known_item][USER].nunique() > 0
    assert items["count"] == test[known_user & ~known_item][USER].nunique() > 0
    assert ("ndcg@10" in users, "ndcg@10" in items) == (model != "DeepFM", model == "CoupledCFPlus")
    lists = load(tmp_path).recommend(exclude="history", allowed=train[ITEM])
    hits = set(zip(lists["user_id"], lists["item_id"], strict=True)) & pairs_of(test[known_user & known_item])
    expected = len({user for user, _ in hits}) / test[known_user & known_item][USER].nunique()
    assert result.test["hit@10"] == pytest.approx(expected, abs=1e-6)


def test_a_dislike_is_hidden_only_if_it_came_before_the_cut(dated):
    path, inter = dated
    task = shop.data(path, test_from="2024-03-31", threshold=2).task
    users, items = task.disliked(TEST).nonzero()
    disliked = inter[inter["rating:float"] < 2]
    hidden = set(zip(task.events.user_ids[users], task.events.item_ids[items], strict=True))
    assert set() < hidden <= pairs_of(disliked[disliked[TIME] < START + 90 * DAY])


def orders():
    """Ann's second basket has a line twice, and one that was entered after her third basket began."""
    rows = [
        ("ann", "a", 9, 1), ("ann", "b", 9, 1), ("ann", "a", 10, 2), ("ann", "a", 10, 2), ("ann", "c", 10, 4),
        ("ann", "a", 11, 3), ("ann", "d", 11, 3), ("bob", "b", 12, 1), ("bob", "b", 13, 5), ("cy", "e", 14, 1),
    ]  # fmt: skip
    return pd.DataFrame(rows, columns=["user", "item", "InvoiceNo", "time"])


@pytest.mark.parametrize("columns", [["InvoiceNo", "time"], ["InvoiceNo"]])
def test_data_with_baskets_is_split_by_them(tmp_path, columns):
    returned = pd.DataFrame([("cy", "a", 15, 9, -1)], columns=[*orders(), "qty"])
    rows = pd.concat([orders().assign(qty=1), returned])
    import_data("shop", rows[["user", "item", "qty", *columns]][::-1], data_path=tmp_path)
    task = shop.data(tmp_path).task
    assert shop.pairs(task, TRAIN) == {("ann", "a"), ("ann", "b"), ("bob", "b"), ("cy", "e")}
    assert shop.pairs(task, VALID) == {("ann", "a"), ("ann", "c")}
    assert (task.phase == VALID).sum() == 2
    assert shop.pairs(task, TEST) == {("ann", "a"), ("ann", "d"), ("bob", "b")}
    assert task.hidden(TEST).nnz == 1
    result = shop.train(tmp_path, tmp_path / "run", "BuyAgain", topk=1)
    assert (result.protocol, result.dataset["interactions"], result.test["recall@1"]) == ("next-basket", 6, 0.75)
    assert [(group["count"], group["recall@1"]) for group in result.breakdown["repeats"]] == [(2, 1), (1, 0)]
    assert load(result.path).recommend("ann", k=1)["item_id"].item() == "a"
    assert load(result.path).recommend("ann", exclude="all")["item_id"].tolist() == ["e"]
    assert run(config_file_list=[result.path / "config.yaml"], saved=False).split_hash == result.split_hash
    assert "leave-one-out" in shop.data(tmp_path, protocol="full").task.description


def test_what_is_no_basket_column(tmp_path):
    assert "basket_id" not in import_data("shop", orders(), data_path=tmp_path, basket_column="none").data.inter.types
    assert shop.pairs(shop.data(tmp_path, protocol="next-basket").task, VALID) == {("ann", "a"), ("ann", "d")}
    numbered = import_data("b", orders().assign(InvoiceNo=range(10)), data_path=tmp_path)
    assert "basket_id" not in numbered.data.inter.types
    inter = shop.tables()["inter"].assign(**{"order_id:token": range(720)})
    assert "leave-one-out" in shop.data(shop.write(tmp_path, {"inter": inter})).task.description


@pytest.mark.parametrize(
    "given", [{"repeats": "keep"}, {"repeatable": True}, {"repeats": "keep", "test_from": 0.925}], ids=str
)
def test_kept_repeats_are_targets_and_are_not_hidden(tmp_path, given):
    inter = shop.tables()["inter"]
    again = inter[::12].assign(**{TIME: 1_800_000_000})
    shop.write(tmp_path, {"inter": pd.concat([inter, again, again])})
    task = shop.data(tmp_path, **given).task
    assert shop.pairs(task, TEST) == pairs_of(again)
    assert (task.phase == TEST).sum() == 60
    assert not task.hidden(TEST).nnz
    assert not shop.pairs(shop.data(tmp_path).task, TEST) & pairs_of(again)


def test_equal_times_in_the_order_of_the_file(tmp_path):
    inter = shop.tables()["inter"]
    inter.loc[inter.index % 12 >= 9, TIME] = 1_800_000_000
    inter.loc[11:240:12, TIME] += 1
    shop.write(tmp_path, {"inter": inter})
    task = shop.data(tmp_path, tie_order="file").task
    assert shop.pairs(task, TEST) == pairs_of(inter[11::12])
    assert shop.pairs(task, VALID) == pairs_of(inter[10::12])
    hashed = shop.data(tmp_path)
    assert shop.pairs(hashed.task, TEST) != pairs_of(inter[11::12])
    assert hashed.task.tied_share == pytest.approx(2 / 3)
    assert "66.7% of the test's targets" in " ".join(hashed.notes)


def test_a_cut_at_time_zero_is_not_taken_for_the_default(tmp_path):
    frames = shop.tables()
    times = np.random.default_rng(0).integers(-70, 30, len(frames["inter"]))
    frames["inter"]["timestamp:float"] = times
    task = shop.data(shop.write(tmp_path, frames), protocol="time", test_from=0).task
    assert task.matrix(TEST).nnz == (times >= 0).sum()
