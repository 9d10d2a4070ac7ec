"""Train, rank, save and serve models on the pretend device, and print what happened as JSON."""

import gc
import json
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from unittest import mock

import pandas as pd
import pretend
import shop
import torch

from recbole_coupledcf import load, update
from recbole_coupledcf.models.plus import blend
from recbole_coupledcf.scoring.contract import Queries
from recbole_coupledcf.serving.explain.maps import coupling_maps
from recbole_coupledcf.serving.explain.pair import explain_pair
from recbole_coupledcf.store.checkpoint import load_checkpoint, save_checkpoint
from recbole_coupledcf.training.training import Training


def try_out(data, folder, model, given):
    given = {"cuda_graphs": model == "CoupledCF"} | given  # cases_on_pretend_device.py has the others
    given = {"device": "auto", "epochs": 1, "protocol": "paper", "also_full": True, "state": "error"} | given
    with mock.patch.object(Training, "fit", autospec=True, side_effect=Training.fit) as fit:
        assert shop.train(data, folder, model, **given).device == "pretend"
    (training, *_), _ = fit.call_args_list[0]
    here = load(folder)
    there = load(folder, "cuda")
    assert there.model.scorer.device == pretend.DEVICE
    scores = [each.recommend(k=3)["score"].astype(float) for each in (here, there)]
    if there.serves_new_users:
        there.recommend(attributes={"age": 30})
    if there.serves_new_items:
        there.recommend(new_items=shop.tables()["item"][:1].assign(**{"item_id:token": "new"}).rename(columns=plain))
    if model in ("CoupledCFPlus", "SASRec", "EASE") and given["protocol"] == "paper":
        there.recommend(["u1", "nobody"], unknown="fallback", max_per="tags:2", why=True, k=2)
        there.recommend(history=["i1"])
        there.recommend(similar_to="i1")
        update(folder, pd.DataFrame({"user": ["v"], "item": "x"}), output=f"{folder}-updated", state="error")
    if model in ("CoupledCFPlus", "BPR"):
        there.export(folder / "export")
    if there.model.scorer.explains:
        coupling_maps(there.model)
        explain_pair(there.model, "u1", "i1")
    found = {"difference": float((scores[0] - scores[1]).abs().max() / max(scores[0].abs().max(), 1))}
    if training.epoch_runner:
        save_checkpoint(training, folder / "checkpoint")
        load_checkpoint(training, folder / "checkpoint")
        batches = iter(training.loader)
        training.model.train()
        first = next(batches)
        pretend.WAITS.clear()
        if len(training.epoch_runner.optimizers) == 1:
            training.epoch_runner.step(training.epoch_runner.loss, next(batches, first).to(pretend.DEVICE))
            found["waits"] = dict(pretend.WAITS)
    scorer = training.built.scorer()
    users = torch.arange(1, 8).to(pretend.DEVICE)
    if training.data.task.kind.splits_each_user:
        pretend.UPLOADED.clear()
        found["ranks on the host"] = scorer.scores(Queries(users)).numel() in pretend.UPLOADED
    return found


def plain(name):
    return name.split(":")[0]


def main():
    warnings.simplefilter("ignore")
    gc.set_threshold(200_000)
    blend._STEPS = 3  # each takes the same path
    results = {}
    with tempfile.TemporaryDirectory() as scratch, pretend.active():
        frames = shop.tables(20, 24, 6)
        frames["inter"]["timestamp:float"] = frames["inter"].index * 7 % 120
        data = shop.write(Path(scratch), frames)
        for label, (model, given) in json.loads(sys.argv[1]).items():
            try:
                results[label] = try_out(data, Path(scratch, str(len(results))), model, given)
            except Exception:
                results[label] = {"error": traceback.format_exc(-8)}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
