"""Explanations find what was planted, and add up."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
import shop

from recbole_coupledcf import UserError, load
from recbole_coupledcf.serving.explain.maps import coupling_maps
from recbole_coupledcf.serving.explain.pair import explain_pair, shapley


def maps_of(run):
    return {(m.user_attribute, m.item_attribute): m for m in coupling_maps(load(run).model)}


@pytest.mark.parametrize("model", ["CoupledCF", "CoupledCFPlus"])
def test_the_map_finds_a_planted_coupling_and_invents_none(tmp_path, model):
    maps = {}
    for coupling in (2.0, 0.0):
        frames = shop.tables(400, 80, 14, coupling)
        data = shop.write(tmp_path / str(coupling), frames)
        result = shop.train(data, tmp_path / f"run{coupling}", model, epochs=5, learning_rate=0.005)
        maps[coupling] = maps_of(result.path)
    coupled = maps[2.0]
    uncoupled = maps[0.0]

    planted = coupled["region", "tags"]
    cell = planted.user_values.index("north"), planted.item_values.index("music")
    assert planted.supported[cell] and planted.effect[cell] == max(m.effect.max() for m in coupled.values()) > 0.5
    assert not any(m.supported.any() for m in uncoupled.values())
    assert max(abs(m.effect).max() for m in uncoupled.values()) < planted.effect[cell] / 3

    joined = frames["inter"].merge(frames["user"]).merge(frames["item"])
    behind = (joined["region:token"] == "north") & joined["tags:token_seq"].str.contains("music")
    assert uncoupled["region", "tags"].counts[cell] == behind.sum()


def test_everyone_is_in_a_group_so_that_the_shown_effects_balance(tmp_path, cli):
    frames = shop.tables(400, 80, 14, 2.0)
    frames["user"] = frames["user"].replace({"north": None})
    frames["user"]["town:token"] = [f"t{user % 40}" for user in range(400)]
    run = shop.train(shop.write(tmp_path, frames), tmp_path / "run", "EASE").path
    maps = maps_of(run)
    assert maps["region", "tags"].user_values == ["south", "west", "(missing)"]
    sizes = frames["user"]["region:token"].value_counts(dropna=False).sort_index()
    np.testing.assert_allclose(sizes.to_numpy() @ maps["region", "tags"].effect / 400, 0, atol=1e-7)
    assert maps["town", "tags"].user_values[-1] == "(other)"
    np.testing.assert_allclose(([10] * 23 + [170]) @ maps["town", "tags"].effect / 400, 0, atol=1e-7)
    first = cli("explain", run)[1].splitlines()[0]
    assert first.startswith("Users with no region like items with tags music more than the average user does (+")
    page = (run / "explain/explain.html").read_text()
    assert page.index(first) < page.index("region &times; tags") < page.index("age &times; tags")


def reasons(text):
    return {name: float(gain) for name, gain in re.findall(r"(?:^|; )(.+?) \(([-+\d.e]+)\)", text)}


@pytest.mark.parametrize("model", ["CoupledCFPlus", "EASE", "SASRec"])
def test_a_history_items_reason_is_what_the_score_loses_without_it(trained, model):
    served = load(trained(model).path)
    history = ["i3", "i8", "i20"]
    checked = 0
    for row in served.recommend(history=history, k=4, why=True).itertuples():
        found = reasons(row.why)
        assert list(found.values()) == sorted(found.values(), reverse=True)
        for item in history:
            rest = [other for other in history if other != item]
            gain = row.score - served.recommend(history=rest, allowed=row.item_id)["score"][0]
            name = f"had =Thing{item[1:]}"
            if name in found:
                checked += 1
                assert found[name] == pytest.approx(gain, rel=0.01, abs=1e-5)
            else:
                assert gain < (min(found.values()) * 1.01 if len(found) == 3 else 1e-3)
    assert checked


def test_reasons_name_planted_attributes(tmp_path, trained):
    data = shop.write(tmp_path, shop.planted())
    plus = load(shop.train(data, tmp_path / "plus", "CoupledCFPlus").path)
    ridge = load(shop.train(data, tmp_path / "ridge", "AttributeRidge").path)
    for served in (plus, ridge):
        assert served.recommend(attributes={"club": 2}, k=5, why=True)["why"].str.startswith("user club=2 (+").all()
    new_items = pd.DataFrame({"item_id": ["x"], "aisle": 2})
    new = plus.recommend(history=[24, 25], new_items=new_items, allowed="x", why=True)
    assert new["why"][0].startswith("item aisle=2 (+")
    with pytest.raises(UserError, match="cannot say why"):
        load(trained("NeuMF").path).recommend("u1", why=True)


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
