"""The same results on a GPU. Skipped without one."""

import pandas as pd
import pytest
import shop
import torch
from torch.testing import assert_close

from recbole_coupledcf import load
from recbole_coupledcf.options.registry import registry
from recbole_coupledcf.scoring.contract import Queries

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CLOSE = {"atol": 1e-4, "rtol": 1e-3, "check_device": False}


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("model", [*shop.OURS[:-1], "NeuMF", "WideDeep", "DeepFM"])
def test_scores_metrics_and_gradients_equal_the_cpus(data, model):
    gpu, cpu = (
        shop.training(data, model, device=device, dropout_prob=0.0, learning_rate=0.01) for device in ("cuda", "cpu")
    )
    gpu.fit()
    cpu.built.load_weights(gpu.built.weights())
    assert gpu.test().metrics == pytest.approx(cpu.test().metrics, abs=0.02)
    batch, results = next(iter(gpu.loader)), []
    assert batch["item_id"].is_cuda
    for training in (gpu, cpu):
        device = training.built.config["device"]
        scores = training.built.scorer().scores(Queries(torch.arange(61, device=device)))
        training.model.train().zero_grad()
        training.model.predict(batch.to(device)).square().mean().backward()
        results.append((scores, {name: parameter.grad for name, parameter in training.model.named_parameters()}))
    assert_close(*results, **CLOSE)


@pytest.mark.parametrize("model", ["CoupledCFPlus", "SASRec", "GRU4Rec"])
def test_a_windows_loss_and_gradients_equal_the_cpus(data, model):
    exact = {"dropout_prob": 0.0, "hidden_dropout_prob": 0.0, "item_id_dropout": 0.0}
    exact = {key: value for key, value in exact.items() if key in registry()[model].option_names()}
    cpu, gpu = (shop.training(data, model, device=device, **exact) for device in ("cpu", "cuda"))
    gpu.built.load_weights(cpu.built.weights())
    batch, results = next(iter(cpu.loader)), []
    for training in (gpu, cpu):
        (loss := training.model.train().calculate_loss(batch.to(training.built.device))).backward()
        results.append((loss, {name: parameter.grad for name, parameter in training.model.named_parameters()}))
    assert_close(*results, **CLOSE)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "device"),
    [*((name, "cuda") for name in registry() if name not in ("NCL", "Random")), *((name, "cpu") for name in shop.OURS)],
)
def test_a_model_saved_on_one_device_loads_on_the_other(data, tmp_path, model, device):
    path = shop.train(data, tmp_path, model, device=device, epochs=1, **shop.SMALL.get(model, {})).path
    lists = [
        load(path, where).recommend(k=40).sort_values(["user_id", "item_id"], ignore_index=True)
        for where in ("cpu", "cuda")
    ]
    pd.testing.assert_frame_equal(*(frame.drop(columns="rank") for frame in lists), atol=1e-4)


@pytest.mark.parametrize("model", [*shop.OURS, "SASRec"])
def test_a_step_never_waits_for_the_device(data, model):
    training = shop.training(data, model, device="cuda")
    training.fit()
    training.model.train()
    batches = list(training.loader)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [training.trainer.step(training.trainer.loss, batch) for batch in batches]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


def test_graph_replay_trains_as_single_steps_do(data):
    trainings = [shop.training(data, device="cuda", cuda_graphs=graphs) for graphs in (False, True)]
    losses = [[each.trainer.train_epoch(each.loader, epoch) for epoch in (1, 2)] for each in trainings]
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)
