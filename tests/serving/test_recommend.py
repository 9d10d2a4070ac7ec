"""Saved models and what they recommend."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import shop

from recbole_coupledcf import UserError, benchmark, load, tune
from recbole_coupledcf.options.registry import registry
from recbole_coupledcf.scoring.lists import hide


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
    recommender = load(trained("CoupledCF").path)
    inter = shop.tables()["inter"]
    seen = set(inter[inter["user_id:token"] == "u2"]["item_id:token"])
    assert set(recommender.recommend("u2", 99)["item_id"]) == {f"i{n}" for n in range(40)} - seen
    chosen = recommender.recommend(["u2"], allowed=["i1", "i2"], exclude="none", titles=True)
    assert dict(zip(chosen["item_id"], chosen["title"], strict=True)) == {"i1": "=Thing1", "i2": "=Thing2"}
    assert recommender.recommend([]).empty and recommender.recommend("u2", allowed=seen).empty


@pytest.mark.parametrize(
    ("model", "side"),
    [(name, side) for name, spec in registry().items() for side in ("user", "item") if f"new_{side}s" in spec.serves],
)
def test_new_users_and_items_score_as_the_cold_protocols_scored_them(data, tmp_path, model, side):
    recommender = load(shop.train(data, tmp_path / "run", model, protocol=f"cold-{side}s").path)
    table = getattr(recommender.model, f"{side}s")
    cold = table.ids[~table.trained][1]  # the first is the padding
    attributes = shop.tables()[side].rename(columns=lambda name: name.split(":")[0])
    row = attributes.set_index(f"{side}_id").loc[[cold]]
    if side == "user":
        known = recommender.recommend(cold, exclude="history")
        new = recommender.recommend(attributes=row.iloc[0].to_dict())
    else:
        row.rename(index={cold: "copy"}).to_csv(tmp_path / "new.csv")
        known = recommender.recommend(allowed=[cold], exclude="none")
        new = recommender.recommend(allowed=["copy"], new_items=tmp_path / "new.csv")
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
    as_json = cli("recommend", path, "--all", "--k=3", "--titles", "--format=json")[1]
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(as_json)), expected, check_dtype=False)

    as_csv = cli("recommend", path, "--all", "--k=3", "--titles", "--format=csv")[1]
    escaped = expected.assign(title="'" + expected["title"])  # or a spreadsheet would take =Thing1 for a formula
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(as_csv)), escaped, check_dtype=False)

    assert cli("recommend", path, "--user=u1,u2", "--k=2")[1].count("\n") == 6
    assert cli("recommend", path, "--attributes=region=north,age=25", "--k=1")[1].splitlines()[2].startswith("new")


@pytest.mark.parametrize("form", ["parquet", "csv", "json"])
def test_an_output_file_is_replaced_whole_or_not_at_all(cli, trained, tmp_path, monkeypatch, form):
    monkeypatch.setattr("recbole_coupledcf.serving.recommender._PAIRS_PER_BLOCK", 1000)
    monkeypatch.setattr("recbole_coupledcf.report.lists._ROWS_IN_A_GROUP", 100)
    run = trained("CoupledCFPlus").path
    path = tmp_path / f"lists.{form}"
    assert cli("recommend", run, "--all", "--k=3", f"--output={path}")[:2] == (0, "")
    pd.testing.assert_frame_equal(getattr(pd, f"read_{form}")(path), load(run).recommend(k=3), check_dtype=False)

    before = path.read_bytes()
    calls = iter([hide])  # the first block is written, and the second fails
    monkeypatch.setattr("recbole_coupledcf.serving.recommender.hide", lambda *a: next(calls, full_disk)(*a))
    status, _, err = cli("recommend", run, "--all", f"--output={path}")
    assert status == 2 and "No space left" in err
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
    assert "must end in" in cli("recommend", run, "--all", f"--output={run / 'model.safetensors'}")[2]


def full_disk(*arguments):
    raise OSError(28, "No space left on device")


def test_a_benchmark_or_search_stands_for_its_best_on_validation(data, tmp_path, cli):
    options = shop.QUICK | {"data_path": str(data)}
    table = benchmark(["Pop", "EASE", "Random"], "shop", seeds=1, output=str(tmp_path / "table"), **options)
    assert load(tmp_path / "table").model.spec.name == table["model"][table["valid_ndcg@10"].idxmax()] != "Random"
    assert load(tmp_path / "table", model="Random").model.spec.name == "Random"
    assert "Unknown model 'BPR'" in cli("recommend", tmp_path / "table", "--all", "--model=BPR")[2]
    trials = tune("EASE", "shop", trials=2, output=str(tmp_path / "search"), **options)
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
