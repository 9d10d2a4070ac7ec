"""The program's ends: narrow consoles, full disks, closed pipes, and text that would steer a terminal."""

import io
import os
import subprocess

import pandas as pd
import pytest
import shop

posix = pytest.mark.skipif(os.name != "posix", reason="uses pipes and resource limits")
IDS = {"i0": "-12", "i1": "=SUM(1)", "i2": "用户", "i3": "\x1b[2Jx", "i4": "+44"}


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    return shop.train(shop.write(folder, {"inter": shop.tables()["inter"].replace(IDS)}), folder / "run", "DeepCF").path


def test_a_narrow_console_shows_every_name_and_a_csv_keeps_it(odd):
    command = [*shop.PROGRAM, "recommend", odd, "--user=u1", "--k=40", "--exclude=none"]
    env = shop.ENV | {"PYTHONIOENCODING": "ascii"}
    table = subprocess.run(command, capture_output=True, env=env, check=True)
    data = subprocess.run([*command, "--format=csv"], capture_output=True, env=env, check=True)
    assert rb"\u7528\u6237" in table.stdout and rb"\x1b[2Jx" in table.stdout and b"\x1b" not in table.stdout
    assert set(pd.read_csv(io.BytesIO(data.stdout), dtype=str)["item_id"]) > {"-12", "+44", "'=SUM(1)", "用户"}


def test_no_escape_code_and_no_progress_bar_reaches_the_streams(cli, data, tmp_path):
    (tmp_path / "orders.csv").write_text("user,item,\x1b]0;x\x07\n1,2,\x1b[31m\n")
    for arguments in (
        ["data", "import", "a", f"--interactions={tmp_path / 'orders.csv'}", f"--data_path={tmp_path}"],
        ["data", "import", "b", f"--interactions={tmp_path / 'orders.csv'}", "--time_column=t"],
        shop.flags(data, show_progress=True, output=tmp_path / "\x1b[1m"),
    ):
        said = "".join(cli(*arguments)[1:])
        assert r"\x1b" in said and not {"\x1b", "\r"} & set(said)


@posix
def test_a_full_disk_is_an_error_even_without_buffering(odd, tmp_path):
    import resource

    with (tmp_path / "out.csv").open("wb") as file:
        done = subprocess.run(
            [*shop.PROGRAM, "recommend", odd, "--all", "--format=csv"], stdout=file, stderr=subprocess.PIPE, text=True,
            env=shop.ENV | {"PYTHONUNBUFFERED": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        )  # fmt: skip
    assert (done.returncode, done.stderr) == (2, "error: standard output: File too large.\n")


@posix
def test_a_benchmark_outlives_its_reader(data, tmp_path):
    command = [*shop.PROGRAM, "benchmark", "--models=Pop", "--seeds=1", *shop.flags(data, output=tmp_path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=shop.ENV) as process:
        process.stdout.close()
    assert process.returncode == 0 and (tmp_path / "report.html").exists()
