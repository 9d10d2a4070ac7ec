"""The fast layers, optimiser and top-k against torch's own."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from recbole_coupledcf.nn import layers
from recbole_coupledcf.nn.topk import top_k
from recbole_coupledcf.toolkit.optimizer import RowAdam


@pytest.mark.parametrize("sparse", [False, True])
def test_bags(sparse):
    torch.manual_seed(0)
    table = layers.id_embedding(20, 5)
    table.compiled, table.sparse = True, sparse
    reference = nn.Embedding.from_pretrained(table.weight.detach().clone(), freeze=False, padding_idx=0)
    rows, weights = torch.randint(20, (30, 4)), torch.randn(30, 4, requires_grad=True)
    results = []
    for module, out in (
        (table, table.sum_bags(rows, weights)),
        (reference, (reference(rows) * weights[..., None]).sum(1)),
    ):
        results.append(
            [out, *(grad.to_dense() for grad in torch.autograd.grad(out.sin().sum(), [module.weight, weights]))]
        )
    assert_close(*results)
    with pytest.raises(IndexError):
        table(torch.tensor([20]))


def test_large_linear():
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((2048, 64), (80, 64), (80,))]
    outputs = [function(*inputs) for function in (layers.linear, nn.functional.linear)]
    assert_close(*([out, *torch.autograd.grad(out.sin().mean(), inputs)] for out in outputs), atol=1e-4, rtol=1e-4)


def test_dropout_drops_its_share_in_every_position_and_keeps_the_mean():
    torch.manual_seed(0)
    out = layers.Dropout(0.3)(torch.ones(50_001, 4))
    assert_close((out == 0).float().mean(0), torch.full((4,), 0.3), atol=0.01, rtol=0)
    assert out.mean().item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW, torch.optim.SparseAdam])
@pytest.mark.parametrize("compiled", [True, False])
def test_row_adam(kind, compiled):
    torch.manual_seed(0)
    sparse = kind is torch.optim.SparseAdam
    ours = nn.Embedding(30, 4, sparse=sparse)
    theirs, decay = copy.deepcopy(ours), {} if sparse else {"weight_decay": 0.1}
    optimizers = (
        RowAdam(ours.parameters(), 0.01, 0.1 * (not sparse), kind is torch.optim.AdamW, compiled),
        kind(theirs.parameters(), 0.01, **decay),
    )
    for rows in torch.randint(25, (6, 10)):
        for table, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            table(rows).square().sum().backward()
            optimizer.step()
    assert_close(ours.weight, theirs.weight)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_row_updates_are_adam_when_every_row_is_in_the_batch(kind):
    torch.manual_seed(0)
    ours = nn.Embedding(5, 4, sparse=True)
    theirs = nn.Embedding.from_pretrained(ours.weight.detach().clone(), freeze=False)
    optimizers = (
        RowAdam(ours.parameters(), 0.01, 0.5, kind is torch.optim.AdamW, True),
        kind(theirs.parameters(), 0.01, weight_decay=0.5),
    )
    for table, optimizer in [*zip((ours, theirs), optimizers, strict=True)] * 4:
        optimizer.zero_grad()
        table(torch.arange(8) % 5).sin().sum().backward()
        optimizer.step()
    assert_close(ours.weight, theirs.weight)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([-float("inf"), 0.0, 1.0, 2.0, 3.5]), min_size=1, max_size=40), st.integers(1, 12))
def test_top_k_is_a_stable_sort(scores, k):
    rows = [scores, scores[::-1]]
    expected = [sorted(range(len(row)), key=lambda column, row=row: -row[column])[:k] for row in rows]
    assert top_k(torch.tensor(rows), k)[1].tolist() == expected
