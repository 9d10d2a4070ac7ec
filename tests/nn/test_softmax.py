"""The sampled softmax, against its plain form and the full softmax."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from recbole_coupledcf.nn import softmax
from recbole_coupledcf.nn.kernel.softmax import SoftmaxLoss


@pytest.mark.parametrize(("seed", "width", "count", "groups"), [(0, 8, 20, 1), (1, 81, 64, 5), (2, 64, 91, 25)])
def test_the_compiled_loss_is_the_plain_one(seed, width, count, groups):
    torch.manual_seed(seed)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((250, width), (250,), (count, width))]
    bias = torch.randn(groups, count).masked_fill(torch.rand(groups, count) < 0.2, -torch.inf)
    target_columns = torch.randint(count + 1, (250,))
    weights = torch.rand(250)
    results = []
    for function in (softmax.plain_softmax_loss, SoftmaxLoss.apply):
        loss = 2 * function(*inputs, bias, target_columns, weights)
        results.append([loss, *torch.autograd.grad(loss, inputs)])
    assert_close(*results, atol=1e-4, rtol=1e-4)


def test_the_compiled_loss_lets_divergence_show():
    queries = torch.ones(4, 8)
    queries[2, 5] = torch.nan
    target_scores = weights = torch.ones(4)
    vectors = torch.ones(3, 8)
    bias = torch.zeros(1, 3)
    target_columns = torch.zeros(4).long()
    assert SoftmaxLoss.apply(queries, target_scores, vectors, bias, target_columns, weights).isnan()


def test_a_draw_stands_for_the_whole_catalogue():
    torch.manual_seed(0)
    events = np.r_[0, 10**6, np.arange(98)]
    offered = np.arange(100) % 7 > 0
    candidates = softmax.CandidateSampler(events, offered, 20)
    values = torch.rand(100)
    draws = [candidates.draw() for _ in range(2000)]
    assert all(len(items.unique()) == 20 and offered[items].all() and 1 in items for items, _ in draws)
    estimate = np.mean([(values[items] / log_probabilities.exp()).sum() for items, log_probabilities in draws])
    assert estimate == pytest.approx(values[offered].sum().item(), rel=0.02)
