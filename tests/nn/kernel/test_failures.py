"""A kernel cache that cannot be used, or a kernel that does not compile, costs time and nothing else."""

import logging
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
import shop

from recbole_coupledcf.nn import kernel
from recbole_coupledcf.nn.kernel import cache, compiling, threads
from recbole_coupledcf.nn.kernel.compiling import Floats


def double(values: Floats) -> None:
    for at in range(len(values)):
        values[at] *= 2


def compiled_double():
    """A new compilation, after checking what it computes."""
    compiled = compiling.kernel(double)
    values = np.arange(3, dtype=np.float32)
    compiled(values)
    assert values.tolist() == [0, 2, 4]
    return compiled


def test_kernels_are_cached_in_the_users_folder_unless_another_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", cache.folder.__wrapped__)  # which reads the environment each time
    monkeypatch.setattr(cache, "user_cache_dir", lambda name, appauthor: tmp_path / "user" / name)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    compiled_double()
    assert len(list(tmp_path.glob("user/recbole-coupledcf/kernels-*/*double*"))) == 1

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "named"))
    compiled_double()
    assert len(list(tmp_path.glob("named/kernels-*/*double*"))) == 1


@pytest.mark.parametrize(
    "damage",
    [lambda content: b"", lambda content: content[:-100], lambda content: content[:900] + b"?" + content[901:]],
)
def test_a_damaged_file_is_compiled_and_written_again(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    assert not compiled_double().stats.cache_hits and compiled_double().stats.cache_hits
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert not compiled_double().stats.cache_hits and compiled_double().stats.cache_hits


def test_a_folder_that_cannot_be_written(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / "file/kernels")
    cache._report_unwritable.cache_clear()
    assert not compiled_double().stats.cache_hits and not compiled_double().stats.cache_hits
    assert sum("NUMBA_CACHE_DIR" in message for message in caplog.messages) == 1


def test_another_processor_has_a_folder_of_its_own():
    script = "from recbole_coupledcf.nn.kernel.cache import folder; print(folder())"
    env = os.environ | {"NUMBA_CPU_NAME": "generic"}
    theirs = subprocess.check_output([sys.executable, "-c", script], cwd=shop.ROOT, env=env, text=True).strip()
    assert os.path.dirname(theirs) == str(cache.folder().parent) and theirs != str(cache.folder())


@pytest.fixture
def nothing_compiles(monkeypatch):
    def refuse(*arguments):
        raise numba.errors.LoweringError("LLVM cannot select an instruction")

    monkeypatch.setattr(compiling.private, "set_cache", refuse)
    for name in list(sys.modules):
        package, _, module = name.rpartition(".")
        has_kernels = package in (kernel.__name__, "recbole_coupledcf.models.coupledcf.kernels")
        if module == "fused_step" or (has_kernels and module not in ("compiling", "private", "cache", "lanes")):
            monkeypatch.delitem(sys.modules, name)
            monkeypatch.delattr(sys.modules[package], module, raising=False)
    kernel.compiles.cache_clear()
    yield
    kernel.compiles.cache_clear()


@pytest.mark.parametrize("model", ["CoupledCF", "CoupledCFPlus", "SASRec", "DeepFM"])
def test_without_kernels_a_run_is_that_of_the_torch_forms(data, nothing_compiles, caplog, model):
    options = {"train_batch_size": 512, "epochs": 1}
    if model in shop.OURS:
        options["sparse_updates"] = True
    trainings = [shop.training(data, model, compiled_kernel=compiled, **options) for compiled in (True, False)]
    with caplog.at_level(logging.WARNING):
        for training in trainings:
            training.fit()
    assert trainings[0].progress.curve[0]["loss"] == pytest.approx(trainings[1].progress.curve[0]["loss"], rel=1e-5)
    assert trainings[0].progress.valid == trainings[1].progress.valid
    assert any("did not compile" in message for message in caplog.messages)


def test_without_threads_the_parts_run_in_turn(monkeypatch, request):
    def refuse():
        raise ValueError("No threading layer could be loaded.")

    def number(part: int, parts: int, out: Floats) -> None:
        out[part] = parts + part

    monkeypatch.setattr(numba, "get_num_threads", refuse)
    threads._parallel_loop.cache_clear()
    request.addfinalizer(threads._parallel_loop.cache_clear)
    out = np.zeros(3, np.float32)
    threads.threaded(number)(3, out)
    assert out.tolist() == [3, 4, 5]
