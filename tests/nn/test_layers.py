"""The fast layers against torch's own."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from recbole_coupledcf.nn import layers
from recbole_coupledcf.nn.kernel import compiles


@pytest.mark.parametrize("sparse", [False, True])
def test_bags(sparse):
    assert compiles("nn.kernel.bags")  # or else torch would be compared with itself
    torch.manual_seed(0)
    table = layers.id_embedding(20, 5)
    table.compiled = True
    table.sparse = sparse
    reference = nn.Embedding.from_pretrained(table.weight.detach().clone(), freeze=False, padding_idx=0)
    rows = torch.randint(20, (30, 4))
    weights = torch.randn(30, 4, requires_grad=True)

    def with_gradients(out, module):
        grad_table, grad_weights = torch.autograd.grad(out.sin().sum(), [module.weight, weights])
        return out, grad_table.to_dense(), grad_weights

    expected = (reference(rows) * weights[..., None]).sum(1)
    assert_close(with_gradients(table.sum_bags(rows, weights), table), with_gradients(expected, reference))
    with pytest.raises(IndexError):
        table(torch.tensor([20]))


@pytest.mark.parametrize("onednn", [True, False])
def test_large_linear(onednn, monkeypatch):
    monkeypatch.setattr(layers, "_HAS_AVX512", True)  # only its speed needs that
    if onednn and not torch.backends.mkldnn.is_available():
        pytest.skip("This build of torch has no oneDNN.")
    if not onednn:
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((2048, 64), (80, 64), (80,))]

    def with_gradients(linear):
        out = linear(*inputs)
        return out, *torch.autograd.grad(out.sin().mean(), inputs)

    assert_close(with_gradients(layers.linear), with_gradients(nn.functional.linear), atol=1e-4, rtol=1e-4)


def test_dropout_drops_its_share_in_every_position_and_keeps_the_mean():
    torch.manual_seed(0)
    out = layers.Dropout(0.3)(torch.ones(50_001, 4))
    assert_close((out == 0).float().mean(0), torch.full((4,), 0.3), atol=0.01, rtol=0)
    assert out.mean().item() == pytest.approx(1, abs=0.01)


def test_dropout_follows_the_seed_and_draws_anew_each_time():
    dropout = layers.Dropout(0.5)
    outs = []
    for _ in range(2):
        torch.manual_seed(0)
        outs.append(torch.stack([dropout(torch.ones(10_001)) for _ in range(2)]))
    assert torch.equal(*outs)
    assert abs(torch.corrcoef(outs[0])[0, 1]) < 0.03
