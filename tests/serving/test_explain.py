"""Explanations find what was planted, and add up."""

import itertools

import numpy as np
import pytest
import shop

from recbole_coupledcf import load
from recbole_coupledcf.serving.explain.maps import coupling_maps
from recbole_coupledcf.serving.explain.pair import explain_pair, shapley


@pytest.mark.parametrize("model", ["CoupledCF", "CoupledCFPlus"])
def test_the_map_finds_a_planted_coupling_and_invents_none(tmp_path, model):
    found = {}
    for coupling in (2.0, 0.0):
        frames = shop.tables(400, 80, 14, coupling)
        result = shop.train(
            shop.write(tmp_path / str(coupling), frames),
            tmp_path / f"run{coupling}",
            model,
            epochs=5,
            learning_rate=0.005,
        )
        found[coupling] = {(m.user_attribute, m.item_attribute): m for m in coupling_maps(load(result.path).model)}
    planted = found[2.0]["region", "tags"]
    cell = planted.user_values.index("north"), planted.item_values.index("music")
    assert planted.supported[cell] and planted.effect[cell] == max(m.effect.max() for m in found[2.0].values()) > 0.5
    assert not any(m.supported.any() for m in found[0.0].values())
    assert max(abs(m.effect).max() for m in found[0.0].values()) < planted.effect[cell] / 3
    joined = frames["inter"].merge(frames["user"]).merge(frames["item"])
    behind = (joined["region:token"] == "north") & joined["tags:token_seq"].str.contains("music")
    assert found[0.0]["region", "tags"].counts[cell] == behind.sum()


@pytest.mark.parametrize("model", shop.OURS)
def test_contributions_add_up_to_the_served_score(trained, model):
    recommender = load(trained(model).path)
    best = recommender.recommend("u4", 1).iloc[0]
    pair = explain_pair(recommender.model, "u4", best["item_id"])
    assert pair.baseline + sum(pair.contributions.values()) == pytest.approx(best["score"], abs=1e-5)
    assert list(pair.contributions) == [
        "user id",
        "user age",
        "user region",
        "item id",
        "item tags",
        "item price",
        "item size",
    ]
    assert (pair.coupling is None) == (model == "DeepCF") == (abs(pair.contributions["item tags"]) < 1e-7)


def test_shapley_against_its_definition():
    table = np.random.default_rng(0).random(16)

    def value(present):
        return table[present @ (1 << np.arange(4))]

    turns = [np.array(turn) for turn in itertools.permutations(range(4))]
    expected = [np.mean([value(turn <= turn[n]) - value(turn < turn[n]) for turn in turns]) for n in range(4)]
    np.testing.assert_allclose(shapley(value, 4), expected)
    np.testing.assert_allclose(shapley(lambda present: present @ np.arange(20.0), 20), np.arange(20.0))
