"""The network of CoupledCFPlus: its loss, the events that it reads, and how it scores cold-start users."""

import numpy as np
import pytest
import shop
import torch
import torch.nn.functional as F
from recbole.data import Interaction
from sklearn.linear_model import Ridge
from torch.testing import assert_close

from recbole_coupledcf.adapters.windows import WINDOW
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.data.task import TRAIN
from recbole_coupledcf.nn.layers import softmax_kernel_fits
from recbole_coupledcf.scoring.contract import Items, Queries

PLUS = "CoupledCFPlus"
NO_DROPOUT = {"dropout_prob": 0.0, "item_id_dropout": 0.0}


def test_a_window_is_scored_as_each_of_its_histories_would_be(data, fitted):
    training = fitted(data, blend=False, **NO_DROPOUT)
    model = training.model.eval()
    scorer = training.built.scorer()
    model.begin_epoch(holding_out=False)
    window = next(iter(training.loader))[WINDOW][:4]
    events = window[window > 0]

    losses = []
    weights = []
    for event in events.tolist():
        user = model.histories.owners[event]
        target = model.histories.items[event]
        history = model.histories.take(np.array([user]))
        length = history.lengths[0]
        before = history.keep(np.arange(length) < event - model.histories.offsets[user])
        scores = scorer.scores(Queries(torch.tensor([user]), before))[0]
        other_own_items = [item for item in history.items if item != target]
        scores[[0, *other_own_items]] = -torch.inf
        losses.append(F.cross_entropy(scores, torch.tensor(target).long()))
        weights.append(length**-0.3)
    assert model.window_loss(window).item() == pytest.approx(np.average(losses, weights=weights), abs=1e-4)

    rows = Interaction({"user_id": model.timeline.owners(events), "item_id": model.timeline.items[events]})
    assert_close(model.calculate_loss(rows), model.window_loss(window))


@pytest.mark.parametrize(("size", "dropout", "threads"), [(64, 0.3, 1), (128, 0.0, 1), (128, 0.15, 5)])
def test_a_compiled_step_has_the_plain_loss_and_gradients(data, size, dropout, threads):
    options = {"embedding_size": size, "dropout_prob": dropout, "softmax_candidates": 23}
    threads_before = torch.get_num_threads()
    results = []
    for compiled in (True, False):
        training = shop.training(data, PLUS, compiled_kernel=compiled, blend=False, train_batch_size=2048, **options)
        model = training.model.train()
        window = next(iter(training.loader))[WINDOW]
        assert softmax_kernel_fits(model.network.q, window.numel()) == compiled

        mixer = model.network.mixer
        with torch.no_grad():
            for parameter in mixer.parameters():
                if parameter is not mixer.marks.weight:
                    parameter += 0.1 * torch.randn_like(parameter)

        torch.set_num_threads(threads)
        try:
            loss = model.window_loss(window)
            loss.backward()
        finally:
            torch.set_num_threads(threads_before)
        gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
        results.append({"loss": loss} | gradients)
    assert_close(*results, atol=2e-5, rtol=1e-3)


def test_blocks_of_users_give_what_one_block_does(data, monkeypatch):
    states = []
    for size in (1 << 20, 37):
        monkeypatch.setattr("recbole_coupledcf.data.history.BLOCK", size)
        monkeypatch.setattr("recbole_coupledcf.data.popularity.BLOCK", size)
        model = shop.training(data, PLUS).model
        model.begin_epoch(holding_out=True)
        states.append(dict(model.named_buffers()))
    assert len(list(model.histories.blocks())) > 5
    assert_close(*states)


def test_in_training_a_pairs_score_is_the_learned_one_and_has_a_gradient(data, fitted):
    model = fitted(data, blend=False, **NO_DROPOUT).model
    pairs = Interaction({"user_id": torch.tensor([3, 60, 3]), "item_id": torch.tensor([1, 2, 40])})
    served = model.eval().predict(pairs)
    learned = model.train().predict(pairs)
    assert_close(learned, served)
    assert learned.requires_grad


def test_the_sum_reads_only_the_latest_training_items(data, fitted):
    training = fitted(data, history_length=3, history_reader="sum", blend=False)
    events = training.data.task.events
    inter = shop.tables()["inter"]
    own_items = inter[inter["user_id:token"] == "u5"]["item_id:token"]
    latest_in_training = events.item_ids.get_indexer(own_items).tolist()[-5:-2]  # the last two are held out

    scorer = training.built.scorer()
    users = torch.tensor([events.user_ids.get_loc("u5")])
    from_latest = scorer.scores(Queries(users, Histories.of_lists([latest_in_training])))
    assert_close(scorer.scores(Queries(users)), from_latest)


@pytest.mark.parametrize(("protocol", "order_matters"), [("full", True), ("ratio", False)])
def test_the_order_of_a_history_matters_unless_the_split_is_random(data, protocol, order_matters):
    scorer = shop.training(data, PLUS, protocol=protocol).built.scorer()
    forwards, backwards = scorer.scores(Queries(torch.tensor([7, 7]), Histories.of_lists([[1, 2, 3], [3, 2, 1]])))
    assert torch.allclose(forwards, backwards, atol=1e-5) != order_matters


def test_a_user_without_an_id_is_scored_from_their_history(data, fitted):
    scorer = fitted(data).built.scorer()
    with_id = scorer.scores(Queries(torch.tensor([7])))
    without_id = Queries(torch.tensor([0]), scorer.histories().take(np.array([7])), scorer.users.attributes()[7])
    assert_close(scorer.scores(without_id), with_id)
    assert_close(scorer.scores(without_id, Items(torch.tensor([9, 3]))), with_id[:, [9, 3]])


def test_with_every_svd_component_it_is_ridge_regression_for_cold_start_users(data):
    training = shop.training(data, PLUS, protocol="cold-users")
    task = training.data.task
    attributes = training.data.attributes["user"].matrix.toarray()
    interactions = task.matrix(TRAIN)[task.warm_users].toarray().astype(float)
    cold_users = np.flatnonzero(~task.warm_users)[1:]  # without the padding

    expected = Ridge(30).fit(attributes[task.warm_users], interactions).predict(attributes[cold_users])
    scores = training.built.scorer().scores(Queries(torch.from_numpy(cold_users)))
    np.testing.assert_allclose(scores[:, task.warm_items], expected[:, task.warm_items], atol=1e-4)


def test_defaults_follow_the_kind_of_task_unless_they_are_set(tmp_path):
    data = shop.write(tmp_path, shop.tables(400, 14, 12))

    def embedding_size(**options):
        return shop.data(data, **options).with_data_defaults(shop.options(data, PLUS, **options)).embedding_size

    assert embedding_size() == 128
    assert embedding_size(protocol="ratio") == 64
    assert embedding_size(protocol="ratio", embedding_size=8) == 8
