"""Our Adam against torch's."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from recbole_coupledcf.training.optimizer import RowAdam


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW, torch.optim.SparseAdam])
@pytest.mark.parametrize("private", [True, False], ids=["fused", "public form"])
def test_row_adam(kind, private, monkeypatch):
    if not private:
        monkeypatch.delattr(torch, "_fused_adam_")
        monkeypatch.delattr(torch, "_fused_adamw_")
    torch.manual_seed(0)
    sparse = kind is torch.optim.SparseAdam
    ours = nn.Embedding(30, 4, sparse=sparse)
    theirs = copy.deepcopy(ours)
    decay = {} if sparse else {"weight_decay": 0.1}
    optimizers = (
        RowAdam(ours.parameters(), 0.01, decay.get("weight_decay", 0.0), kind is torch.optim.AdamW),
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
        RowAdam(ours.parameters(), 0.01, 0.5, kind is torch.optim.AdamW),
        kind(theirs.parameters(), 0.01, weight_decay=0.5),
    )
    for _ in range(4):
        for table, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            table(torch.arange(8) % 5).sin().sum().backward()
            optimizer.step()
    assert_close(ours.weight, theirs.weight)


@pytest.mark.parametrize("decoupled", [False, True])
def test_sparse_steps_follow_the_documented_update(decoupled):
    torch.manual_seed(0)
    table = nn.Embedding(5, 4, sparse=True)
    rate = 0.01
    decay = 0.5
    optimizer = RowAdam(table.parameters(), rate, decay, decoupled)
    w = table.weight.detach().clone()
    m = torch.zeros_like(w)
    v = torch.zeros_like(w)
    for t, rows in enumerate([[0, 1], [1, 2], [0, 3]], 1):
        optimizer.zero_grad()
        optimizer.step()  # without a gradient, this must not count
        table(torch.tensor(rows)).sin().sum().backward()
        optimizer.step()

        g = w[rows].cos()
        if decoupled:
            w[rows] -= rate * decay * w[rows]
        else:
            g += decay * w[rows]
        m[rows] = 0.9 * m[rows] + 0.1 * g
        v[rows] = 0.999 * v[rows] + 0.001 * g**2
        w[rows] -= rate * (m[rows] / (1 - 0.9**t)) / ((v[rows] / (1 - 0.999**t)).sqrt() + 1e-8)
    assert_close(table.weight.detach(), w)
