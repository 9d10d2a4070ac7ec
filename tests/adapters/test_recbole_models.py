"""RecBole's models through our runner."""

import copy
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


@pytest.mark.parametrize("model", ["NeuMF", "WideDeep", "DeepFM"])
@pytest.mark.parametrize("protocol", ["full", "cold-items"])
def test_fast_paths_keep_scores_and_gradients(data, model, protocol):
    fast = shop.training(data, model, protocol=protocol, learning_rate=0.02)
    stock = shop.training(data, model, protocol=protocol, tuned=False)
    fast.fit()
    stock.model.load_state_dict(fast.model.state_dict())
    with torch.no_grad():
        blocks = [t.built.scorer().scores(Queries(torch.arange(61))) for t in (fast, stock)]
    assert_close(*blocks, atol=1e-4, rtol=1e-4)
    batch = next(iter(fast.loader))
    assert_close(
        *(torch.autograd.grad(t.model.calculate_loss(batch), list(t.model.parameters())) for t in (fast, stock))
    )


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
            assert_close(
                (mine["label"], mine["item_id"] * mine["label"]), (stock["label"], stock["item_id"] * stock["label"])
            )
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
    assert "toys" in dataset.id2token("tags", dataset.item_feat["tags"][dataset.token2id("item_id", "i0")])


def test_ngcf_has_no_dropout_at_test_time_on_either_recbole(data):
    model = shop.training(data, "NGCF", message_dropout=0.3).model
    with torch.no_grad():
        assert torch.equal(model.eval().forward()[0], model.forward()[0])
        assert not torch.equal(model.train().forward()[0], model.forward()[0])


def test_fearec_trains_when_two_users_share_a_history_and_a_target(tmp_path, monkeypatch):
    inter = pd.DataFrame({"user_id:token": np.repeat([1, 2], 5), "item_id:token": [*"abcde"] * 2})
    data = shop.write(tmp_path, {"inter": inter.assign(**{"timestamp:float": range(10)})})
    draws, choice = iter(range(100)), random.choice
    monkeypatch.setattr(random, "choice", lambda rows: (next(draws), choice(rows))[1])  # an endless search fails
    training = shop.training(data, "FEARec", epochs=1, MAX_ITEM_LIST_LENGTH=10)
    assert training.epoch_runner.train_epoch(training.loader, 1) > 0


def test_s3rec_has_its_papers_weights_on_either_recbole(data):
    model = shop.training(data, "S3Rec").model
    assert (model.aap_weight, model.mip_weight) == (0.2, 1.0)
