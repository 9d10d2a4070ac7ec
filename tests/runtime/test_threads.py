"""The number of threads, and how they wait on a crowded machine."""

import os
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
import shop
import torch

from recbole_coupledcf.runtime import threads

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP and CPU affinity")


@pytest.fixture
def eight_threads():
    torch.set_num_threads(8)
    yield
    torch.set_num_threads(1)


@linux
def test_the_default_keeps_to_the_affinity_and_a_users_number_does_not(eight_threads):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        for wanted, expected in ((None, 1), (3, 3)):
            with threads.using_threads(wanted):
                assert torch.get_num_threads() == expected
    finally:
        os.sched_setaffinity(0, allowed)
    assert torch.get_num_threads() == 8


@linux
def test_the_default_keeps_to_a_containers_quota(tmp_path):
    (tmp_path / "cpu.max").write_text("100000 100000\n")
    script = f"""
import builtins, os, torch
quota, exists, opened = "/sys/fs/cgroup/cpu.max", os.path.exists, open
os.path.exists = lambda path: path == quota or exists(path)
ours = {str(tmp_path / "cpu.max")!r}
builtins.open = lambda path, *rest, **more: opened(ours if path == quota else path, *rest, **more)
from recbole_coupledcf.runtime.threads import default_threads
torch.set_num_threads(8)
print(default_threads())
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=shop.ROOT, text=True).strip() == "1"


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@linux
def test_idle_threads_are_added_only_while_the_machine_is_crowded(monkeypatch):
    free = [2.0]
    monkeypatch.setattr(threads, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(threads._LoadMeter, "free_cpus", lambda load: free[0])
    process = psutil.Process()
    cpus = len(threads.allowed_cpus())
    with threads.using_threads(2):
        time.sleep(0.05)
        calm = process.num_threads()
        free[0] = 1.0
        until(lambda: process.num_threads() > calm + cpus)  # more than the processors, so GNU OpenMP stops spinning
        assert torch.get_num_threads() == 2
        free[0] = 2.0
        until(lambda: process.num_threads() <= calm)


@linux
def test_the_load_counts_other_programs_and_not_this_one(monkeypatch):
    clock = {"wall": 0.0, "own": 0.0, "cpus": [0.0, 0.0, 0.0]}
    times = type(psutil.cpu_times())
    blank = times(*[0.0] * len(times._fields))
    monkeypatch.setattr(threads, "allowed_cpus", lambda: [0, 2])
    fake_time = SimpleNamespace(monotonic=lambda: clock["wall"], process_time=lambda: clock["own"])
    monkeypatch.setattr(threads, "time", fake_time)
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: [blank._replace(user=each) for each in clock["cpus"]])
    load = threads._LoadMeter()
    clock |= {"wall": 2.0, "own": 3.0, "cpus": [2.0, 2.0, 2.0]}
    assert load.free_cpus() == 1.5
