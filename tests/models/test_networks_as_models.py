"""What our five networks do as RecBole models, and what is particular to CoupledCFPlus."""

import numpy as np
import pytest
import shop
import torch
from recbole.data import Interaction
from recbole.model.abstract_recommender import ContextRecommender
from sklearn.linear_model import Ridge
from torch.testing import assert_close

from recbole_coupledcf import UserError
from recbole_coupledcf.data.task import TRAIN
from recbole_coupledcf.scoring.contract import Queries


@pytest.fixture(scope="module", params=shop.OURS)
def fitted(request, data):
    training = shop.training(data, request.param)
    training.fit()
    return training


def test_every_parameter_gets_a_gradient(fitted):
    model = fitted.model.train()
    assert isinstance(model, ContextRecommender)
    model.zero_grad()
    model.calculate_loss(next(iter(fitted.loader))).backward()
    assert [name for name, p in model.named_parameters() if p.grad is None or p.grad.abs().max() < 1e-9] == []


@torch.no_grad()
def test_a_score_does_not_depend_on_position_or_company(fitted):
    model, items = fitted.model.eval(), torch.arange(41)
    full = model.full_sort_predict(Interaction({"user_id": torch.tensor([7, 3])})).view(2, 41)[1]
    for chosen in (items, items.flip(0), items[5:6], items[torch.randperm(41)][:17]):
        scores = model.predict(Interaction({"user_id": torch.full_like(chosen, 3), "item_id": chosen}))
        assert_close(scores, full[chosen], atol=1e-5, rtol=1e-4)


@torch.no_grad()
def test_full_sort_follows_loaded_weights(data):
    first, second = (shop.training(data, seed=seed).model.eval() for seed in (1, 2))
    users = Interaction({"user_id": torch.tensor([4])})
    first.full_sort_predict(users)
    first.load_state_dict(second.state_dict())
    assert_close(first.full_sort_predict(users), second.full_sort_predict(users))


def test_paper_models_name_the_attributes_they_lack(tmp_path):
    data = shop.write(tmp_path, {"inter": shop.tables()["inter"]})
    with pytest.raises(UserError, match=r"needs user attributes.*shop\.user does not exist"):
        shop.training(data)
    for model in ("DeepCF", "CoupledCFPlus"):
        assert shop.train(data, tmp_path / model, model).test["hit@10"] > 0


def test_plus_reads_only_earlier_training_items(data):
    training = shop.training(data, "CoupledCFPlus", history_length=3)
    task, model = training.data.task, training.model
    inter = shop.tables()["inter"]
    in_order = task.events.item_ids.get_indexer(inter[inter["user_id:token"] == "u5"]["item_id:token"]).tolist()
    user, seen = task.events.user_ids.get_loc("u5"), []
    assert model.network.latest[user].tolist() == in_order[-3:-6:-1]  # neither the validation nor the test item
    original = model.network.softmax_logits
    model.network.softmax_logits = lambda users, latest, *rest: (seen.append(latest), original(users, latest, *rest))[1]
    model.calculate_loss(
        Interaction({"user_id": torch.tensor([user] * 2), "item_id": torch.tensor([in_order[0], in_order[2]])})
    )
    assert seen[0].tolist() == [[0, 0, 0], [in_order[1], in_order[0], 0]]
    batch = next(iter(training.loader))  # which names its rows, so that they need no looking up
    model.calculate_loss(batch)
    model.calculate_loss(Interaction({name: batch[name] for name in ("user_id", "item_id")}))
    assert_close(seen[1], seen[2])


def test_plus_drops_history_when_the_split_is_random(data):
    assert shop.training(data, "CoupledCFPlus", protocol="ratio").model.options.history_length == 0


def test_plus_with_every_direction_is_ridge_regression_for_new_users(data):
    training = shop.training(data, "CoupledCFPlus", protocol="cold-users")
    task, x = training.data.task, training.data.attributes["user"].matrix.toarray()
    new = np.flatnonzero(~task.warm_users)[1:]
    expected = Ridge(30).fit(x[task.warm_users], task.matrix(TRAIN)[task.warm_users].toarray() * 1.0).predict(x[new])
    scores = training.built.scorer().scores(Queries(torch.from_numpy(new)))
    np.testing.assert_allclose(scores[:, task.warm_items], expected[:, task.warm_items], atol=1e-4)


@pytest.mark.parametrize("protocol", ["cold-users", "cold-items"])
def test_plus_beats_popularity_where_attributes_matter(tmp_path, protocol):
    data = shop.write(tmp_path, shop.tables(300, 200, 20, coupling=4))
    plus, pop = (
        shop.train(data, tmp_path / model, model, protocol=protocol).test["ndcg@10"]
        for model in ("CoupledCFPlus", "Pop")
    )
    assert plus > 1.1 * pop
