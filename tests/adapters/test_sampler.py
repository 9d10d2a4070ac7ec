"""Negatives for training."""

import numpy as np
import pytest
import shop
import torch

from recbole_coupledcf.adapters.sampler import DirectSampler
from recbole_coupledcf.data.task import TRAIN


@pytest.mark.parametrize("distribution", ["uniform", "popularity"])
def test_training_negatives_follow_their_distribution(data, distribution):
    task = shop.data(data).task
    seen = task.matrix(TRAIN).toarray()
    torch.manual_seed(0)
    sampler = DirectSampler(task, distribution, 0.75, torch.device("cpu"))
    drawn = sampler.draw(torch.arange(1, 61), 20_000).numpy()

    item_weights = seen.sum(0) ** 0.75 if distribution == "popularity" else np.arange(41) > 0
    expected = item_weights * ~seen[1:]
    shares = np.stack([np.bincount(row, minlength=41) for row in drawn]) / 20_000
    assert not shares[expected == 0].any()
    np.testing.assert_allclose(shares, expected / expected.sum(1, keepdims=True), atol=0.01)


def test_a_user_with_every_item_cannot_stall_sampling(tmp_path):
    task = shop.data(shop.write(tmp_path, shop.tables(items=12))).all_for_training().task
    for distribution in ("uniform", "popularity"):
        sampler = DirectSampler(task, distribution, 1.0, torch.device("cpu"))
        assert not sampler.draw(torch.arange(1, 61), 3).any()
