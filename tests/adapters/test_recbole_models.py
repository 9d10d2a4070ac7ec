"""RecBole's models through our runner."""

import copy
import itertools
import random

import numpy as np
import pandas as pd
import pytest
import shop
import torch
from recbole.data.dataloader import TrainDataLoader
from torch.testing import assert_close

from recbole_coupledcf.adapters.intercept import before_sigmoid
from recbole_coupledcf.scoring.contract import Queries


def gradients(model, batch):
    return torch.autograd.grad(model.calculate_loss(batch), list(model.parameters()))


@pytest.mark.parametrize("model", ["NeuMF", "WideDeep", "DeepFM"])
@pytest.mark.parametrize("protocol", ["full", "cold-items"])
def test_fast_paths_keep_scores_and_gradients(data, model, protocol):
    fast = shop.training(data, model, protocol=protocol, learning_rate=0.02)
    stock = shop.training(data, model, protocol=protocol, tuned=False)
    fast.fit()
    stock.model.load_state_dict(fast.model.state_dict())
    with torch.no_grad():
        fast_scores = fast.built.scorer().scores(Queries(torch.arange(61)))
        stock_scores = stock.built.scorer().scores(Queries(torch.arange(61)))
    assert_close(fast_scores, stock_scores, atol=1e-4, rtol=1e-4)

    batch = next(iter(fast.loader))
    assert_close(gradients(fast.model, batch), gradients(stock.model, batch))


@pytest.mark.parametrize("model", ["BPR", "DeepFM"])
def test_batches_are_laid_out_as_recboles(data, model):
    training = shop.training(data, model, shuffle=False, train_neg_sample_args={"sample_num": 3})
    ours = training.loader
    theirs = TrainDataLoader(training.built.config, copy.copy(ours.dataset), ours.sampler)
    assert len(ours) == len(theirs)
    for mine, stock in zip(ours, theirs, strict=True):
        assert_close(mine["user_id"], stock["user_id"])
        if model == "BPR":
            assert_close(mine["item_id"], stock["item_id"])
        else:
            assert_close(mine["label"], stock["label"])
            positive = stock["label"] == 1
            assert_close(mine["item_id"][positive], stock["item_id"][positive])
            assert_close(mine["tags"], training.built.dataset.item_feat["tags"][mine["item_id"]])


def test_a_final_sigmoid_is_undone_and_an_inner_one_is_not():
    logits = torch.tensor([[30.0], [40.0]])
    assert before_sigmoid(lambda x: torch.nn.Sigmoid()(x).squeeze(-1), logits)[0].tolist() == [30, 40]
    assert before_sigmoid(lambda x: x.sigmoid() * 2, logits)[0].tolist() == [2, 2]


@pytest.mark.parametrize("model", ["DeepFM", "WideDeep"])
def test_one_item_with_thousands_of_tags_does_not_widen_every_row(tmp_path, model):
    frames = shop.tables()
    frames["item"].loc[0, "tags:token_seq"] = " ".join([*(f"a{n}" for n in range(9998)), "toys"])
    training = shop.training(shop.write(tmp_path, frames), model)
    dataset = training.built.dataset
    assert next(iter(training.loader))["tags"].shape[1] == 128
    kept_tags = dataset.item_feat["tags"][dataset.token2id("item_id", "i0")]
    assert "toys" in dataset.id2token("tags", kept_tags)


def test_ngcf_has_no_dropout_at_test_time_on_either_recbole(data):
    model = shop.training(data, "NGCF", message_dropout=0.3).model
    with torch.no_grad():
        assert torch.equal(model.eval().forward()[0], model.forward()[0])
        assert not torch.equal(model.train().forward()[0], model.forward()[0])


def test_fearec_trains_when_two_users_share_a_history_and_a_target(tmp_path, monkeypatch):
    inter = pd.DataFrame({"user_id:token": np.repeat([1, 2], 5), "item_id:token": [*"abcde"] * 2})
    data = shop.write(tmp_path, {"inter": inter.assign(**{"timestamp:float": range(10)})})
    draws = itertools.count()
    choice = random.choice

    def limited_choice(rows):
        assert next(draws) < 100, "The search for another history does not end."
        return choice(rows)

    monkeypatch.setattr(random, "choice", limited_choice)
    training = shop.training(data, "FEARec", epochs=1, MAX_ITEM_LIST_LENGTH=10)
    assert training.epoch_runner.train_epoch(training.loader, 1) > 0


def test_s3rec_pretrains_with_its_papers_weights_on_either_recbole(data):
    training = shop.training(data, "S3Rec", MAX_ITEM_LIST_LENGTH=10, train_batch_size=16)
    model = training.model.eval()
    batch = next(iter(training.loader))
    papers_weights = {"aap_weight": 0.2, "mip_weight": 1.0, "map_weight": 1.0, "sp_weight": 0.5}

    @torch.no_grad()
    def pretraining_loss():
        random.seed(0)  # for the same masks
        return model.calculate_loss(batch)

    def term(weight_name):
        for name in papers_weights:
            setattr(model, name, 1.0 if name == weight_name else 0.0)
        return pretraining_loss()

    loss = pretraining_loss()
    terms = {name: term(name) for name in papers_weights}
    assert not torch.isclose(terms["aap_weight"], terms["mip_weight"], rtol=0.1)  # so that a swap would show
    assert_close(loss, sum(weight * terms[name] for name, weight in papers_weights.items()))
