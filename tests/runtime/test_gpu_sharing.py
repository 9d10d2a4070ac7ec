"""Several runs on one machine or one GPU, and what one's failure does to the others."""

import os
from types import SimpleNamespace

import pytest
import shop
import torch
from recbole.model.general_recommender import BPR

from recbole_coupledcf import benchmark, tune
from recbole_coupledcf.runtime import devices
from recbole_coupledcf.runtime import gpu_sharing as sharing
from recbole_coupledcf.runtime import jobs as processes

SIZES = {"embedding_size": [4, 8, 16]}


@pytest.mark.parametrize(
    ("given", "jobs", "gigabytes", "cores", "events", "expected"),
    [
        ({}, None, 80, 16, 10**6, "0000"),
        ({}, None, 16, 16, 10**6, "00"),
        ({}, None, 4, 16, 10**6, "0"),
        ({}, None, 80, 4, 10**6, "00"),
        ({}, None, 80, 16, 10**8, "0"),
        ({"gpu_id": "1,3"}, None, 80, 12, 10**6, "131313"),
        ({"device": "cuda:2"}, None, 12, 16, 10**6, "22"),
        ({}, 4, 80, 16, 10**6, "0123"),
        ({"gpu_id": "0"}, 2, 80, 16, 10**6, "00"),
        ({"gpu_id": "1,3"}, 3, 80, 16, 10**6, "131"),
        ({"device": "cpu"}, None, 80, 16, 10**6, "-"),
        ({"device": "cpu"}, 2, 80, 16, 10**6, "--"),
    ],
)
def test_small_runs_share_a_gpu(data, monkeypatch, given, jobs, gigabytes, cores, events, expected):
    monkeypatch.setattr(devices, "gpu_count", lambda: 4)
    monkeypatch.setattr(sharing, "core_count", lambda: cores)
    monkeypatch.setattr(sharing, "memory", lambda device: (128e9, 128e9))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gigabytes * 1e9))
    places = sharing.places(shop.options(data, **{"device": "auto"} | given), jobs, events)
    assert "".join(gpu or "-" for gpu in places) == expected


def spoils_its_device():
    class Spoiler(BPR):
        """With one size, it fails as a device-side assertion does: all later work in the process fails too."""

        search_space = SIZES

        def calculate_loss(self, interaction):
            if self.embedding_size == 4:
                devices.has_failed = lambda device: True
            if devices.has_failed(self.device):
                raise RuntimeError("CUDA error: device-side assert triggered")
            return super().calculate_loss(interaction)

    return Spoiler


def test_a_failed_device_costs_a_benchmarks_search_one_trial(data, tmp_path):
    table = benchmark([spoils_its_device()], "shop", None, shop.QUICK, tune=4, seeds=1, data_path=data, output=tmp_path)
    (trials,) = tmp_path.glob("searches/*/trials.csv")
    assert trials.read_text().count("device-side assert") == 1 and trials.read_text().count("complete") == 3
    assert table["settings"].tolist() == ["tuned"]


def test_a_searchs_trials_run_side_by_side_with_the_same_scores(data, tmp_path, capsys):
    given = shop.QUICK | {"data_path": str(data), "prune": False}
    apart = tune(spoils_its_device(), "shop", jobs=2, output=tmp_path / "apart", **given)
    assert capsys.readouterr().err.count("of 3: {'embedding_size'") == 3
    together = tune("BPR", "shop", params_file=SIZES, output=tmp_path / "together", **given)
    scores = [table.set_index("embedding_size")["valid_ndcg@10"].dropna().to_dict() for table in (apart, together)]
    assert scores[0] == {size: scores[1][size] for size in (8, 16)}
    assert apart.attrs["winner"].valid["ndcg@10"] == max(scores[0].values())


def test_a_run_that_lacks_memory_beside_others_is_repeated_alone(data, tmp_path):
    class Greedy(BPR):
        def calculate_loss(self, interaction):
            if sharing.BESIDE_OTHERS.get():
                raise torch.OutOfMemoryError("CUDA out of memory")
            return super().calculate_loss(interaction)

    table = benchmark([Greedy, "BPR"], "shop", None, shop.QUICK, seeds=1, jobs=2, data_path=data, output=tmp_path)
    assert table["ndcg@10"].notna().all() and table["ndcg@10"].nunique() == 1
    assert "OutOfMemoryError" in next(tmp_path.glob("runs/Greedy*/output.log")).read_text()


def test_a_crash_is_a_failure_also_where_polling_raises_as_on_windows(cli, data, tmp_path, monkeypatch):
    (tmp_path / "crash.py").write_text(
        "import os\nfrom recbole.model.general_recommender import BPR\n\n"
        "class Crash(BPR):\n    def calculate_loss(self, interaction):\n        os._exit(3)\n"
    )
    poll = processes.Connection.poll

    def poll_as_on_windows(connection):
        if poll(connection):
            raise BrokenPipeError(109, os.strerror(32))
        return False

    monkeypatch.setattr(processes.Connection, "poll", poll_as_on_windows)
    status, _, err = cli(
        "benchmark", f"--models={tmp_path}/crash.py:Crash", "--seeds=1", *shop.flags(data, output=tmp_path / "out")
    )
    assert status == 2 and "exit status 3" in err
