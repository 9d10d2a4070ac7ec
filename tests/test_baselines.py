"""RecBole's models through our runner."""

import copy
import sys

import numpy as np
import pytest
import shop
import torch
from recbole.data.dataloader import TrainDataLoader
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity
from torch.testing import assert_close

from recbole_coupledcf.options.catalogue import recbole_models
from recbole_coupledcf.splitting.split import TRAIN
from recbole_coupledcf.toolkit.scoring import Scorer

SMALL = {
    "DMF": {"ties": "random"},
    "NCL": {"num_clusters": 2},
    "RaCT": {"metrics_k": 10},
    "DGCF": {"train_batch_size": 64},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", recbole_models())
def test_every_model_trains_and_ranks(data, model, tmp_path):
    if model == "NCL":
        pytest.importorskip("faiss")
    result = shop.train(data, tmp_path, model, epochs=1, protocol="paper", also_full=True, **SMALL.get(model, {}))
    assert result.split_hash == shop.dataset(data, protocol="paper").split.hash
    # Here the 99 candidates are all 28 unseen items, so scoring them one by one must agree with full ranking.
    assert 0 < result.test["hit@10"] < 1
    assert result.full["test"]["hit@10"] == pytest.approx(result.test["hit@10"], abs=0.2 if model == "Random" else 0.04)
    assert not {"ray", "wandb"} & set(sys.modules)


@pytest.mark.parametrize("model", ["NeuMF", "WideDeep", "DeepFM"])
@pytest.mark.parametrize("protocol", ["full", "cold-items"])
def test_fast_paths_keep_scores_and_gradients(data, model, protocol):
    fast = shop.training(data, model, protocol=protocol, learning_rate=0.02)
    stock = shop.training(data, model, protocol=protocol, tuned=False)
    fast.fit()
    stock.model.load_state_dict(fast.model.state_dict())
    with torch.no_grad():
        blocks = [
            Scorer(t.model.eval(), t.dataset, torch.device("cpu"), t is fast).block(torch.arange(61))
            for t in (fast, stock)
        ]
    assert_close(*blocks, atol=1e-4, rtol=1e-4)
    batch = next(iter(fast.loader))
    assert_close(
        *(torch.autograd.grad(t.model.calculate_loss(batch), list(t.model.parameters())) for t in (fast, stock))
    )


@pytest.mark.parametrize("model", ["BPR", "DeepFM"])
def test_batches_are_laid_out_as_recboles(data, model):
    training = shop.training(data, model, shuffle=False, train_neg_sample_args={"sample_num": 3})
    ours = training.loader
    theirs = TrainDataLoader(training.config, copy.copy(ours.dataset), ours.sampler)
    assert len(ours) == len(theirs)
    for mine, stock in zip(ours, theirs, strict=True):
        assert_close(mine["user_id"], stock["user_id"])
        if model == "BPR":
            assert_close(mine["item_id"], stock["item_id"])
        else:
            assert_close(
                (mine["label"], mine["item_id"] * mine["label"]), (stock["label"], stock["item_id"] * stock["label"])
            )
            assert_close(mine["tags"], training.dataset.item_feat["tags"][mine["item_id"]])


def test_widedeep_crosses_are_a_bilinear_form(data):
    training = shop.training(data, "WideDeep")
    training.fit()
    crosses, (users, items) = (
        training.model.crosses,
        (side.matrix.toarray() for side in training.dataset.sides.values()),
    )
    expected = users @ crosses.table.weight.detach().view(crosses.shape)[1:, 1:].numpy() @ items.T
    assert abs(expected).max() > 1e-3
    np.testing.assert_allclose(crosses(torch.arange(41), torch.arange(41)).detach(), expected.diagonal(), atol=1e-6)


def test_closed_form_baselines(data):
    pop, ridge, cosine = (shop.training(data, model) for model in ("Pop", "AttributeRidge", "AttributeCosine"))
    rows, users = pop.dataset.split.matrix(TRAIN).toarray() * 1.0, np.arange(1, 61)
    a, b = (side.matrix.toarray().astype(float) for side in pop.dataset.sides.values())
    np.testing.assert_array_equal(pop.model.scores(users)[3], rows.sum(0))
    np.testing.assert_allclose(ridge.model.scores(users), Ridge(100).fit(a[1:], rows[1:]).predict(a[1:]), atol=1e-8)
    history = rows[1:, 1:] @ (b[1:] / np.linalg.norm(b[1:], axis=1, keepdims=True))
    np.testing.assert_allclose(cosine.model.scores(users), cosine_similarity(history, b), atol=1e-8)


@pytest.mark.parametrize(
    "given",
    [
        {"learner": "sgd", "clip_grad_norm": {"max_norm": 1}},
        {"enable_amp": True},
        {"tuned": False},
        {"sparse_updates": True},
        {"train_neg_sample_args": {"dynamic": True, "candidate_num": 2}},
        {"train_neg_sample_args": {"distribution": "popularity"}},
    ],
    ids=str,
)
def test_training_options_take_effect(data, given):
    losses = []
    for changes in ({}, given):
        training = shop.training(data, learning_rate=0.01, **changes)
        training.fit()
        losses.append([row["loss"] for row in training.progress.curve])
    assert losses[0] != losses[1] and losses[1][1] < losses[1][0]
