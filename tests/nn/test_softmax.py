"""The sampled softmax, against its plain form and the full softmax."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from recbole_coupledcf.nn import softmax


@pytest.mark.parametrize("seed", range(3))
def test_the_fused_loss_is_the_plain_one(seed, monkeypatch):
    torch.manual_seed(seed)
    monkeypatch.setattr(softmax, "_CACHED_LOGITS", 1)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((150, 8), (150,), (20, 8))]
    bias = torch.randn(5**seed, 20).masked_fill(torch.rand(5**seed, 20) < 0.2, -torch.inf)
    rest, results = (bias, torch.randint(21, (150,)), torch.rand(150)), []
    for function in (softmax.plain_softmax_loss, softmax.FusedSoftmaxLoss.apply):
        loss = 2 * function(*inputs, *rest)
        results.append([loss, *torch.autograd.grad(loss, inputs)])
    assert_close(*results, atol=1e-4, rtol=1e-4)


def test_a_draw_stands_for_the_whole_catalogue():
    torch.manual_seed(0)
    events, offered = np.r_[0, 10**6, np.arange(98)], np.arange(100) % 7 > 0
    candidates, values = softmax.Candidates(events, offered, 20), torch.rand(100)
    draws = [candidates.draw() for _ in range(2000)]
    assert all(len(items.unique()) == 20 and offered[items].all() and 1 in items for items, _ in draws)
    estimate = np.mean([(values[items] / log_chances.exp()).sum() for items, log_chances in draws])
    assert estimate == pytest.approx(values[offered].sum().item(), rel=0.02)
