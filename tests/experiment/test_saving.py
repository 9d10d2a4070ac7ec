"""How often a run saves itself."""

from types import SimpleNamespace

import pytest
import shop
import torch

from recbole_coupledcf.experiment import saving
from recbole_coupledcf.store import tensor_file
from recbole_coupledcf.training.training import Training


@pytest.mark.parametrize(("epoch_seconds", "expected"), [(30, list(range(1, 13))), (4, [1, 6, 11, 12]), (1, [1, 12])])
def test_checkpoints_are_spaced_by_time_and_the_model_is_the_best(data, tmp_path, monkeypatch, epoch_seconds, expected):
    clock = [0]
    saved = []
    seen = []
    epoch = Training._epoch

    def slow_epoch(training):
        clock[0] += epoch_seconds
        seen.append(training)
        epoch(training)

    def slow_save(training, path):
        clock[0] += 1
        saved.append(len(training.progress.curve))

    monkeypatch.setattr(saving, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(saving, "save_checkpoint", slow_save)
    monkeypatch.setattr(Training, "_epoch", slow_epoch)
    result = shop.train(data, tmp_path, "DeepCF", epochs=12, stopping_step=12, learning_rate=0.02)
    assert saved == expected and 1 < result.best_epoch < 11
    weights = tensor_file.section("weights", tensor_file.read(tmp_path / "model.safetensors", "model")[0])
    torch.testing.assert_close(weights, seen[0].best_weights, atol=0, rtol=0)
    assert len((tmp_path / "curve.csv").read_text().splitlines()) == 13
