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
    crosses, (users, items) = (
        training.model.crosses,
        (side.matrix.toarray() for side in training.data.attributes.values()),
    )
    expected = users @ crosses.table.weight.detach().view(crosses.shape)[1:, 1:].numpy() @ items.T
    assert abs(expected).max() > 1e-3
    np.testing.assert_allclose(crosses(torch.arange(41), torch.arange(41)).detach(), expected.diagonal(), atol=1e-6)


def test_closed_form_baselines(data):
    pop, ridge, cosine = (shop.training(data, model) for model in ("Pop", "AttributeRidge", "AttributeCosine"))
    rows, users = pop.data.task.matrix(TRAIN).toarray() * 1.0, np.arange(1, 61)
    a, b = (side.matrix.toarray().astype(float) for side in pop.data.attributes.values())
    np.testing.assert_array_equal(pop.model.scores(Queries(torch.from_numpy(users)))[3], rows.sum(0))
    np.testing.assert_allclose(
        ridge.model.scores(Queries(torch.from_numpy(users))), Ridge(100).fit(a[1:], rows[1:]).predict(a[1:]), atol=1e-8
    )
    history = rows[1:, 1:] @ (b[1:] / np.linalg.norm(b[1:], axis=1, keepdims=True))
    np.testing.assert_allclose(
        cosine.model.scores(Queries(torch.from_numpy(users))), cosine_similarity(history, b), atol=1e-8
    )
