"""The networks against a NumPy reference, and the tuned path against the plain form."""

import numba
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.signal import correlate
from scipy.sparse import csr_matrix
from torch.testing import assert_close

from recbole_coupledcf.adapters.fast_layers import use_faster_layers
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.models.coupledcf import ranking
from recbole_coupledcf.models.coupledcf.model import compiled_step
from recbole_coupledcf.models.coupledcf.network import PaperNetwork
from recbole_coupledcf.nn import entities
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.kernel import compiles
from recbole_coupledcf.options.registry import registry


def side(count, profiles, width, seed):
    rows = np.random.default_rng(seed).random((profiles, width)).astype(np.float32)
    return Entities.of(np.arange(count), csr_matrix((rows * (rows > 0.4))[np.arange(count) % profiles]))


def options(name, **changes):
    spec = registry()[name]
    return spec.typed_network_options(spec.default_options() | {"tuned": True, "compiled_kernel": True} | changes)


def build(name, users, items, **changes):
    torch.manual_seed(1)
    network = PaperNetwork(options(name, **changes), users, items)
    for parameter in network.parameters():  # away from the start, where biases are zero and ids barely count
        parameter.data += 0.2 * torch.randn_like(parameter)
    return network


def batch(users, items, rows=101):
    generator = torch.Generator().manual_seed(2)
    return [each.take(torch.randint(1, len(each), (rows,), generator=generator)) for each in (users, items)]


def test_coupledcf_follows_the_equations():
    users, items = side(9, 9, 5, 0), side(9, 9, 7, 1)
    network = build("CoupledCF", users, items)
    network(*batch(users, items))  # moves the running statistics
    w = {name: value.numpy().astype(float) for name, value in network.state_dict().items()}

    def dense(name, x):
        return np.maximum(w[f"{name}.layers.0.weight"] @ x + w[f"{name}.layers.0.bias"], 0)

    def encoded(name, attributes):
        return np.maximum(attributes @ w[f"{name}.weight"] + w[f"{name}.bias"], 0)

    u = encoded("explicit.user_encoder", users.attributes().toarray()[3])
    v = encoded("explicit.item_encoder", items.attributes().toarray()[3])
    x = np.outer(u, v)[None]
    for block in ("explicit.coupling.local.0", "explicit.coupling.local.1"):
        x = np.stack([correlate(x, kernel, "valid")[0] for kernel in w[f"{block}.conv.weight"]], -1)
        x = (x - w[f"{block}.norm.running_mean"]) / np.sqrt(w[f"{block}.norm.running_var"] + 1e-3)
        x = np.maximum(x * w[f"{block}.norm.weight"] + w[f"{block}.norm.bias"], 0).transpose(2, 0, 1)
    explicit = dense("explicit.coupling.mlp", np.r_[x.transpose(1, 2, 0).ravel(), np.outer(u, v).ravel()])
    implicit = dense("implicit.mlp", w["implicit.p.weight"][3] * w["implicit.q.weight"][3])
    expected = w["logit.weight"] @ dense("fusion", np.r_[explicit, implicit]) + w["logit.bias"]

    assert x.shape == (8, 4, 4) and explicit.any()
    row = torch.tensor([3])
    assert network.eval()(users.take(row), items.take(row)).item() == pytest.approx(expected.item(), abs=1e-5)


def gradients(network):
    return {name: parameter.grad.to_dense() for name, parameter in network.named_parameters()}


def assert_same_as_plain(name, users, items, **changes):
    # A kernel that failed to compile would silently give way to torch's form.
    assert compiles("models.coupledcf.kernels.coupling") and compiles("models.coupledcf.kernels.logits")
    plain = build(name, users, items, **changes | {"tuned": False})
    tuned = build(name, users, items, **changes)
    use_faster_layers(tuned, changes.get("compiled_kernel", True))
    rows = batch(users, items)
    labels = (torch.arange(101) % 3 == 0).float()
    for training in (True, False):
        scores = [network.train(training)(*rows) for network in (plain, tuned)]
        assert_close(*scores, atol=2e-4, rtol=1e-4)
        for score in scores:
            F.binary_cross_entropy_with_logits(score, labels).backward()
        assert_close(gradients(plain), gradients(tuned), atol=2e-4, rtol=1e-3)
        assert_close(plain.state_dict(), tuned.state_dict(), atol=1e-4, rtol=1e-4)  # the batch-norm statistics
    grid = torch.cartesian_prod(torch.arange(len(users)), torch.arange(len(items)))
    expected = plain(users.take(grid[:, 0]), items.take(grid[:, 1]))
    assert_close(ranking.BlockRanker(tuned, items)(users).flatten(), expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["DeepCF", "lCoupledCF", "gCoupledCF", "CoupledCF"])
@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("profiles", [3, 130], ids=["repeated", "all distinct"])
def test_tuned_path_equals_plain_form(name, compiled, profiles):
    assert_same_as_plain(name, side(130, profiles, 6, 0), side(31, min(profiles, 31), 9, 1), compiled_kernel=compiled)


@pytest.mark.parametrize(
    ("name", "changes", "threads"),
    [
        *((name, {}, 1) for name in ("DeepCF", "lCoupledCF", "gCoupledCF", "CoupledCF")),
        ("CoupledCF", {"dropout_prob": 0.3, "embedding_size": 5, "attribute_size": 7, "fusion_hidden_size": [40]}, 1),
        ("CoupledCF", {}, 2),
    ],
)
def test_the_fused_step_gives_autograds_loss_and_gradients(name, changes, threads, request):
    if threads > numba.config.NUMBA_NUM_THREADS:
        pytest.skip("Numba cannot start that many threads here.")
    users = side(130, 50, 6, 0)
    items = side(31, 20, 9, 1)
    plain = build(name, users, items, tuned=False, **changes)
    fused = build(name, users, items, tuned=True, **changes)
    fused.implicit.q.sparse = True
    step = compiled_step(fused, users, items)
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(threads)
    for count in (1003, 3):
        user_rows = torch.randint(len(users), (count,))
        item_rows = torch.randint(len(items), (count,))
        labels = (torch.rand(count) < 0.3).float()

        plain.zero_grad()
        torch.manual_seed(count)  # for the same dropout in both
        logits = plain(users.take(user_rows), items.take(item_rows))
        loss = F.binary_cross_entropy_with_logits(logits, labels)
        loss.backward()

        torch.manual_seed(count)
        assert_close(step(user_rows, item_rows, labels), loss)
        assert_close(gradients(plain), gradients(fused), atol=2e-5, rtol=1e-3)
        assert_close(plain.state_dict(), fused.state_dict(), atol=1e-4, rtol=1e-4)
    assert torch.get_num_threads() == threads


def test_sparse_attributes_and_a_ranker_that_forgets(monkeypatch):
    users = side(130, 130, 6, 0)
    items = side(31, 7, 9, 1)
    weight = torch.randn(6, 4)
    monkeypatch.setattr(entities, "_DENSE_ENTRIES", 0)
    monkeypatch.setattr(ranking, "_TABLE_ENTRIES", 1000)
    monkeypatch.setattr(ranking, "pairs_per_step", lambda device, size: 20)
    for rows in (torch.tensor([5, 2, 5]), torch.arange(130)):
        assert_close(users.profiles.times(weight, rows), torch.tensor(users.profiles.matrix().toarray())[rows] @ weight)
    assert_same_as_plain("CoupledCF", users, items)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    attribute_size=st.integers(3, 9),
    conv_channels=st.sampled_from([[8], [16, 8], [8, 8, 8], [3, 5]]),
    kernel_size=st.sampled_from([1, 2, 3, 8]),
    padding=st.integers(0, 3),
    pooling=st.sampled_from(["none", "none", "max", "average"]),
    explicit_hidden_size=st.sampled_from([[8], [24, 5]]),
    implicit_hidden_size=st.sampled_from([[], [7, 6]]),
    fusion_hidden_size=st.sampled_from([[5], [9, 4]]),
)
def test_every_accepted_shape_works(**changes):
    try:
        options("CoupledCF", **changes)
    except UserError:
        assume(False)
    assert_same_as_plain("CoupledCF", side(12, 5, 6, 0), side(11, 6, 9, 1), **changes)


@pytest.mark.parametrize("changes", [{"conv_channels": [8]}, {"padding": 4}])
def test_the_papers_8x8_kernel(changes):
    assert_same_as_plain("CoupledCF", side(12, 5, 6, 0), side(11, 6, 9, 1), kernel_size=8, **changes)
