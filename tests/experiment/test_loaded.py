"""A benchmark reads and splits each data set once."""

import shutil

import pytest
import shop

from recbole_coupledcf import UserError, benchmark, run
from recbole_coupledcf.experiment.loaded import LoadedData


def test_searches_and_runs_need_no_data_file_once_it_is_read(data, tmp_path, monkeypatch):
    copy = shutil.copytree(data, tmp_path / "data")
    stored = LoadedData.stored

    def delete_the_file_and_store(loaded, folder):
        (copy / "shop/shop.inter").unlink()
        return stored(loaded, folder)

    monkeypatch.setattr(LoadedData, "stored", delete_the_file_and_store)
    settings = {"protocol": "cold-users", "show_progress": False}
    table = benchmark(
        "Pop,AttributeRidge", "shop", seeds=1, tune=2, data_path=copy, output=tmp_path / "out", **settings
    )
    alone = run("Pop", "shop", data_path=data, saved=False, **settings)["test_result"]["ndcg@10"]
    scores = table.set_index("model")["ndcg@10"]
    assert scores.notna().all() and scores["Pop"] == pytest.approx(alone)
    assert not (copy / "shop/shop.inter").exists() and not list((tmp_path / "out").glob(".data*"))


def test_a_copy_that_was_changed_is_not_unpickled(data, tmp_path):
    options = shop.options(data)
    with LoadedData(options, None).stored(tmp_path) as stored:
        assert stored.open().data(options).fingerprint == shop.data(data).fingerprint
        stored.path.write_bytes(stored.path.read_bytes() + b"\n")
        with pytest.raises(UserError, match="was changed"):
            stored.open()
