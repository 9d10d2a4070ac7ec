"""The benchmark runner, with real processes."""

import os
import signal
import subprocess

import pandas as pd
import psutil
import pytest
import shop

from recbole_coupledcf import UserError
from recbole_coupledcf.experiment.benchmark.plan import model_list, plan


def finished(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("runs/*/result.json")}


def test_plan(data, tmp_path):
    assert len(model_list("all")) >= 45 and len(model_list("paper,DeepCF")) == 6
    best = tmp_path / "best.yaml"
    best.write_text("model: DeepCF\nlearning_rate: 0.5\n")
    given = {"dataset": "shop", "data_path": str(data), "epochs": 3, "reg_weight": 9}
    jobs = plan(model_list("DeepCF,NeuMF,EASE"), "2", [best], given)
    assert [(job.label, job.settings, job.options.learning_rate) for job in jobs[2:5]] == [
        ("EASE-seed2020", "custom", 0.001), ("DeepCF-seed2021", "custom", 0.5), ("NeuMF-seed2021", "default", 0.001),
    ]  # fmt: skip
    best.write_text("models: {EASE: {protocol: ratio}}")
    with pytest.raises(UserError, match="one split"):
        plan(model_list(["DeepCF", "EASE"]), "1", [best], given)


def test_rows_failures_and_reuse(cli, trained, tmp_path):
    data, folder = shop.write(tmp_path / "data"), tmp_path / "out"
    (tmp_path / "broken.yaml").write_text("models: {NeuMF: {mf_train: false, mlp_train: false}}")
    command = [
        "benchmark",
        "--models=CoupledCF,Pop,NeuMF",
        "--seeds=2",
        "--jobs=2",
        f"--config_files={tmp_path / 'broken.yaml'}",
    ]
    status, out, _ = cli(*command, *shop.flags(data, output=folder))
    rows = pd.read_csv(folder / "results.csv").set_index(["model", "seed"])
    assert status == 0 and "CoupledCF" in out and set(rows["split_hash"]) == {trained("CoupledCF").split_hash}
    assert rows.loc[("CoupledCF", 2020), "ndcg@10"] == trained("CoupledCF").test["ndcg@10"]
    assert "can not be False at the same time" in rows.loc[("NeuMF", 2021), "status"]
    assert all((folder / name).stat().st_size for name in ("table.md", "table.tex", "report.html"))

    before = finished(folder)
    cli(*command, *shop.flags(data, output=folder))
    assert finished(folder) == before and len(before) == 4
    shop.write(data, shop.tables(seed=1))
    status, _, err = cli(*command, *shop.flags(data, output=folder))
    assert status == 2 and "with other data" in err


def test_the_time_limit_becomes_a_row(cli, data, tmp_path):
    flags = shop.flags(data, output=tmp_path, epochs=10**6, stopping_step=10**6)
    assert cli("benchmark", "--models=DeepCF", "--seeds=1", "--time_limit=1", *flags)[0] == 2
    assert pd.read_csv(tmp_path / "results.csv")["status"].tolist() == ["time limit of 1 s"]


@pytest.mark.skipif(os.name != "posix", reason="uses signals")
def test_a_killed_benchmark_continues(cli, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["benchmark", "--models=Pop,DeepCF", "--seeds=1", *shop.flags(data, epochs=60, stopping_step=60)]
    with subprocess.Popen([*shop.PROGRAM, *command], stderr=subprocess.PIPE, text=True, env=shop.ENV) as process:
        next(line for line in process.stderr if "Pop-seed2020: ok" in line)
        while not list(tmp_path.glob("saved/*/runs/DeepCF*/checkpoint.safetensors")):
            assert process.poll() is None
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGKILL)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 10)[1])
    (folder,) = (tmp_path / "saved").iterdir()
    before = finished(folder)
    assert len(before) == 1 and cli(*command)[0] == 0
    assert before.items() < finished(folder).items()
    assert "Resuming after epoch" in next(folder.glob("runs/DeepCF*/run.log")).read_text()


def test_reproduce_prints_the_published_figures_beside_ours(cli, tmp_path):
    frames = shop.tables()
    frames["user"] = frames["user"].rename(columns={"age:float": "age_group:token"})
    frames["item"] = frames["item"].assign(**{"subclass:token": ["a", "b"] * 20, "asset:float": range(40)})
    for path in (shop.write(tmp_path, frames) / "shop").rename(tmp_path / "ta-feng").iterdir():
        path.rename(path.with_stem("ta-feng"))
    flags = shop.flags(tmp_path, dataset="ta-feng", output=tmp_path / "out", epochs=1, also_full=True)
    status, out, _ = cli("reproduce", "--seeds=1", *flags)
    assert status == 0 and "0.6953" in out and "Paper HR@10" in out
    assert pd.read_csv(tmp_path / "out/full/results.csv")["status"].tolist() == ["ok"] * 6
    assert (tmp_path / "out/figures/k_curves.pdf").exists()
