"""Text attributes: which columns are text, and their encoders, against scikit-learn and a tiny real model."""

import json
import sqlite3
import sys
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import shop
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from recbole_coupledcf import UserError, import_data, load
from recbole_coupledcf.data.attributes import pretrained
from recbole_coupledcf.data.attributes.text import TextEncoder
from recbole_coupledcf.runtime.process import runtime
from recbole_coupledcf.store import tensor_file

TOPICS = [
    ["trail", "boots", "tent", "rope", "summit"],
    ["oven", "flour", "whisk", "dough", "yeast"],
    ["piano", "chord", "tempo", "score", "pedal"],
]


def worded(type="token"):
    """Each user keeps to one topic, which only the words of the titles give away."""
    random = np.random.default_rng(0)
    titles = [" ".join([*random.choice(TOPICS[item % 3], 3, replace=False), f"m{item}"]) for item in range(90)]
    chosen = [user % 3 + 3 * random.choice(30, 12, replace=False) for user in range(90)]
    events = {"user_id:token": np.arange(90).repeat(12), "item_id:token": np.concatenate(chosen)}
    return {
        "inter": pd.DataFrame(events | {"timestamp:float": np.arange(90 * 12)}),
        "user": pd.DataFrame({"user_id:token": range(90), "topic:token": np.arange(90) % 3}),
        "item": pd.DataFrame({"item_id:token": range(90), f"title:{type}": titles}),
    }


def test_with_all_directions_the_cosines_are_scikit_learns():
    texts = pd.Series(["Red red wine", "red grape juice", "white wine, dry", "Dry grape", "juice: white grape"])
    reference = TfidfVectorizer(min_df=2, sublinear_tf=True).fit_transform(texts).toarray()
    vectors = TextEncoder.fit(texts, "tfidf", 50).vectors(texts)
    np.testing.assert_allclose(vectors @ vectors.T, reference @ reference.T, atol=2e-3)


@pytest.mark.parametrize(
    "texts",
    [
        ["红色自行车", "蓝色自行车", "绿茶礼盒装", "茉莉绿茶包"],
        ["コーヒーカップ", "青いコーヒー", "子供の自転車", "赤色自転車"],
        ["จักรยานสีแดง", "จักรยานเด็ก", "กาแฟคั่วบด", "กาแฟสด"],
        ["लाल किताब", "नई किताब", "गरम चाय", "मीठी चाय"],
        ["Красный ЧАЙ", "чёрный чай", "новая книга", "КНИГА сказок"],
        ["caf\u00e9 noir", "cafe\u0301 blanc", "\uff54\uff45\uff41 green", "tea black"],
    ],
)
def test_texts_with_a_common_word_are_nearest_in_any_script(texts):
    vectors = TextEncoder.fit(pd.Series(texts), "tfidf", 8).vectors(pd.Series(texts))
    assert (vectors @ vectors.T - 2 * np.eye(4)).argmax(1).tolist() == [1, 0, 3, 2]


def test_an_import_tells_prose_from_names_and_codes(tmp_path):
    frames = worded()
    numbers = range(90)
    words = frames["item"]["title:token"]
    items = pd.DataFrame(
        {
            "id": numbers,
            "title": words + ' | "new"\tline',
            "Beschreibung": words + " etwa",
            "aisle": [f"Home and Garden Tools {'ABC'[n % 3]}" for n in numbers],
            "image": [f"https://example.org/shop/images/item/{n}.png" for n in numbers],
        }
    )
    users = pd.DataFrame({"id": numbers, "name": words, "address": words, "bio": words})
    events = frames["inter"].rename(columns=lambda name: name.split(":")[0])
    result = import_data("shop", events, users, items, tmp_path)
    assert [column.source for column in result.columns if column.type == "text"] == ["bio", "title", "Beschreibung"]
    data = shop.data(tmp_path)
    assert data.attributes["user"].schema.names == ["bio"]
    assert data.attributes["item"].schema.names == ["title", "Beschreibung", "aisle"]
    assert data.titles[1] == items["title"][0]


@pytest.mark.parametrize(
    ("type", "given", "read_as"),
    [
        ("text", {}, ["text"]),
        ("token", {}, ["text"]),
        ("token_seq", {}, ["text"]),
        ("token_seq", {"item_attributes": ["title"]}, ["token_seq"]),
        ("token_seq", {"item_attributes": ["title"], "text_columns": ["title"]}, ["text"]),
        ("text", {"text_columns": []}, []),
    ],
)
def test_which_columns_are_text(tmp_path, type, given, read_as):
    schema = shop.data(shop.write(tmp_path, worded(type)), **given).attributes["item"].schema
    assert [attribute.type for attribute in schema.attributes] == read_as


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"text_columns": ["titel"]}, "title"),
        ({"text_columns": ["title"]}, "no text that can help"),
        ({"text_columns": ["title"], "item_attributes": ["title"]}, "share no word"),
        ({"text_encoder": "some/model"}, "no text to encode"),
    ],
)
def test_options_that_would_do_nothing_are_refused(data, given, message):
    with pytest.raises(UserError, match=message):
        shop.data(data, **given)


def test_held_out_items_do_not_shape_the_encoder(tmp_path):
    frames = worded()
    first = shop.data(shop.write(tmp_path / "a", frames), protocol="cold-items")
    table = first.attributes["item"]
    held_out = first.task.events.item_ids[~table.warm][1:].astype(int)
    frames["item"].loc[held_out, "title:token"] = "tent whisk secret words"
    second = shop.data(shop.write(tmp_path / "b", frames), protocol="cold-items").attributes["item"]
    differences = table.matrix != second.matrix
    assert differences[table.warm].nnz == 0
    assert differences.nnz > 0


@pytest.mark.parametrize("model", ["CoupledCFPlus", "AttributeCosine", "DeepFM", "FwFM", "CoupledCF"])
def test_new_items_are_ranked_by_their_text(tmp_path, model):
    data = shop.write(tmp_path, worded())
    split = {"protocol": "cold-items", "eval_args": {"split": {"cold_items": [0.6, 0.2, 0.2]}}}
    epochs = 3 if model == "FwFM" else 15
    learning = {} if model == "AttributeCosine" else {"epochs": epochs, "learning_rate": 0.02}
    result = shop.train(data, tmp_path / "run", model, topk=[3, 10], **split, **learning)
    assert result["test"]["hit@3"] > 0.65
    assert result["popularity"]["hit@3"] < 0.5


@pytest.mark.parametrize("model", ["CoupledCFPlus", "AttributeCosine"])
def test_serving_encodes_a_new_text_as_training_did(tmp_path, model):
    frames = worded()
    result = shop.train(shop.write(tmp_path, frames), tmp_path / "run", model, protocol="cold-items")
    served = load(result.path)
    held_out = served.model.items.ids[~served.model.items.trained][1]
    title = frames["item"]["title:token"][int(held_out)]
    new = pd.DataFrame({"item_id": ["copy", "blank", "foreign"], "title": [title.upper(), None, "zzz"]})
    new.to_csv(tmp_path / "new.csv", index=False)
    for source in (new, tmp_path / "new.csv"):
        # The user with the item's number shares its topic.
        scores = served.recommend(held_out, k=99, new_items=source, exclude="none").set_index("item_id")["score"]
        assert scores["copy"] == pytest.approx(scores[held_out])
        assert scores["blank"] == scores["foreign"]
        assert scores["copy"] != scores["blank"]


def test_a_model_that_reads_no_attributes_loads_no_encoder(tmp_path):
    result = shop.train(shop.write(tmp_path, worded("text")), tmp_path / "run", "EASE", text_encoder="absent/model")
    assert result["dataset"]["item_attributes"] == []


def test_a_sequential_model_and_explain_take_text(tmp_path, cli):
    data = shop.write(tmp_path, worded())
    folder = shop.train(data, tmp_path / "a", "SASRecF", epochs=1, MAX_ITEM_LIST_LENGTH=3, hidden_size=8).path
    assert len(load(folder).recommend("1")) == 10
    folder = shop.train(data, tmp_path / "b", "CoupledCFPlus").path
    status, out, _ = cli("explain", folder, "--user=1", "--item=1")
    assert status == 0
    assert "item title" in out


@pytest.fixture
def encoder(tmp_path, monkeypatch):
    """A folder with a real, tiny sentence-transformers model."""
    library = pytest.importorskip("sentence_transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    words = ["?", *(word for topic in TOPICS for word in topic)]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()

    def save(seed):
        weights = torch.randn(len(words), 6, generator=torch.Generator().manual_seed(seed))
        model = library.SentenceTransformer(
            modules=[library.sentence_transformer.modules.StaticEmbedding(tokenizer, weights)], device="cpu"
        )
        model.save(str(tmp_path / "encoder"), create_model_card=False)
        pretrained._load.cache_clear()
        return model

    return str(tmp_path / "encoder"), save


def test_a_run_embeds_on_its_device_and_any_other_then_has_the_same_vectors(data, encoder, monkeypatch):
    name, save = encoder
    save(0)
    model = pretrained.load(name)
    used = []
    encode = model.model.encode

    def encode_anywhere(texts, device, **settings):
        used.append(device)
        return encode(texts, **settings) + 1e-4 * len(used)

    monkeypatch.setattr(model.model, "encode", encode_anywhere)
    monkeypatch.setattr("recbole_coupledcf.runtime.process.choose_device", lambda options: "cuda:1")
    monkeypatch.setattr("recbole_coupledcf.runtime.process.using_device", lambda *arguments: nullcontext())
    with runtime(shop.options(data)):
        on_gpu = model.embed(["oven"])
    assert (model.embed(["oven", "kettle"])[0] == on_gpu).all()
    assert used == ["cuda:1", "cpu"]


def test_a_pretrained_encoder(tmp_path, encoder, monkeypatch):
    name, save = encoder
    frames = worded()
    reference = save(0)
    titles = frames["item"]["title:token"]
    folder = shop.train(shop.write(tmp_path, frames), tmp_path / "run", "AttributeCosine", text_encoder=name).path
    vectors = load(folder).model.items.schema["title"].text.vectors(titles)
    expected = reference.encode(titles.tolist(), normalize_embeddings=True)
    mean = expected.mean(0)
    expected = normalize(expected - np.outer(expected @ mean, mean) / (mean @ mean))
    np.testing.assert_allclose(vectors @ vectors.T, expected @ expected.T, atol=3e-3)

    cache = sqlite3.connect(pretrained.load(name).cache)
    with cache:
        assert cache.execute("UPDATE texts SET vector = ?", [np.ones(6, "<f4").tobytes()]).rowcount == 90
    cache.close()
    assert (pretrained.load(name).embed([titles[0], "oven"]) == 1).all(1).tolist() == [True, False]

    new = pd.DataFrame({"item_id": ["new"], "title": ["oven"]})
    save(1)
    with pytest.raises(UserError, match="has changed since training"):
        load(folder).recommend("1", new_items=new)
    pretrained._load.cache_clear()
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert len(load(folder).recommend("1")) == 10  # known items need no encoder
    with pytest.raises(UserError, match=r"pip install .*\[text\]"):
        load(folder).recommend("1", new_items=new)


def test_an_encoders_folder_runs_no_code(tmp_path, encoder):
    name, save = encoder
    save(0)
    (tmp_path / "encoder/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Module: ...\n")
    modules = tmp_path / "encoder/modules.json"
    modules.write_text(json.dumps([json.loads(modules.read_text())[0] | {"type": "own.Module"}]))
    with pytest.raises(UserError, match="Cannot load the text encoder"):
        pretrained.load(name)
    assert not (tmp_path / "ran").exists()


def test_an_encoder_that_does_not_fit_its_file_is_refused(tmp_path):
    folder = shop.train(shop.write(tmp_path, worded()), tmp_path / "run", "CoupledCFPlus", epochs=1).path
    tensors, document = tensor_file.read(folder / "model.safetensors", "model")
    document["item"]["attributes"][0]["text"]["terms"].pop()
    tensor_file.save(tmp_path / "model", "model", tensors, document)
    with pytest.raises(UserError, match="the encoder of title"):
        load(tmp_path / "model")
