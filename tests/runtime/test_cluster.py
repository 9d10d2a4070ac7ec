"""Benchmarks and searches on a real Dask cluster of two workers on this machine."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import optuna
import pandas as pd
import psutil
import pytest
import shop
from distributed import LocalCluster

from recbole_coupledcf import UserError, benchmark, tune
from recbole_coupledcf.experiment.tuning import slots
from recbole_coupledcf.runtime import cluster as on_cluster


def test_a_cluster_gives_one_machines_results_although_a_worker_is_killed(data, tmp_path, monkeypatch):
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        monkeypatch.chdir(tmp_path)  # where the workers are not
        given = shop.QUICK | {"data_path": os.path.relpath(data)}
        workers_share_the_cores(cluster)
        a_search_goes_on_there(cluster.scheduler_address, given)
        the_table_is_the_same(cluster, given | {"epochs": 50, "stopping_step": 50}, tmp_path)


def workers_share_the_cores(cluster):
    def share_of_twelve():
        real = on_cluster.core_count
        on_cluster.core_count = lambda: 12
        try:
            return on_cluster._share_of_cores()
        finally:
            on_cluster.core_count = real

    with cluster.get_client() as client:
        assert client.submit(share_of_twelve).result() == 6


def a_search_goes_on_there(scheduler, given):
    given = given | {"params_file": {"reg_weight": [1.0, 10.0, 100.0, 1000.0, 1e4]}, "algo": "random"}
    alone = tune("EASE", "shop", trials=3, output="alone", **given)
    tune("EASE", "shop", trials=1, output="spread", **given)
    spread = tune("EASE", "shop", trials=3, output="spread", scheduler=scheduler, **given)
    pd.testing.assert_frame_equal(*(table.drop(columns="seconds") for table in (alone, spread)))
    assert spread.attrs["winner"].test == alone.attrs["winner"].test


def the_table_is_the_same(cluster, given, folder):
    with ThreadPoolExecutor(1) as thread:
        there = thread.submit(
            benchmark, ["DeepCF", "EASE"], "shop", seeds=1, output="there", scheduler=cluster.scheduler_address, **given
        )
        while not (begun := list(folder.glob("there/runs/DeepCF*/checkpoint.safetensors"))):
            assert not there.done(), there.result()
            time.sleep(0.01)
        for worker in (psutil.Process(nanny.pid) for nanny in cluster.workers.values()):
            if any(str(begun[0].parent) in file.path for each in worker.children(True) for file in each.open_files()):
                worker.kill()
        table = there.result().set_index("model")
    assert "Resuming after epoch" in begun[0].with_name("run.log").read_text()
    for model in table.index:
        alone = shop.train(given["data_path"], folder / model, model, epochs=50, stopping_step=50)
        assert table.loc[model, list(alone.test)].to_dict() == pytest.approx(alone.test)


def test_a_job_that_is_redone_elsewhere_takes_over_its_trial(monkeypatch):
    study = optuna.create_study()
    monkeypatch.setattr(socket, "gethostname", lambda: "one")
    assert slots.claim(study, 1, "a")[1] == 0
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    assert slots.claim(study, 1, "b") is None and slots.claim(study, 1, "a")[1] == 0


@pytest.mark.parametrize(("on_a_gpu", "expected"), [(1, "01"), (2, "0101")])
def test_jobs_fill_a_machines_gpus_and_one_that_needs_a_whole_gpu_waits(
    data, tmp_path, monkeypatch, on_a_gpu, expected
):
    monkeypatch.setattr("recbole_coupledcf.runtime.devices.gpu_count", lambda: 2)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    options = shop.options(data, device="auto")
    thread = ThreadPoolExecutor(2)

    def take(share):
        with on_cluster._place_on_a_gpu(options, share) as gpu:
            return gpu

    with ExitStack() as first, ExitStack() as second:
        holders = {"0": first, "1": second}
        taken = [holders[gpu].enter_context(on_cluster._place_on_a_gpu(options, on_a_gpu)) for gpu in expected]
        waiting = [thread.submit(take, share) for share in (on_a_gpu, 1)]
        assert "".join(taken) == expected and not wait(waiting, 0.2).done
        second.close()
        assert [each.result() for each in waiting] == ["1", "1"]


def test_a_scheduler_that_does_not_answer(data, monkeypatch):
    monkeypatch.setattr(on_cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as unused, pytest.raises(UserError, match="No Dask scheduler answers"):
        unused.bind(("127.0.0.1", 0))
        benchmark("Pop", "shop", data_path=str(data), scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
