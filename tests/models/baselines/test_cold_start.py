"""Our own baselines, against scikit-learn and plain algebra."""

import numpy as np
import shop
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity

from recbole_coupledcf.data.task import TRAIN
from recbole_coupledcf.scoring.contract import Queries


def test_widedeep_crosses_are_a_bilinear_form(data):
    training = shop.training(data, "WideDeep")
    training.fit()
    crosses = training.model.crosses
    users = training.data.attributes["user"].matrix.toarray()
    items = training.data.attributes["item"].matrix.toarray()

    weights = crosses.table.weight.detach().view(crosses.shape)[1:, 1:].numpy()
    expected = users @ weights @ items.T
    assert abs(expected).max() > 1e-3
    np.testing.assert_allclose(crosses(torch.arange(41), torch.arange(41)).detach(), expected.diagonal(), atol=1e-6)


def test_closed_form_baselines(data):
    queries = Queries(torch.arange(1, 61))
    pop = shop.training(data, "Pop")
    interactions = pop.data.task.matrix(TRAIN).toarray().astype(float)
    users = pop.data.attributes["user"].matrix.toarray().astype(float)
    items = pop.data.attributes["item"].matrix.toarray().astype(float)
    np.testing.assert_array_equal(pop.model.scores(queries)[3], interactions.sum(0))

    ridge = shop.training(data, "AttributeRidge").model
    expected = Ridge(100).fit(users[1:], interactions[1:]).predict(users[1:])
    np.testing.assert_allclose(ridge.scores(queries), expected, atol=1e-8)

    cosine = shop.training(data, "AttributeCosine").model
    unit_items = items[1:] / np.linalg.norm(items[1:], axis=1, keepdims=True)
    profiles = interactions[1:, 1:] @ unit_items
    np.testing.assert_allclose(cosine.scores(queries), cosine_similarity(profiles, items), atol=1e-8)
