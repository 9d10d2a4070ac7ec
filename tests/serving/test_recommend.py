"""Saved models and what they recommend."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import shop
import torch

from recbole_coupledcf import UserError, benchmark, load, tune
from recbole_coupledcf.options.registry import registry
from recbole_coupledcf.scoring.lists import hide
from recbole_coupledcf.store import tensor_file

FORMATS = shop.ROOT / "tests" / "formats"


@pytest.mark.parametrize("model", shop.OURS)
def test_a_moved_folder_gives_the_evaluators_lists(tmp_path, model):
    data = shop.write(tmp_path / "data")
    result = shop.train(data, tmp_path / "run", model)
    training = shop.training(data, model)
    training.fit()
    expected = training.data.task.events.item_ids.to_numpy()[training.test().ranked.items]
    shutil.rmtree(data)
    recommender = load(shutil.move(result.path, tmp_path / "elsewhere"))
    everyone = recommender.recommend(exclude="history")
    assert everyone.columns.tolist() == ["user_id", "item_id", "rank", "score"]
    assert everyone["item_id"].tolist() == expected.ravel().tolist()
    singles = pd.concat([recommender.recommend(user, exclude="history") for user in everyone["user_id"].unique()])
    pd.testing.assert_frame_equal(singles.reset_index(drop=True), everyone, atol=1e-5)


def test_seen_items_allowed_items_and_titles(trained):
    recommender, inter = load(trained("CoupledCF").path), shop.tables()["inter"]
    seen = set(inter[inter["user_id:token"] == "u2"]["item_id:token"])
    assert set(recommender.recommend("u2", 99)["item_id"]) == {f"i{n}" for n in range(40)} - seen
    chosen = recommender.recommend(["u2"], allowed=["i1", "i2"], exclude="none", titles=True)
    assert dict(zip(chosen["item_id"], chosen["title"], strict=True)) == {"i1": "=Thing1", "i2": "=Thing2"}
    assert recommender.recommend([]).empty and recommender.recommend("u2", allowed=seen).empty


@pytest.mark.parametrize(
    ("model", "protocol"),
    [(name, f"cold-{new[4:]}") for name, spec in registry().items() for new in sorted(spec.serves)],
)
def test_newcomers_score_as_the_cold_protocols_scored_them(data, tmp_path, model, protocol):
    recommender = load(shop.train(data, tmp_path / "run", model, protocol=protocol).path)
    side = protocol[5:9]
    table = getattr(recommender.model, f"{side}s")
    cold = table.ids[np.flatnonzero(table.entities.ids == 0)[1]]
    row = shop.tables()[side].rename(columns=lambda name: name.split(":")[0]).set_index(f"{side}_id").loc[[cold]]
    if side == "user":
        known, new = (
            recommender.recommend(cold, exclude="history"),
            recommender.recommend(attributes=row.iloc[0].to_dict()),
        )
    else:
        row.rename(index={cold: "fresh"}).to_csv(tmp_path / "new.csv")
        known = recommender.recommend(allowed=[cold], exclude="none")
        new = recommender.recommend(allowed=["fresh"], new_items=tmp_path / "new.csv")
    assert len(new) >= 10
    np.testing.assert_allclose(new["score"], known["score"], atol=1e-5)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("CoupledCF", {"users": ["u1", "nobody"]}, "user 'nobody' is unknown"),
        ("CoupledCF", {"users": "[PAD]"}, "is unknown"),
        ("CoupledCF", {"allowed": ["i998", "i999"]}, "item 'i998' is unknown"),
        ("CoupledCF", {"k": 0}, "at least 1"),
        ("CoupledCF", {"attributes": {"age": 30}}, "CoupledCFPlus"),
        ("DeepCF", {"new_items": "new.csv"}, "CoupledCFPlus"),
        ("CoupledCFPlus", {"attributes": {"region": "nort"}}, "Did you mean 'north'"),
        ("CoupledCFPlus", {"attributes": {"agee": 3}}, "Did you mean 'age'"),
        ("CoupledCFPlus", {"attributes": {"age": "old"}}, "age takes a number"),
        ("CoupledCFPlus", {"new_items": pd.DataFrame({"item_id": ["x"], "tags": ["toys"]})}, "no column 'price'"),
        (
            "CoupledCFPlus",
            {"new_items": pd.DataFrame({"item_id": ["i1"], "tags": "", "price": 1, "size": ""})},
            "already",
        ),
        ("NeuMF", {"attributes": {"age": 30}}, "Train CoupledCFPlus or AttributeRidge or Pop"),
    ],
)
def test_refusals(trained, model, arguments, message):
    with pytest.raises(UserError, match=message):
        load(trained(model).path).recommend(**arguments)


def test_a_paper_model_never_scores_those_it_did_not_train_on(data, tmp_path):
    recommender = load(shop.train(data, tmp_path, protocol="cold-users").path)
    served = set(recommender.recommend()["user_id"])
    assert len(served) == 48
    with pytest.raises(UserError, match="CoupledCFPlus"):
        recommender.recommend(min({f"u{n}" for n in range(60)} - served))


def test_formats_on_the_command_line(cli, trained, monkeypatch):
    monkeypatch.setattr("recbole_coupledcf.serving.recommender._PAIRS_PER_BLOCK", 1000)
    path = trained("CoupledCFPlus").path
    expected = load(path).recommend(k=3, titles=True)
    as_csv, as_json = (
        cli("recommend", path, "--all", "--k=3", "--titles", f"--format={form}")[1] for form in ("csv", "json")
    )
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(as_json)), expected, check_dtype=False)
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(as_csv)), expected.assign(title="'" + expected["title"]), check_dtype=False
    )
    assert cli("recommend", path, "--user=u1,u2", "--k=2")[1].count("\n") == 6
    assert cli("recommend", path, "--attributes=region=north,age=25", "--k=1")[1].splitlines()[2].startswith("new")


@pytest.mark.parametrize("form", ["parquet", "csv", "json"])
def test_an_output_file_is_replaced_whole_or_not_at_all(cli, trained, tmp_path, monkeypatch, form):
    monkeypatch.setattr("recbole_coupledcf.serving.recommender._PAIRS_PER_BLOCK", 1000)
    monkeypatch.setattr("recbole_coupledcf.report.lists._ROWS_IN_A_GROUP", 100)
    run, path = trained("CoupledCFPlus").path, tmp_path / f"lists.{form}"
    assert cli("recommend", run, "--all", "--k=3", f"--output={path}")[:2] == (0, "")
    pd.testing.assert_frame_equal(getattr(pd, f"read_{form}")(path), load(run).recommend(k=3), check_dtype=False)
    before, calls = path.read_bytes(), iter([hide])
    monkeypatch.setattr("recbole_coupledcf.serving.recommender.hide", lambda *a: next(calls, full_disk)(*a))
    assert cli("recommend", run, "--all", f"--output={path}")[0] == 2
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
    assert "must end in" in cli("recommend", run, "--all", f"--output={run / 'model.safetensors'}")[2]


def full_disk(*arguments):
    raise OSError(28, "No space left on device")


def test_a_benchmark_or_search_stands_for_its_best_on_validation(data, tmp_path, cli):
    given = shop.QUICK | {"data_path": str(data)}
    table = benchmark(["Pop", "EASE", "Random"], "shop", seeds=1, output=str(tmp_path / "table"), **given)
    assert load(tmp_path / "table").model.spec.name == table["model"][table["valid_ndcg@10"].idxmax()] != "Random"
    assert load(tmp_path / "table", model="Random").model.spec.name == "Random"
    assert "Unknown model 'BPR'" in cli("recommend", tmp_path / "table", "--all", "--model=BPR")[2]
    trials = tune("EASE", "shop", trials=2, output=str(tmp_path / "search"), **given)
    assert load(tmp_path / "search").model.file.parent == trials.attrs["winner"].path

    other = shutil.copytree(next((tmp_path / "table/runs").glob("Random*")), tmp_path / "table/runs/other")
    (other / "result.json").write_text((other / "result.json").read_text().replace('"shop"', '"mall"'))
    assert "mall and shop" in cli("recommend", tmp_path / "table", "--all")[2]
    assert load(tmp_path / "table", dataset="mall").model.file.parent == other


def test_refit_trains_on_the_latest_items_and_keeps_the_honest_test(data, trained, tmp_path):
    result = shop.train(data, tmp_path, "CoupledCFPlus", refit=True)
    model = load(result.path).model
    assert result.test == trained("CoupledCFPlus").test
    last = shop.tables()["inter"].groupby("user_id:token")["item_id:token"].last()
    assert model.items.ids[model.scorer.histories().latest(1)[1:, 0]].tolist() == last[model.users.ids[1:]].tolist()


def test_damaged_foreign_and_newer_files(trained, tmp_path, monkeypatch):
    source, path = trained("DeepCF").path / "model.safetensors", tmp_path / "model.safetensors"
    good, pickled = source.read_bytes(), io.BytesIO()
    torch.save({"weights": torch.ones(1)}, pickled)
    for content, message in (
        (good[:-9], "damaged"),
        (good[:-9] + bytes([good[-9] ^ 1]) + good[-8:], "checksum"),
        (b"", "damaged"),
        (pickled.getvalue(), "not a model"),
        (safetensors.torch.save({"weights": torch.ones(1)}), "not a model"),
        (good.replace(b'"format_version":"3"', b'"format_version":"9"'), "newer"),
    ):
        path.write_bytes(content)
        with pytest.raises(UserError, match=message):
            load(tmp_path)


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*.safetensors")), ids=lambda path: path.stem)
def test_every_format_version_still_opens(path):
    """The files in formats/ were written by the release that introduced the version. Never regenerate them."""
    assert list(FORMATS.glob(f"v{tensor_file.FORMAT_VERSION}-*.safetensors"))
    recommender = load(path)
    frames = [recommender.recommend(k=2)]
    if path.stem.endswith("CoupledCFPlus"):
        frames.append(recommender.recommend(attributes={"region": "north", "age": 30}, k=2))
    if "text" in path.stem:
        new = pd.DataFrame({"item_id": ["new"], "title": ["Red music box"], "tags": "toys", "price": 3, "size": "1 2"})
        frames.append(recommender.recommend("u1", new_items=new, allowed=["new", "unsold"]))
    expected = pd.read_csv(path.with_suffix(".csv"))
    pd.testing.assert_frame_equal(pd.concat(frames, ignore_index=True), expected, check_dtype=False, atol=1e-5)
