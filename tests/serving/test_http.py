"""A real server in its own process, and a real client."""

import os
import re
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pandas as pd
import pytest
import shop

from recbole_coupledcf import load, update


def wait_for(client, **wanted):
    for _ in range(600):
        if wanted.items() <= client.get("/health").json().items():
            return
        time.sleep(0.1)
    raise AssertionError(f"The server never reported {wanted}.")


def test_server(trained, tmp_path):
    """One process for all the checks, since it takes seconds to start."""
    run = shutil.copytree(trained("CoupledCFPlus").path, tmp_path / "run")
    command = [*shop.PROGRAM, "serve", str(run), "--port=0"]
    with subprocess.Popen(command, env=shop.ENV, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                it_answers_as_python_does(client, load(run))
                it_refuses_with_a_reason(client)
                it_refuses_a_large_request_before_reading_it(client)
                it_swaps_models_without_a_failed_request(client, run, tmp_path)
        finally:
            process.terminate()
        log = process.stderr.read()
        assert "Traceback" not in log and "Still serving the earlier model" in log


def it_answers_as_python_does(client, served):
    new = [{"item_id": "x", "title": "Kite", "tags": ["toys", "sale"], "price": 3, "size": [1, 2]}]
    for asked in (
        {"history": ["i1", "gone", "i2"], "k": 5},
        {"users": ["u1", "nobody"], "where": ["price<50"], "max_per": {"tags": 2}, "blocked": ["i3"], "titles": True},
        {"attributes": {"age": 30, "region": "mars"}, "history": ["i4"], "why": True, "k": 2},
        {"similar_to": "i1", "allowed": ["i2", "i3"]},
        {"events": [{"user_id": 7, "item_id": "i1"}, {"user_id": "u2", "item_id": "i9"}]},
        {"users": ["u1"], "new_items": new, "allowed": ["x"], "titles": True},
    ):
        reply = client.post("/recommend", json=asked).raise_for_status().json()
        tables = {name: pd.DataFrame(asked[name]) for name in ("events", "new_items") if name in asked}
        expected = served.recommend(**asked | tables, unknown="fallback")
        pd.testing.assert_frame_equal(pd.DataFrame(reply["items"]), expected, check_dtype=False, atol=1e-5)
        assert reply["ignored"] == expected.attrs["ignored"]
    assert client.post("/recommend", json={"user": "nobody"}).json()["items"][0]["source"] == "popular"
    assert client.get("/docs").status_code == 200 and "max_per" in client.get("/openapi.json").text


def it_refuses_with_a_reason(client):
    for asked, status, message in (
        ({}, 422, "Give a user"),
        ({"user": "nobody", "unknown": "error"}, 422, "is unknown"),
        ({"user": "u1", "k": 0}, 422, "k: "),
        ({"user": "u1", "output": "lists.csv"}, 422, "output: Extra"),
        ({"attributes": {"age": [1, None]}}, 422, "age takes one value"),
        ({"events": [{"user_id": "u1"}]}, 422, "which column holds the item"),
        ({"events": [{}]}, 422, "has no rows of data"),
        ({"users": ["u1"] * 1001}, 422, "at most 1000"),
        ({"users": ["u1"] * 100, "k": 1000}, 413, "at most"),
    ):
        reply = client.post("/recommend", json=asked)
        assert (reply.status_code, message in reply.json()["detail"]) == (status, True), reply.text
    for body in (b"{", b"\xff", b'{"user": "\\ud800", "k": NaN}', b"[" * 100_000):
        assert client.post("/recommend", content=body, headers={"content-type": "application/json"}).is_client_error
    assert client.get("/health", headers={"host": "elsewhere.example"}).status_code == 400


def it_refuses_a_large_request_before_reading_it(client):
    start = b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    for rest in (
        b"Content-Length: 9999999999\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\nffffff\r\n" + b" " * (2**20 + 1),
    ):
        with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as connection:
            connection.sendall(start + rest)
            assert connection.recv(12) == b"HTTP/1.1 413"


def it_swaps_models_without_a_failed_request(client, run, folder):
    events = pd.DataFrame({"user_id": "late", "item_id": ["i1", "i2"]})
    newer = update(run, events, output=folder / "newer", threads=1, device="cpu") / "model.safetensors"
    done = threading.Event()

    def ask():
        sources = []
        while True:
            last = done.is_set()
            reply = client.post("/recommend", json={"user": "late"}).raise_for_status()
            sources.append(reply.json()["items"][0]["source"])
            if last:
                return sources

    with ThreadPoolExecutor(3) as clients:
        asking = [clients.submit(ask) for _ in range(3)]
        try:
            (run / "model.safetensors").write_bytes(newer.read_bytes()[:-100])
            wait_for(client, newest_refused=True, loads=1, users=60)
            os.replace(newer, run / "model.safetensors")
            wait_for(client, newest_refused=False, loads=2, users=61)
        finally:
            done.set()
    for sources in (each.result() for each in asking):
        assert sources == sorted(sources, reverse=True) and set(sources) == {"popular", "model"}


@pytest.mark.parametrize(
    ("option", "message"), [("--port=70000", "from 0 to 65535"), ("--dataset=x", "no saved model")]
)
def test_it_does_not_start_on_a_mistake(cli, tmp_path, option, message):
    status, _, err = cli("serve", tmp_path, option)
    assert status == 2 and message in err
