"""The same results on a GPU. Skipped without one."""

import pandas as pd
import pytest
import shop
import torch
from recbole.model.general_recommender import BPR
from torch.testing import assert_close

from recbole_coupledcf import load, tune
from recbole_coupledcf.options.registry import registry
from recbole_coupledcf.runtime.process import runtime
from recbole_coupledcf.scoring.contract import Queries

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
# Real runs leave cuDNN's TF32 on, which rounds the inputs of convolutions and GRUs to about three digits.
CLOSE = {"atol": 2e-3, "rtol": 1e-2, "check_device": False}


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
    pd.testing.assert_frame_equal(*(frame.drop(columns="rank") for frame in lists), atol=2e-3, rtol=1e-2)


@pytest.mark.parametrize("model", [*shop.OURS, "SASRec"])
def test_a_step_never_waits_for_the_device(data, model):
    training = shop.training(data, model, device="cuda")
    training.fit()
    training.model.train()
    batches = list(training.loader)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [training.epoch_runner.step(training.epoch_runner.loss, batch) for batch in batches]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


def trained(data, model, **given):
    training = shop.training(data, model, device="cuda", train_batch_size=64, learning_rate_decay=0.9, **given)
    with runtime(training.options):
        training.fit()
    return training


@pytest.mark.parametrize("model", [*shop.OURS, "NeuMF", "WideDeep", "DeepFM", "SASRec"])
def test_runs_repeat_exactly_and_graphs_train_as_plain_steps_do(data, model):
    short = {"CoupledCFPlus": {"history_length": 4}, "SASRec": {"MAX_ITEM_LIST_LENGTH": 4}}.get(model, {})
    first, second, plain = (trained(data, model, cuda_graphs=graphs, **short) for graphs in (True, True, False))
    assert first.epoch_runner.graphs.obstacle is None and first.epoch_runner.graphs.replays
    assert_close(first.best_weights, second.best_weights, atol=0, rtol=0)
    losses = [[row["loss"] for row in each.progress.curve] for each in (first, plain)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_training_and_later_captures_go_on_after_one_that_failed(data):
    class Spoiler(BPR):
        def calculate_loss(self, interaction):
            if torch.cuda.is_current_stream_capturing():
                torch.cuda.synchronize()
            return super().calculate_loss(interaction) * torch.rand((), device=self.device)

    assert "capture failed" in trained(data, Spoiler).epoch_runner.graphs.obstacle
    assert trained(data, "NeuMF").epoch_runner.graphs.replays


@pytest.mark.parametrize("model", ["DCNV2", "KD_DAGFM", "CoupledCF"])
def test_mixed_precision(data, model):
    losses = [trained(data, model, enable_amp=amp).progress.curve[0]["loss"] for amp in (False, True)]
    assert losses[1] == pytest.approx(losses[0], rel=0.05)


def test_a_device_side_error_costs_a_search_one_trial(data, tmp_path):
    class OutOfRange(BPR):
        def calculate_loss(self, interaction):
            if self.embedding_size == 4:
                self.user_embedding(interaction[self.USER_ID] + 10**6).sum().item()
            return super().calculate_loss(interaction)

    given = shop.QUICK | {"data_path": str(data), "device": "cuda", "output": str(tmp_path)}
    trials = tune(OutOfRange, "shop", params_file={"embedding_size": [4, 8, 16]}, prune=False, **given)
    assert trials.set_index("embedding_size")["state"].to_dict() == {4: "fail", 8: "complete", 16: "complete"}
