"""What is particular to CoupledCFPlus: its network, its counts, and the blend that it rehearses for."""

from dataclasses import replace
from itertools import chain, repeat

import numpy as np
import pandas as pd
import pytest
import shop
import torch
import torch.nn.functional as F
from recbole.data import Interaction
from sklearn.linear_model import Ridge
from torch.testing import assert_close

from recbole_coupledcf import load
from recbole_coupledcf.adapters.windows import WINDOW
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.data.task import TEST, TRAIN, VALID
from recbole_coupledcf.models.plus.blend import TERMS, Weights
from recbole_coupledcf.models.plus.history_features import repeats_of, views_of
from recbole_coupledcf.nn.layers import softmax_kernel_fits
from recbole_coupledcf.scoring.contract import Items, Queries

PLUS = "CoupledCFPlus"
EXACT = {"dropout_prob": 0.0, "item_id_dropout": 0.0}


def fitted(data, **given):
    training = shop.training(data, PLUS, **given)
    training.fit()
    return training


def events(lists, ratings=None):
    """Atomic interactions from each user's items, in order."""
    rows = [(user, item, 1000 * user + step) for user, items in enumerate(lists) for step, item in enumerate(items)]
    frame = pd.DataFrame(rows, columns=["user_id:token", "item_id:token", "timestamp:float"])
    return {"inter": frame if ratings is None else frame.assign(**{"rating:float": np.concatenate(ratings)})}


def test_a_window_is_scored_as_each_of_its_histories_would_be(data):
    training = fitted(data, blend=False, **EXACT)
    model, scorer = training.model.eval(), training.built.scorer()
    model.begin_epoch(holding_out=False)
    window, losses, weights = next(iter(training.loader))[WINDOW][:4], [], []
    for event in window[window > 0].tolist():
        user = model.histories.owners[event]
        own = model.histories.take(np.array([user]))
        before = own.keep(np.arange(own.lengths[0]) < event - model.histories.offsets[user])
        scores, target = scorer.scores(Queries(torch.tensor([user]), before))[0], model.histories.items[event]
        scores[[0, *(item for item in own.items if item != target)]] = -torch.inf
        losses.append(F.cross_entropy(scores, torch.tensor(target).long())), weights.append(own.lengths[0] ** -0.3)
    assert model.window_loss(window).item() == pytest.approx(np.average(losses, weights=weights), abs=1e-4)
    rows = Interaction({"user_id": model.timeline.owners(window[window > 0])})
    rows["item_id"] = model.timeline.items[window[window > 0]]
    assert_close(model.calculate_loss(rows), model.window_loss(window))


@pytest.mark.parametrize(("size", "dropout", "threads"), [(64, 0.3, 1), (128, 0.0, 1), (128, 0.15, 5)])
def test_a_compiled_step_has_the_plain_loss_and_gradients(data, size, dropout, threads):
    given, results = {"embedding_size": size, "dropout_prob": dropout, "softmax_candidates": 23}, []
    before = torch.get_num_threads()
    for compiled in (True, False):
        training = shop.training(data, PLUS, compiled_kernel=compiled, blend=False, train_batch_size=2048, **given)
        model, window = training.model.train(), next(iter(training.loader))[WINDOW]
        assert softmax_kernel_fits(model.network.q, window.numel()) == compiled
        with torch.no_grad():
            for parameter in model.network.mixer.parameters():
                parameter += 0.1 * torch.randn_like(parameter) * (parameter is not model.network.mixer.marks.weight)
        torch.set_num_threads(threads)
        try:
            (loss := model.window_loss(window)).backward()
        finally:
            torch.set_num_threads(before)
        results.append({"loss": loss} | {name: parameter.grad for name, parameter in model.named_parameters()})
    assert_close(*results, atol=2e-5, rtol=1e-3)


def test_blocks_of_users_give_what_one_block_does(data, monkeypatch):
    states = []
    for size in (1 << 20, 37):
        monkeypatch.setattr("recbole_coupledcf.data.history.BLOCK", size)
        monkeypatch.setattr("recbole_coupledcf.data.popularity.BLOCK", size)
        model = shop.training(data, PLUS).model
        model.begin_epoch(holding_out=True)
        states.append(dict(model.named_buffers()))
    assert len(list(model.histories.blocks())) > 5
    assert_close(*states)


def test_in_training_a_pairs_score_is_the_learned_one_and_has_a_gradient(data):
    model = fitted(data, blend=False, **EXACT).model
    pairs = Interaction({"user_id": torch.tensor([3, 60, 3]), "item_id": torch.tensor([1, 2, 40])})
    served, learned = model.eval().predict(pairs), model.train().predict(pairs)
    assert_close(learned, served)
    assert learned.requires_grad


def test_the_sum_reads_only_the_latest_training_items(data):
    training = fitted(data, history_length=3, history_reader="sum", blend=False)
    ids, inter = training.data.task.events, shop.tables()["inter"]
    in_order = ids.item_ids.get_indexer(inter[inter["user_id:token"] == "u5"]["item_id:token"]).tolist()
    users, scorer = torch.tensor([ids.user_ids.get_loc("u5")]), training.built.scorer()
    assert_close(scorer.scores(Queries(users)), scorer.scores(Queries(users, Histories.of_lists([in_order[-5:-2]]))))


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"protocol": "paper"},
        {"protocol": "ratio", "threshold": 2},
        {"protocol": "cold-items"},
        {"protocol": "cold-users", "known_items": 2},
        {"protocol": "time"},
        {"protocol": "next-basket"},
    ],
    ids=str,
)
def test_the_rehearsal_shows_its_targets_to_no_part_and_fits_the_score_that_is_served(tmp_path, given):
    frames = shop.dated()
    if given.get("protocol") == "next-basket":
        again = frames["inter"].sample(frac=0.5, random_state=0)
        frames["inter"] = pd.concat(
            [frames["inter"], again.assign(**{"timestamp:float": again["timestamp:float"] + 1e6})]
        )
    model = fitted(shop.write(tmp_path, frames), **given).model
    inner_holdout, counted = model.inner_holdout, np.bincount(model.histories.items[~model.inner_holdout.withheld])
    assert 0 < inner_holdout.withheld.mean() < 0.25 and inner_holdout.withheld[inner_holdout.task.phase == TEST].all()
    logs = np.log1p(counted[counted > 0])
    np.testing.assert_allclose(
        inner_holdout.closed_forms[1].popularity[counted.nonzero()[0], 0], logs - logs.mean(), atol=1e-5
    )
    model.begin_epoch(holding_out=True)
    trained_on = model.event_weights > 0
    assert np.array_equal(np.bincount(model.timeline.items[trained_on]), counted)
    assert not (trained_on[1:] & ~trained_on[:-1] & torch.from_numpy(np.diff(model.histories.owners) == 0)).any()
    model.begin_epoch(holding_out=False)
    assert model.event_weights.all()

    blend, scorer = model.eval().network.blend, model.make_scorer()
    for weights in (blend.terms, blend.repeat_out):
        weights.normal_(0, 0.5)
    queries, columns = Queries(torch.from_numpy(model.histories.lengths.nonzero()[0])), torch.arange(len(model.items))
    columns = columns.repeat(len(queries.users), 1)
    terms = scorer.terms(queries, columns, torch.zeros(columns.shape), columns >= 0)
    assert_close(blend(terms), scorer.scores(queries), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("before", "fits", "kept"), [("bad", ["bad"], "none"), ("none", ["good", "bad"], "good")])
def test_a_blend_that_ranks_the_whole_catalogue_worse_is_not_kept(tmp_path, monkeypatch, before, fits, kept):
    """Each item leads to the next. The network has not learned that yet, and the links have."""
    lists = (np.random.default_rng(0).integers(200, size=(300, 1)) + np.arange(8)) % 200
    model = shop.training(shop.write(tmp_path, events(lists)), PLUS).model.eval()
    blend = model.network.blend
    weights = {"none": blend.unfitted()}
    for name, sign in (("good", 1), ("bad", -1)):
        Weights(*blend.terms[:1].split(TERMS, 1)).curves[0, 1] = 10 * sign
        weights[name] = blend.flat()
    blend.assign(weights[before])
    outcomes = chain(fits, repeat(fits[-1]))
    monkeypatch.setattr(blend, "fit", lambda examples: blend.assign(weights[next(outcomes)]))
    model.inner_holdout.fit(model.network)
    assert blend.flat().equal(weights[kept])


def test_links_are_the_ridge_regressions_that_they_claim_to_be(data):
    model = shop.training(data, PLUS, link_l2=2).model
    had = model.histories.matrix(41).toarray()[1:]
    shares = had.sum(1) ** -0.5
    shares *= had.sum() / (shares @ had.sum(1))
    gram, links = had.T @ (shares[:, None] * had), model.network.counts.links().toarray()
    for item in (1, 17, 40):
        others = np.delete(np.arange(41), item)
        penalty = np.diag(2 * np.sqrt(1 + gram.diagonal()))
        expected = np.linalg.solve((gram + penalty)[others][:, others], gram[others, item])
        np.testing.assert_allclose(links[:, item], np.insert(expected, item, 0), atol=1e-5)


def test_a_large_catalogue_keeps_each_items_strongest_links(data, monkeypatch):
    whole = shop.training(data, PLUS).model.network.counts.links().toarray()
    monkeypatch.setattr("recbole_coupledcf.models.plus.counts._LINKS_IN_ALL", 0)
    monkeypatch.setattr("recbole_coupledcf.models.plus.counts._FEWEST_LINKS", 6)
    for dense_items in (99, 38):
        monkeypatch.setattr("recbole_coupledcf.models.plus.counts.DENSE_ITEMS", dense_items)
        kept = shop.training(data, PLUS).model.network.counts.links().toarray()
        assert (kept != 0).sum(0).tolist() == [0, *[6] * 40]
        np.testing.assert_allclose(kept[kept != 0], whole[kept != 0], atol=3e-3)
        assert abs(kept).sum() > 0.9 * np.sort(abs(whole), 0)[-6:].sum()


def test_views_and_repeats_by_hand():
    values = {
        "time": np.array([0.0, 0, 30, 50]),
        "basket": np.array([1, 1, 2, 3]),
        "rating": np.array([1, 5, np.nan, 3]),
    }
    history = Histories(np.array([0, 0, 4]), np.array([7, 8, 7, 9]), values, Histories.of_lists([[], [6]]))
    z = 2 / np.sqrt(8 / 3)
    expected = [[0, 2, 1, 1], [0, 0.81 + 0.9, 0.81, 1], [0, 0.25 + 0.5, 0.25, 1], [0, -z, z, 0], [1, 0, 0, 0]]
    seen, views = views_of(history, 10)
    np.testing.assert_allclose([seen.matrix(10, view)[1, 6:].toarray()[0] for view in views], expected, 1e-5)
    users, items, features = repeats_of(history, 10)
    assert users.tolist() == [1, 1, 1] and items.tolist() == [7, 8, 9]
    assert_close(torch.from_numpy(features[0]).expm1(), torch.tensor([2, 1.71, 1.19, 0.39, 1, 2, 1.5, 3, 0.4, 1 / 3]))


def test_a_new_item_stands_in_for_those_with_its_attributes(tmp_path):
    scorer = shop.training(shop.write(tmp_path, shop.planted()), PLUS).built.scorer()
    aisles, values = scorer.items.profile, torch.rand(3, 61)
    candidates = scorer.likeness.place(replace(scorer.items.take(torch.tensor([5, 5, 0])), ids=torch.tensor([5, 0, 0])))
    expected = [values[:, 5], values[:, aisles == aisles[5]].mean(1), torch.zeros(3)]
    assert_close(candidates.impute_new_items(values), torch.stack(expected, 1))


@pytest.mark.parametrize(
    ("given", "dense_items"),
    [
        ({"threshold": 2, "history_length": 5}, 4096),
        ({"protocol": "next-basket"}, 8),
        ({"user_attributes": [], "item_attributes": []}, 8),
    ],
)
def test_a_single_query_scores_as_it_does_in_a_batch(data, monkeypatch, given, dense_items):
    monkeypatch.setattr("recbole_coupledcf.models.plus.history_features.DENSE_ITEMS", dense_items)
    monkeypatch.setattr("recbole_coupledcf.models.plus.single_query._LONG_ROW", 20)
    training = fitted(data, **given)
    training.model.network.blend.terms.add_(0.2 * torch.rand_like(training.model.network.blend.terms))
    scorer, users = training.built.scorer(), torch.arange(20)
    histories = training.data.task.histories(TEST)
    for items in (None, Items(torch.tensor([3, 0, 0, 9]), scorer.items.attributes()[[3, 4, 5, 9]])):
        singles = [scorer.scores(Queries(user, histories.take(user.numpy())), items) for user in users.split(1)]
        assert_close(
            torch.cat(singles),
            scorer.scores(Queries(users, histories.take(users.numpy())), items),
            atol=1e-4,
            rtol=1e-4,
        )
    assert scorer._single


def test_it_learns_order_and_ratings_where_only_they_tell(tmp_path):
    """Each item leads to the next one if it is liked, and to the fifth after it if it is not."""
    random = np.random.default_rng(0)
    ratings = random.choice([1, 5], (200, 9))
    steps = np.c_[random.integers(60, size=200), np.where(ratings[:, :-1] == 5, 1, 5)]
    data = shop.write(tmp_path, events(steps.cumsum(1) % 60, ratings))
    given = {"epochs": 15, "train_batch_size": 128, "dropout_prob": 0.0, "topk": 1, "learning_rate": 0.01}
    assert fitted(data, **given).test().metrics["hit@1"] > 0.8  # half, for a model that reads no ratings


def test_it_learns_when_an_item_is_due_again(tmp_path):
    """Users go round four items of their own, so the next is the one that they had longest ago."""
    random = np.random.default_rng(0)
    lists = [np.resize(random.permutation(100)[:4], random.integers(9, 14)) for _ in range(100)]
    data = shop.write(tmp_path, events(lists))
    assert fitted(data, protocol="next-basket", topk=1).test().metrics["hit@1"] > 0.9


def test_it_learns_what_a_dislike_says(tmp_path):
    """Some like a whole group. Others like three common items, dislike one of a group, and then like its others."""
    random = np.random.default_rng(0)
    groups = [10 + 6 * random.integers(8) + random.permutation(6) for _ in range(200)]
    lists = [*groups[:80], *([0, 1, 2, *group[:4]] for group in groups[80:])]
    frames = events(lists, [[5] * 6] * 80 + [[5, 5, 5, 1, 5, 5, 5]] * 120)
    training = fitted(shop.write(tmp_path, frames), threshold=3, history_length=0)
    ids, scorer = training.data.task.events.item_ids, training.built.scorer()
    liked, disliked = (Histories.of_lists([ids.get_indexer(items)]) for items in (["0", "1", "2"], ["10"]))
    scores = scorer.scores(Queries(torch.tensor([0]), replace(liked, disliked=disliked)))[0]
    scores[ids.get_indexer(["[PAD]", "0", "1", "2", "10"])] = -torch.inf
    assert set(ids[scores.topk(5).indices]) == {"11", "12", "13", "14", "15"}


def test_dislikes_reach_a_history_only_once_they_have_happened(tmp_path):
    frames = events([[1, 2, 3, 4, 5, 6, 7], [7, 6, 5, 4, 3, 2, 1]], [[5, 1, 5, 5, 1, 5, 1], [5] * 7])
    task = shop.data(shop.write(tmp_path, frames), threshold=3).task
    found = [task.histories(phase).take(np.array([2, 1])).disliked for phase in (VALID, TEST)]
    assert [each.offsets[1] for each in found] == [0, 0]
    assert [list(task.events.item_ids[each.items]) for each in found] == [["2"], ["2", "5"]]


def test_an_unsold_item_like_a_users_own_reaches_their_list(tmp_path):
    frames = shop.planted()
    frames["item"].loc[60] = [60, 3]
    lists = load(shop.train(shop.write(tmp_path, frames), tmp_path / "run", PLUS, epochs=6).path).recommend(k=5)
    ranks = lists[lists["item_id"] == "60"].astype({"user_id": int}).set_index("user_id")["rank"].reindex(range(150))
    own = frames["user"]["club:token"] == 3  # each user has four items of their own aisle left
    assert ranks[own].notna().all() and not (ranks[~own] < 5).any()


def test_a_user_without_an_id_is_scored_from_their_history(data):
    scorer = fitted(data).built.scorer()
    known = scorer.scores(Queries(torch.tensor([7])))
    stranger = Queries(torch.tensor([0]), scorer.histories().take(np.array([7])), scorer.users.attributes()[7])
    assert_close(scorer.scores(stranger), known)
    assert_close(scorer.scores(stranger, Items(torch.tensor([9, 3]))), known[:, [9, 3]])


def test_defaults_follow_the_kind_of_task_unless_they_are_set(tmp_path):
    data = shop.write(tmp_path, shop.tables(400, 14, 12))
    cases = ({}, {"protocol": "ratio"}, {"protocol": "ratio", "embedding_size": 8})
    assert [
        shop.data(data, **given).with_data_defaults(shop.options(data, PLUS, **given)).embedding_size for given in cases
    ] == [
        128,
        64,
        8,
    ]


def test_it_drops_history_when_the_split_is_random(data):
    assert shop.training(data, PLUS, protocol="ratio").model.options.history_length == 0


def test_with_every_direction_it_is_ridge_regression_for_new_users(data):
    training = shop.training(data, PLUS, protocol="cold-users")
    task, x = training.data.task, training.data.attributes["user"].matrix.toarray()
    new = np.flatnonzero(~task.warm_users)[1:]
    expected = Ridge(30).fit(x[task.warm_users], task.matrix(TRAIN)[task.warm_users].toarray() * 1.0).predict(x[new])
    scores = training.built.scorer().scores(Queries(torch.from_numpy(new)))
    np.testing.assert_allclose(scores[:, task.warm_items], expected[:, task.warm_items], atol=1e-4)


@pytest.mark.parametrize("protocol", ["cold-users", "cold-items"])
def test_it_beats_popularity_where_attributes_matter(tmp_path, protocol):
    data = shop.write(tmp_path, shop.tables(300, 200, 20, coupling=4))
    plus, pop = (
        shop.train(data, tmp_path / model, model, protocol=protocol).test["ndcg@10"] for model in (PLUS, "Pop")
    )
    assert plus > 1.1 * pop
