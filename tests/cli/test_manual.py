"""The manual's examples, as written."""

import re
import runpy
import shlex
import shutil

import pandas as pd
import pytest
import shop

from recbole_coupledcf import load
from recbole_coupledcf.serving.http import Body
from recbole_coupledcf.serving.request import Request


def test_tutorial(cli, tmp_path, monkeypatch):
    shutil.copytree(shop.ROOT / "dataset/example", tmp_path / "dataset/example")
    monkeypatch.chdir(tmp_path)
    outputs, page = [], (shop.ROOT / "docs/tutorial.md").read_text()
    for program, line in re.findall(r"^(python run\.py|cp) (?!serve)(.*)", page, re.M):
        if program == "cp":
            shutil.copy(*line.split())
            continue
        status, out, err = cli(*shlex.split(line))
        assert status == 0, err
        outputs.append(out)
    *_, reasons, visitor, rules, _, couplings, _, updated = outputs
    assert reasons.count("had ") >= 3 and visitor.count("Sport") >= 3 and rules.count("c001") == 5
    assert len(pd.read_csv("saved/newsletter.csv")) == 150 * 3 and "Seed box" in updated and "Surf" not in updated
    assert "Users with home coast like items with tags sport more" in couplings
    assert (tmp_path / "saved/shop/explain/explain.html").exists()
    assert "user home" in cli("explain", "saved/shop", "--user=c001", "--item=p04")[1]
    new_items = ["--new_items=dataset/example/csv/new_products.csv", "--allowed=n1,n2", "--titles"]
    assert "Seed box" in cli("recommend", "saved/shop", "--user=c001", *new_items)[1]
    request = Request.of(**dict(Body.model_validate_json(re.search("-d '(.*)'", page)[1])))
    assert len(load("saved/live.safetensors").answer(request).frame()) == 3
    for path in (tmp_path / "dataset/example").glob("example.*"):
        assert path.read_bytes() == (tmp_path / "dataset/shop" / f"shop{path.suffix}").read_bytes()


def test_own_model(cli, tmp_path, monkeypatch):
    shutil.copytree(shop.ROOT / "dataset/example", tmp_path / "dataset/example")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    page = (shop.ROOT / "docs/own-model.md").read_text()
    model, script = re.findall(r"```python\n(.*?)```", page, re.S)
    assert len(model.splitlines()) <= 30
    (tmp_path / "cosine.py").write_text(model)
    for line in re.findall(r"^python run\.py (.*)", page, re.M):
        status, out, err = cli(*shlex.split(line))
        assert status == 0, err
    assert out.count("c001") == 10
    table = pd.read_csv("saved/table/summary.csv").set_index("model")
    assert set(table["status"]) == {"ok"} and set(table.index) == {"CosineBPR", "CoupledCFPlus", "EASE"}
    assert table.loc["CosineBPR", "settings"] == "tuned"
    (tmp_path / "script.py").write_text(script)
    names = runpy.run_path("script.py")
    assert [len(names[name]) for name in ("lists", "trials", "table")] == [5, 2, 2]
    assert set(names["table"]["status"]) == {"ok"}


def test_the_readmes_python_runs(tmp_path, monkeypatch, capsys):
    """On the small example shop, in place of MovieLens-100K."""
    shutil.copytree(shop.ROOT / "dataset/example", tmp_path / "dataset/example")
    monkeypatch.chdir(tmp_path)
    (script,) = re.findall(r"```python\n(.*?)```", (shop.ROOT / "README.md").read_text(), re.S)
    (tmp_path / "script.py").write_text(script.replace('"ml-100k"', '"example", epochs=1').replace('"196"', '"c001"'))
    runpy.run_path("script.py")
    out = capsys.readouterr().out
    assert "ndcg@10" in out and out.count("c001") == 5


@pytest.mark.parametrize("page", ["design.md", "models.md"])
def test_every_source_file_that_a_page_names_exists(page):
    sources = [f"/{path.as_posix()}" for folder in ("recbole_coupledcf", "tests") for path in _python_files(folder)]
    named = re.findall(r"[\w/]+\w\.py\b", (shop.ROOT / "docs" / page).read_text())
    missing = [name for name in named if name != "run.py" and not any(each.endswith(f"/{name}") for each in sources)]
    assert len(named) > 5 and missing == []


def _python_files(folder):
    return [path.relative_to(shop.ROOT) for path in (shop.ROOT / folder).rglob("*.py")]
