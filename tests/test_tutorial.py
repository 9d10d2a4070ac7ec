"""The tutorial's commands, as written."""

import re
import shlex
import shutil

import shop


def test_tutorial(cli, tmp_path, monkeypatch):
    shutil.copytree(shop.ROOT / "dataset/example", tmp_path / "dataset/example")
    monkeypatch.chdir(tmp_path)
    outputs = []
    for line in re.findall(r"^python run\.py (.*)", (shop.ROOT / "docs/tutorial.md").read_text(), re.M):
        status, out, err = cli(*shlex.split(line))
        assert status == 0, err
        outputs.append(out)
    *_, everyone, visitor, new_items, couplings, pair = outputs
    assert everyone.count("\n") == 1 + 150 * 3 and visitor.count("Sport") >= 3 and "Seed box" in new_items
    assert re.search(r"home=coast +tags=sport", couplings) and "user home" in pair
    assert (tmp_path / "saved/shop/explain/explain.html").exists()
    for path in (tmp_path / "dataset/example").glob("example.*"):
        assert path.read_bytes() == (tmp_path / "dataset/shop" / f"shop{path.suffix}").read_bytes()
