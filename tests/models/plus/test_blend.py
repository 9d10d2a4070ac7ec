"""The blend of CoupledCFPlus: its terms, the inner hold-out that it is fitted on, and its form for a single query."""

from dataclasses import replace
from itertools import chain, repeat

import numpy as np
import pandas as pd
import pytest
import shop
import torch
from torch.testing import assert_close

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.data.task import TEST, VALID
from recbole_coupledcf.models.plus.blend import TERMS, Weights
from recbole_coupledcf.models.plus.history_features import repeats_of, views_of
from recbole_coupledcf.models.plus.scorer import PlusScorer
from recbole_coupledcf.scoring.contract import Items, Queries

PLUS = "CoupledCFPlus"


@pytest.mark.parametrize(
    "options",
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
def test_the_inner_holdout_shows_its_targets_to_no_part_and_fits_the_score_that_is_served(tmp_path, fitted, options):
    frames = shop.dated()
    if options.get("protocol") == "next-basket":
        repeats = frames["inter"].sample(frac=0.5, random_state=0)
        repeats["timestamp:float"] += 1e6
        frames["inter"] = pd.concat([frames["inter"], repeats])
    model = fitted(shop.write(tmp_path, frames), **options).model

    assert_no_part_sees_the_held_out_events(model)
    assert_the_examples_add_up_to_the_served_scores(model)


def assert_no_part_sees_the_held_out_events(model):
    held_out = model.inner_holdout.held_out
    assert 0 < held_out.mean() < 0.25
    assert held_out[model.inner_holdout.task.phase == TEST].all()

    item_counts = np.bincount(model.histories.items[~held_out])
    seen_items = np.flatnonzero(item_counts)
    logs = np.log1p(item_counts[seen_items])
    _, counts = model.inner_holdout.closed_forms
    np.testing.assert_allclose(counts.popularity[seen_items, 0], logs - logs.mean(), atol=1e-5)

    model.begin_epoch(holding_out=True)
    trained_on = model.event_weights > 0
    assert np.array_equal(np.bincount(model.timeline.items[trained_on]), item_counts)
    same_user = torch.from_numpy(np.diff(model.histories.owners) == 0)
    follows_held_out_event = ~trained_on[:-1] & same_user
    assert not (trained_on[1:] & follows_held_out_event).any()

    model.begin_epoch(holding_out=False)
    assert model.event_weights.all()


def assert_the_examples_add_up_to_the_served_scores(model):
    blend = model.eval().network.blend
    scorer = model.make_scorer()
    blend.terms.normal_(0, 0.5)
    blend.repeat_out.normal_(0, 0.5)

    queries = Queries(torch.from_numpy(np.flatnonzero(model.histories.lengths)))
    columns = torch.arange(len(model.items)).repeat(len(queries.users), 1)
    examples = scorer.blend_examples(queries, columns, targets=torch.zeros(columns.shape), negatives=columns >= 0)
    assert_close(blend(examples), scorer.scores(queries), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("before", "fits", "kept"), [("bad", ["bad"], "none"), ("none", ["good", "bad"], "good")])
def test_a_blend_that_ranks_the_whole_catalogue_worse_is_not_kept(write_histories, monkeypatch, before, fits, kept):
    """Each item leads to the next. The network has not learned that yet, and the links have."""
    first_items = np.random.default_rng(0).integers(200, size=(300, 1))
    model = shop.training(write_histories((first_items + np.arange(8)) % 200), PLUS).model.eval()
    blend = model.network.blend
    weights = {"none": blend.unfitted()}
    for name, sign in (("good", 1), ("bad", -1)):
        intercepts = Weights(*blend.terms[:1].split(TERMS, 1))
        intercepts.curves[0, 1] = 10 * sign
        weights[name] = blend.flat()

    blend.assign(weights[before])
    outcomes = chain(fits, repeat(fits[-1]))
    monkeypatch.setattr(blend, "fit", lambda examples: blend.assign(weights[next(outcomes)]))
    model.inner_holdout.fit(model.network)
    assert blend.flat().equal(weights[kept])


def test_links_are_the_ridge_regressions_that_they_claim_to_be(data):
    model = shop.training(data, PLUS, link_l2=2).model
    links = model.network.counts.links().toarray()

    interactions = model.histories.matrix(41).toarray()[1:]
    lengths = interactions.sum(1)
    user_weights = lengths**-0.5
    user_weights *= lengths.sum() / (user_weights @ lengths)
    gram = interactions.T @ (user_weights[:, None] * interactions)
    penalty = np.diag(2 * np.sqrt(1 + gram.diagonal()))
    for item in (1, 17, 40):
        others = np.delete(np.arange(41), item)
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
    expected = [  # for the items 6 to 9
        [0, 2, 1, 1],  # equal weights
        [0, 0.81 + 0.9, 0.81, 1],  # slow decay
        [0, 0.25 + 0.5, 0.25, 1],  # fast decay
        [0, -z, z, 0],  # ratings
        [1, 0, 0, 0],  # dislikes
    ]
    events, views = views_of(history, usual_gap=10)
    by_item = [events.matrix(10, view).toarray()[1, 6:] for view in views]
    np.testing.assert_allclose(by_item, expected, rtol=1e-5)

    users, items, features = repeats_of(history, usual_gap=10)
    assert users.tolist() == [1, 1, 1]
    assert items.tolist() == [7, 8, 9]
    assert_close(torch.from_numpy(features[0]).expm1(), torch.tensor([2, 1.71, 1.19, 0.39, 1, 2, 1.5, 3, 0.4, 1 / 3]))


def test_dislikes_reach_a_history_only_once_they_have_happened(write_histories):
    data = write_histories([[1, 2, 3, 4, 5, 6, 7], [7, 6, 5, 4, 3, 2, 1]], [[5, 1, 5, 5, 1, 5, 1], [5] * 7])
    task = shop.data(data, threshold=3).task
    for phase, expected in ((VALID, ["2"]), (TEST, ["2", "5"])):
        disliked = task.histories(phase).take(np.array([2, 1])).disliked
        assert disliked.lengths[0] == 0
        assert list(task.events.item_ids[disliked.items]) == expected


def test_a_new_item_is_imputed_from_the_known_ones_with_its_attributes(tmp_path):
    scorer = shop.training(shop.write(tmp_path, shop.planted()), PLUS).built.scorer()
    # Item 5, a new item with the same attributes, and a new item with none.
    items = replace(scorer.items.take(torch.tensor([5, 5, 0])), ids=torch.tensor([5, 0, 0]))
    values = torch.rand(3, 61)
    same_aisle = scorer.items.profile == scorer.items.profile[5]
    expected = torch.stack([values[:, 5], values[:, same_aisle].mean(1), torch.zeros(3)], 1)
    assert_close(scorer.likeness.candidate_items(items).impute_new_items(values), expected)


@pytest.mark.parametrize(
    ("options", "dense_items"),
    [
        ({"threshold": 2, "history_length": 5}, 4096),
        ({"protocol": "next-basket"}, 8),
        ({"user_attributes": [], "item_attributes": []}, 8),
    ],
)
def test_a_single_query_scores_as_it_does_in_a_batch(data, fitted, monkeypatch, options, dense_items):
    monkeypatch.setattr("recbole_coupledcf.models.plus.history_features.DENSE_ITEMS", dense_items)
    monkeypatch.setattr("recbole_coupledcf.models.plus.single_query._LONG_ROW", 20)
    training = fitted(data, **options)
    terms = training.model.network.blend.terms
    terms.add_(0.2 * torch.rand_like(terms))
    scorer = training.built.scorer()
    histories = training.data.task.histories(TEST)

    def scores(users, items):
        return scorer.scores(Queries(users, histories.take(users.numpy())), items)

    users = torch.arange(20)
    with_new_items = Items(torch.tensor([3, 0, 0, 9]), scorer.items.attributes()[[3, 4, 5, 9]])
    for items in (None, with_new_items):
        batch = scores(users, items)
        singles = [scores(users[:1], items)]  # user 0 has no history, which the fast form leaves to the batch form
        with monkeypatch.context() as patch:
            patch.delattr(PlusScorer, "_batch_scores")  # so that the batch form is not compared with itself
            singles += [scores(user, items) for user in users[1:].split(1)]
        assert_close(torch.cat(singles), batch, atol=1e-4, rtol=1e-4)
