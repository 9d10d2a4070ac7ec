"""The sampled softmax, against its plain form and the full softmax."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from recbole_coupledcf.nn import softmax
from recbole_coupledcf.nn.kernel.softmax import SoftmaxLoss


@pytest.mark.parametrize("seed", range(3))
def test_the_compiled_loss_is_the_plain_one(seed):
    torch.manual_seed(seed)
    width, count = [(8, 20), (81, 64), (64, 91)][seed]
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((250, width), (250,), (count, width))]
    bias = torch.randn(5**seed, count).masked_fill(torch.rand(5**seed, count) < 0.2, -torch.inf)
    rest, results = (bias, torch.randint(count + 1, (250,)), torch.rand(250)), []
    for function in (softmax.plain_softmax_loss, SoftmaxLoss.apply):
        loss = 2 * function(*inputs, *rest)
        results.append([loss, *torch.autograd.grad(loss, inputs)])
    assert_close(*results, atol=1e-4, rtol=1e-4)


def test_the_compiled_loss_lets_divergence_show():
    queries, rest = torch.ones(4, 8), (torch.ones(3, 8), torch.zeros(1, 3), torch.zeros(4).long(), torch.ones(4))
    queries[2, 5] = torch.nan
    assert SoftmaxLoss.apply(queries, torch.ones(4), *rest).isnan()


def test_a_draw_stands_for_the_whole_catalogue():
    torch.manual_seed(0)
    events, offered = np.r_[0, 10**6, np.arange(98)], np.arange(100) % 7 > 0
    candidates, values = softmax.CandidateSampler(events, offered, 20), torch.rand(100)
    draws = [candidates.draw() for _ in range(2000)]
    assert all(len(items.unique()) == 20 and offered[items].all() and 1 in items for items, _ in draws)
    estimate = np.mean([(values[items] / log_chances.exp()).sum() for items, log_chances in draws])
    assert estimate == pytest.approx(values[offered].sum().item(), rel=0.02)
