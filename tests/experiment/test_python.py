"""``run``, ``tune`` and ``benchmark`` from Python."""

import ctypes
import os
import random

import numpy as np
import pandas as pd
import pytest
import shop
import torch

from recbole_coupledcf import UserError, benchmark, load, run, tune


def frames():
    tables = {name: frame.rename(columns=lambda name: name.split(":")[0]) for name, frame in shop.tables().items()}
    items = tables["item"].assign(tags=tables["item"]["tags"].str.split())
    return {"interactions": tables["inter"].drop(columns="rating"), "users": tables["user"], "items": items}


def test_unsaved_runs_write_nothing_and_answer_to_recboles_keys(data, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ctypes.CDLL, "mallopt", lambda *_: pytest.fail("the allocator was set"), raising=False)
    result = run("CoupledCF", "shop", saved=False, data_path=data, output="out", export_split=True, **shop.QUICK)
    assert not os.listdir() and result.path is None
    assert result["test_result"] == result.test == trained("CoupledCF").test
    assert dict(result)["best_valid_result"]["ndcg@10"] == result["best_valid_score"] and result["valid_score_bigger"]


def test_frames_give_what_their_files_give(data, tmp_path):
    given = shop.QUICK | {"item_attributes": ["tags", "price"]}
    result = run("CoupledCF", frames(), output=tmp_path / "frames", **given)
    assert result.test == shop.train(data, tmp_path / "files", **given).test
    assert run(dataset=frames(), resume=result.path).test == result.test
    with pytest.raises(UserError, match="Pass them again"):
        run(config_file_list=[result.path / "config.yaml"])
    renamed = frames()["interactions"].rename(columns={"user_id": "who"})
    alone = run("Pop", renamed, USER_ID_FIELD="who", output=tmp_path / "alone")
    assert alone.split_hash == result.split_hash and len(load(alone.path).recommend("u1")) == 10


def test_benchmark_and_tune_return_tables(tmp_path):
    table = benchmark(["Pop", "DeepCF"], frames(), seeds=[5], output=tmp_path / "table", **shop.QUICK)
    expected = {name: run(name, frames(), saved=False, seed=5, **shop.QUICK).test["ndcg@10"] for name in table["model"]}
    assert table.set_index("model")["ndcg@10"].to_dict() == expected and (table.attrs["path"] / "table.tex").exists()
    trials = tune("EASE", frames(), params_file={"reg_weight": [1, 1000]}, output=tmp_path / "search", **shop.QUICK)
    assert isinstance(trials, pd.DataFrame) and sorted(trials["reg_weight"]) == [1, 1000]
    assert trials.attrs["winner"].valid["ndcg@10"] == trials["valid_ndcg@10"].max()


@pytest.mark.parametrize("model", ["CoupledCF", "NeuMF"])
def test_loading_leaves_the_callers_random_numbers_alone(trained, model):
    path = trained(model).path
    draws = []
    for work in (lambda: None, lambda: load(path)):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(5)
        work()
        draws.append((random.random(), np.random.random(), torch.rand(1).item()))
    assert draws[0] == draws[1]
