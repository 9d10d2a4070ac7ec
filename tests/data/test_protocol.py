"""Splits and candidates, against pandas and RecBole's own arithmetic."""

import numpy as np
import pandas as pd
import pytest
import shop
from hypothesis import given, settings
from hypothesis import strategies as st
from recbole.data.dataset import Dataset

from recbole_coupledcf import UserError, load
from recbole_coupledcf.data import order, splitters
from recbole_coupledcf.data.task import TEST, TRAIN, UNUSED, VALID

PROTOCOLS = ["full", "paper", "paper-random", "ratio", "cold-users", "cold-items"]
USER, ITEM, TIME = "user_id:token", "item_id:token", "timestamp:float"


def test_the_last_item_tests_and_the_one_before_validates(data):
    task = shop.data(data).task
    by_user = shop.tables()["inter"].groupby(USER)[ITEM]
    for phase, place in ((TEST, -1), (VALID, -2)):
        assert shop.pairs(task, phase) == {(user, items.iloc[place]) for user, items in by_user}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_split_ignores_row_order_attributes_model_and_seed(tmp_path, protocol):
    frames = shop.tables()
    frames["inter"][TIME] //= 5  # many ties
    first = shop.data(shop.write(tmp_path / "a", frames), protocol=protocol)
    other = shop.write(
        tmp_path / "b", {"inter": frames["inter"].sample(frac=1, random_state=0), "item": frames["item"][5:]}
    )
    assert shop.data(other, protocol=protocol, model="BPR", seed=5).task.hash == first.task.hash
    assert shop.data(other, protocol=protocol, split_seed=5).task.hash != first.task.hash


def test_repeats_keep_their_first_time(data, tmp_path):
    frames = shop.tables()
    later = frames["inter"][::3].assign(**{TIME: 1_800_000_000})
    repeated = shop.data(shop.write(tmp_path, frames | {"inter": pd.concat([later, frames["inter"]])}))
    assert repeated.task.hash == shop.data(data).task.hash
    assert "Merged 240 repeated" in " ".join(repeated.notes)


def test_without_timestamps_the_split_is_random_and_says_so(tmp_path):
    inter = shop.tables()["inter"].drop(columns=TIME)
    dataset = shop.data(shop.write(tmp_path, {"inter": inter}))
    assert "split at random" in " ".join(dataset.notes)

    # A split in the order of the file would test the same one of every user's 12 rows.
    tested = shop.pairs(dataset.task, TEST)
    is_tested = [pair in tested for pair in zip(inter[USER], inter[ITEM], strict=True)]
    places = inter.groupby(USER).cumcount()[is_tested]
    assert len(places) == 60
    assert places.nunique() >= 10


@pytest.mark.parametrize("each", [1, 2])
def test_an_empty_phase_is_refused(tmp_path, each):
    with pytest.raises(UserError, match="validation set is empty"):
        shop.data(shop.write(tmp_path, shop.tables(each=each)))


def test_threshold_and_filters_remove_rows_and_say_so(data):
    inter = shop.tables()["inter"]
    liked = inter[inter["rating:float"] >= 3]
    kept = liked[liked.groupby(USER)[ITEM].transform("size") >= 6]
    dataset = shop.data(data, threshold={"rating": 3}, user_inter_num_interval="[6,inf)")
    positives = set().union(*(shop.pairs(dataset.task, phase) for phase in (TRAIN, VALID, TEST)))
    assert positives == set(zip(kept[USER], kept[ITEM], strict=True))
    assert f"threshold removed {len(inter) - len(liked)}" in " ".join(dataset.notes)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=6),
    st.sampled_from([[0.8, 0.1, 0.1], [0.5, 0.25, 0.25], [0.5, 0, 0.5]]),
)
def test_rules_round_as_recbole_does(sizes, shares):
    users = np.arange(len(sizes)).repeat(sizes)
    phases = splitters.by_ratio(users, shares)
    groups = [np.flatnonzero(users == user) for user in range(len(sizes))]
    for rows in groups:
        ends = np.bincount(phases[rows], minlength=3).cumsum()
        assert ends[:2].tolist() == Dataset._calcu_split_ids(None, len(rows), shares)

    phases = splitters.leave_out(users, valid=True, test=True)
    theirs = Dataset._split_index_by_leave_one_out(None, groups, 2)
    assert [np.flatnonzero(phases == phase).tolist() for phase in range(3)] == theirs


def test_sorting_in_runs_is_a_lexsort():
    users, times, hashes = np.random.default_rng(0).integers(0, [[900], [5], [2**60]], (3, 30_000))
    assert (order.sort_within_users(users, times, hashes) == np.lexsort([hashes, times, users])).all()


@pytest.mark.parametrize(("mode", "size"), [("uni9", 9), ("pop9", 9), ("uni99", 28)])
def test_candidates_are_distinct_and_never_had(data, mode, size):
    task = shop.data(data, eval_args={"mode": mode}).task
    for lists in task.candidates.values():
        assert set(lists.getnnz(1)[1:]) == {size}
        assert lists.multiply(task.matrix(TRAIN, VALID, TEST)).nnz == 0
        assert lists[:, 0].nnz == 0
    assert len(task.candidates) == 2


@pytest.mark.parametrize(
    ("protocol", "axis", "field", "held_out"), [("cold-users", 0, "user_id", 6), ("cold-items", 1, "item_id", 4)]
)
def test_cold_groups_are_disjoint_and_never_trained_on(data, protocol, axis, field, held_out):
    training = shop.training(data, protocol=protocol)
    task = training.data.task
    train, valid, test = (set(task.matrix(phase).nonzero()[axis]) for phase in (TRAIN, VALID, TEST))
    assert len(valid) == len(test) == held_out
    assert not (train & valid or train & test or valid & test)
    assert {int(n) for batch in training.loader for n in batch[field]} == train
    assert not (task.phase == UNUSED).any()


def test_exported_split_comes_back_the_same(data, tmp_path):
    first = shop.train(
        data, tmp_path / "a", "Pop", protocol="paper-random", eval_args={"mode": "uni9"}, export_split=True
    )
    files = {
        f"{p}_{kind}": str(first.path / "split" / f"{p}_{kind}.tsv")
        for p in ("valid", "test")
        for kind in ("items", "candidates")
    }
    second = shop.train(data, tmp_path / "b", "Pop", split_seed=9, **files)
    assert (second.split_hash, second.test, second.protocol) == (first.split_hash, first.test, "custom")


def test_lists_in_the_authors_form(data, tmp_path):
    inter = shop.tables()["inter"]
    path = tmp_path / "test.negative"
    had = inter[inter[USER] == "u3"][ITEM].tolist()
    a, b = sorted(set(inter[ITEM]) - set(had))[:2]
    path.write_text(f"(u3, {had[0]})\t{a}\t{b}\t{a}\tnever-rated\n")
    dataset = shop.data(data, test_candidates=str(path))
    assert shop.pairs(dataset.task, TEST) == {("u3", had[0])}
    assert ("u3", had[-1]) in shop.pairs(dataset.task, VALID)
    assert set(dataset.task.events.item_ids[dataset.task.candidates[TEST].indices]) == {a, b}
    assert "1 repeated candidates count once, and 1 that" in " ".join(dataset.notes)
    path.write_text(f"(u3, {a})\t{b}\n")
    with pytest.raises(UserError, match=r"line 1: user 'u3' never had"):
        shop.data(data, test_candidates=str(path))


def test_new_users_first_items_are_their_history(tmp_path):
    frames = shop.planted()
    result = shop.train(shop.write(tmp_path, frames), tmp_path / "run", "EASE", protocol="cold-users", known_items=3)
    task = shop.data(tmp_path, protocol="cold-users", known_items=3).task
    user = task.targets(TEST).nonzero()[0][0]
    names = task.events.item_ids
    own = frames["inter"][frames["inter"][USER] == int(task.events.user_ids[user])][ITEM].astype(str).tolist()
    assert names[task.histories(TEST).take(np.array([user])).items].tolist() == own[:3]
    assert set(names[task.targets(TEST)[user].indices]) == set(own[3:])
    served = load(result.path).recommend(task.events.user_ids[user], k=9, exclude="history")["item_id"]
    assert set(own[3:]) <= set(served)
    assert not set(own[:3]) & set(served)
    assert result.test["recall@10"] == 1
    assert result.split_hash != shop.data(tmp_path, protocol="cold-users").task.hash
    with pytest.raises(UserError, match="Lower known_items"):
        shop.data(tmp_path, protocol="cold-users", known_items=8)
