"""Choosing, scaling and encoding attributes."""

import numpy as np
import pandas as pd
import pytest
import shop
from scipy.stats import rankdata

from recbole_coupledcf import UserError
from recbole_coupledcf.data.attributes.schema import Encoding, Schema


def test_encoding_by_hand():
    frame = pd.DataFrame(
        {
            "colour": pd.Categorical(["red", None, "blue"]),
            "tags": [["a", "b", "a"], ["b"], ["b"]],
            "price": [1.0, 1e9, np.nan],
            "size": [[1.0, 9.0], [2.0, 8.0], [3.0, np.nan]],
        }
    )
    schema = Schema.fit(
        frame,
        {"colour": "token", "tags": "token_seq", "price": "float", "size": "float_seq"},
        Encoding(ranks_vectors=True),
    )
    assert schema.encode(frame).toarray().tolist() == [
        # blue, red, missing; a, b; price, missing; size
        [0, 1, 0, 1, 1, 0, 0, 0, 1],
        [0, 0, 1, 0, 1, 1, 0, 0.5, 0],
        [1, 0, 0, 0, 1, 0.5, 1, 1, 0.5],
    ]
    nothing_known = Schema.from_json(schema.to_json(), {}).encode(pd.DataFrame(index=[0])).toarray()[0]
    np.testing.assert_allclose(nothing_known, [0, 0, 1, 1 / 3, 1, 0.5, 1, 0.5, 0.5], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_skewed_numbers_become_their_ranks(seed):
    frame = pd.DataFrame({"price": np.exp(np.random.default_rng(seed).normal(0, 4, 2000))})
    scaled = Schema.fit(frame, {"price": "float"}).encode(frame).toarray()[:, 0]
    np.testing.assert_allclose(scaled, rankdata(frame["price"]) / 2000, atol=0.01)


def test_columns_that_cannot_help_are_left_out_and_listed(tmp_path):
    frames = shop.tables()
    frames["item"] = frames["item"].assign(
        **{"blank:token": "", "same:float": 3, "note:token_seq": [f"a fine word{n}" for n in range(40)]}
    )
    dataset = shop.data(shop.write(tmp_path, frames))
    assert dataset.summary()["item_attributes"] == ["tags", "price", "size"]
    for reason in ("title (it is near-unique", "blank (it is empty", "same (it has one value", "note (it is free text"):
        assert reason in " ".join(dataset.notes)


def test_choosing_attributes(data):
    assert shop.data(data, item_attributes="price,title").summary()["item_attributes"] == ["price", "title"]
    assert shop.data(data, load_col={"user": ["user_id", "age"]}).summary()["user_attributes"] == ["age"]
    with pytest.raises(UserError, match=r"'regoin'\. Did you mean 'region'"):
        shop.data(data, user_attributes=["regoin"])


def test_baselines_get_the_same_attributes_whatever_their_names(tmp_path):
    frames = shop.tables()
    frames["item"] = frames["item"].assign(
        **{"region:token": ["x", "y"] * 20, "label:token": ["a", "b"] * 20, "rating:float": range(40)}
    )
    frames["inter"]["shop:token"] = "leak"
    frames["user"] = frames["user"][5:]
    training = shop.training(shop.write(tmp_path, frames), "DeepFM")
    training.fit()
    model = training.model
    assert model.token_field_names == ["user_id", "item_id", "region", "item.region", "item.label"]
    assert (model.float_field_names, model.float_seq_field_names) == (["age", "price", "item.rating"], ["size"])
    assert training.data.summary()["interactions"] == 720


def test_describe(cli, data):
    status, out, _ = cli("data", "describe", "shop", f"--data_path={data}")
    distinct = len(shop.tables()["user"].drop(columns="user_id:token").drop_duplicates())
    assert status == 0
    for text in (
        "60 users, 40 items, 720 interactions, density 30.00%",
        f"{distinct} distinct profiles",
        "token_seq",
        "0.0%",
    ):
        assert text in out


def test_an_embedding_keeps_its_geometry():
    vectors = np.random.default_rng(0).normal(size=(50, 6)) * [9, 3, 1, 1, 0.1, 0.1]
    frame = pd.DataFrame({"text": vectors.tolist()})
    schema = Schema.from_json(Schema.fit(frame, {"text": "float_seq"}).to_json(), {})
    encoded = schema.encode(frame).toarray()
    np.testing.assert_allclose(encoded, vectors / np.sqrt((vectors**2).sum(1).mean()), rtol=1e-5)
    np.testing.assert_allclose(schema.encode(pd.DataFrame(index=[0])).toarray()[0], encoded.mean(0), atol=1e-6)
