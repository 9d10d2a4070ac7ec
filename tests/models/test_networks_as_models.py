"""What our five networks do as RecBole models."""

import pytest
import shop
import torch
from recbole.data import Interaction
from recbole.model.abstract_recommender import ContextRecommender
from torch.testing import assert_close

from recbole_coupledcf import UserError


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
    model = fitted.model.eval()
    items = torch.arange(41)
    full = model.full_sort_predict(Interaction({"user_id": torch.tensor([7, 3])})).view(2, 41)[1]
    for chosen in (items, items.flip(0), items[5:6], items[torch.randperm(41)][:17]):
        scores = model.predict(Interaction({"user_id": torch.full_like(chosen, 3), "item_id": chosen}))
        assert_close(scores, full[chosen], atol=1e-5, rtol=1e-4)


@torch.no_grad()
def test_full_sort_follows_loaded_weights(data):
    first = shop.training(data, seed=1).model.eval()
    second = shop.training(data, seed=2).model.eval()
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
