"""Fitting work into memory, and choosing a device."""

import re

import pandas as pd
import pytest
import shop
import torch

from recbole_coupledcf import UserError, load
from recbole_coupledcf.runtime import devices
from recbole_coupledcf.runtime import memory as blocks


@pytest.mark.parametrize("model", ["xDeepFM", "CoupledCF"])
def test_blocks_are_sized_by_free_memory(data, monkeypatch, model):
    training = shop.training(data, model, protocol="paper")
    expected = training.test().metrics
    owner = training.model if model == "xDeepFM" else training.model.network
    forward = owner.forward
    sizes = []

    def recording_forward(*batch):
        sizes.append(len(batch[0]))
        return forward(*batch)

    owner.forward = recording_forward
    monkeypatch.setattr(blocks, "memory", lambda device: (1 << 22, 1 << 34))
    assert training.test().metrics == expected and max(sizes) < 300  # of 1,740 pairs


def test_ranking_and_recommending_shrink_when_memory_runs_out(data, trained, monkeypatch):
    training = shop.training(data, "ItemKNN")
    recommender = load(trained("ItemKNN").path)
    expected = training.test().metrics, recommender.recommend()
    predict = type(training.model).full_sort_predict

    def limited(model, batch):
        if len(batch) > limit:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return predict(model, batch)

    limit = 7
    monkeypatch.setattr(type(training.model), "full_sort_predict", limited)
    assert training.test().metrics == expected[0]
    pd.testing.assert_frame_equal(recommender.recommend(), expected[1])
    limit = 0
    with pytest.raises(torch.OutOfMemoryError):
        training.test()


@pytest.mark.parametrize("model", ["CoupledCF", "CoupledCFPlus", "BPR", "DeepFM"])
def test_a_table_that_cannot_fit_is_refused_with_its_size(cli, data, monkeypatch, model):
    monkeypatch.setattr(blocks, "memory", lambda device: (8 << 30, 8 << 30))
    status, _, err = cli(*shop.flags(data, model=model, embedding_size=10_000_000))
    assert status == 2 and re.search("x 10,000,00[01] numbers, needs about", err) and "Lower embedding_size" in err


def test_ease_on_too_many_items_is_refused(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "memory", lambda device: (16 << 30, 16 << 30))
    inter = pd.DataFrame({"user_id:token": [n % 999 for n in range(50_000)], "item_id:token": range(50_000)})
    status, _, err = cli(*shop.flags(shop.write(tmp_path, {"inter": inter}), model="EASE", max_dense_items=50_000))
    assert status == 2 and "for 50,000 items needs about" in err and "sparse form" in err


@pytest.mark.parametrize(
    ("given", "rank", "expected"),
    [
        ({}, None, "cuda:0"),
        ({"gpu_id": 2}, None, "cuda:2"),
        ({"gpu_id": ""}, None, "cpu"),
        ({"use_gpu": False}, None, "cpu"),
        ({"device": "cuda:3"}, None, "cuda:3"),
        ({}, 1, "cuda:1"),
        ({"gpu_id": "2,3"}, 1, "cuda:3"),
        ({"gpu_id": [2, 3]}, 0, "cuda:2"),
        ({"gpu_id": 2}, 1, "no GPU of its own"),
        ({"gpu_id": 4}, None, "no CUDA device 4"),
    ],
)
def test_choosing_among_four_gpus(data, monkeypatch, given, rank, expected):
    monkeypatch.setattr(devices, "gpu_count", lambda: 4)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    if rank is not None:
        monkeypatch.setenv("LOCAL_RANK", str(rank))
    try:
        found = str(devices.choose_device(shop.options(data, **{"device": "auto"} | given)))
    except UserError as error:
        found = str(error)
    assert expected in found


def test_gpus_that_are_counted_but_do_not_work_are_not_used(data, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert devices.choose_device(shop.options(data, device="auto")).type == "cpu"
