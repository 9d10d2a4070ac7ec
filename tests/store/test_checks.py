"""A saved model whose checksum is right, and whose content is not."""

import copy
import functools
import warnings
from contextlib import suppress

import pytest
import shop
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from recbole_coupledcf import UserError, load
from recbole_coupledcf.serving.explain.pair import explain_pair
from recbole_coupledcf.store import tensor_file

FILES = sorted((shop.ROOT / "tests/formats").glob("*.safetensors"))
read = functools.cache(lambda path: tensor_file.read(path, "model"))


def with_last_value(tensor, value):
    if not tensor.numel() or not tensor.dim():
        return tensor
    last = tuple(torch.tensor(size - 1) for size in tensor.shape)
    return tensor.clone().index_put_(last, tensor.new_tensor(value))


def save(path, tensors, document):
    present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    tensor_file.save(path, "model", present, document)


CHANGES = {
    "too large": lambda tensor: with_last_value(tensor, 100),
    "negative": lambda tensor: with_last_value(tensor, -3),
    "not a number": lambda tensor: tensor * torch.nan,
    "shorter": lambda tensor: tensor.reshape(-1)[1:],
    "reversed": lambda tensor: tensor.flip(0) if tensor.dim() else tensor,
    "deeper": lambda tensor: tensor[None],
    "another type": lambda tensor: tensor.int() if tensor.is_floating_point() else tensor.bfloat16(),
    "absent": lambda tensor: None,
}


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("item.profile", "too large", "item.profile is out of range"),
        ("user.columns", "negative", "user.columns is out of range"),
        ("interactions.items", "too large", "interactions.items is out of range"),
        ("item.offsets", "reversed", "out of order"),
        ("weights.network.latest", "too large", "an item that does not exist"),
        ("weights.network.q.weight", "not a number", "not finite"),
        ("weights.network.c", "absent", "it lacks 'c'"),
        ("user.ids", None, "a user id is repeated"),
    ],
)
def test_the_message_names_the_part(cli, tmp_path, name, change, message):
    tensors, document = copy.deepcopy(read(shop.ROOT / "tests/formats/v1-CoupledCFPlus.safetensors"))
    if change:
        tensors[name] = CHANGES[change](tensors[name])
    else:
        document["user"]["ids"][2] = document["user"]["ids"][1]
    save(tmp_path / "model", tensors, document)
    status, _, err = cli("recommend", tmp_path / "model", "--all")
    assert status == 2 and message in err


def change_some_value(document, data):
    """Walk down the document, with one chance in five of stopping at each level, and replace what is there."""
    owner = document
    key = data.draw(st.sampled_from(sorted(owner)))
    while isinstance(owner[key], dict | list) and owner[key] and data.draw(st.integers(0, 4)):
        owner = owner[key]
        keys = sorted(owner) if isinstance(owner, dict) else range(len(owner))
        key = data.draw(st.sampled_from(keys))
    owner[key] = data.draw(st.sampled_from([None, -1, 0, 10**12, float("nan"), "x", [], [1], {}, True]))


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(FILES), st.data())
def test_any_change_is_refused_or_harmless(tmp_path_factory, path, data):
    tensors, document = copy.deepcopy(read(path))
    if data.draw(st.booleans()):
        name = data.draw(st.sampled_from(sorted(tensors)))
        tensors[name] = CHANGES[data.draw(st.sampled_from(sorted(CHANGES)))](tensors[name])
    else:
        change_some_value(document, data)
    changed = tmp_path_factory.getbasetemp() / "changed.safetensors"
    save(changed, tensors, document)

    # Each step may refuse the file, but none may fail in another way.
    with suppress(UserError), warnings.catch_warnings(action="ignore"):
        recommender = load(changed)
        lists = recommender.recommend(k=2, titles=True)
        assert lists["score"].notna().all() and not lists.duplicated(["user_id", "item_id"]).any()
        if recommender.serves_new_users:
            recommender.recommend(attributes={"age": 30})
        explain_pair(recommender.model, lists["user_id"][0], lists["item_id"][0])
