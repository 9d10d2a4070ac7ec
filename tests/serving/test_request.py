"""The command line, Python and HTTP all follow the fields of ``Request``."""

import json
import re

import pandas as pd
import pytest
from fastapi.testclient import TestClient

from recbole_coupledcf import UserError, load
from recbole_coupledcf.serving.http import Body, make_app
from recbole_coupledcf.serving.live import ReloadingRecommender
from recbole_coupledcf.serving.request import Request

NOT_OVER_HTTP = {"everyone", "encoding", "event_columns"}
EVENTS = [{"user_id": "u1", "item_id": "i1"}, {"user_id": "visitor", "item_id": "i2"}]
NEW_ITEMS = [{"item_id": "x", "title": "Kite", "tags": "toys", "price": 3, "size": "1 2"}]
FILES = {
    "users": "u1\nu2\n",
    "allowed": "i1\ni2\n",
    "blocked": "i1\ni2\n",
    "events": pd.DataFrame(EVENTS).to_csv(index=False),
    "new_items": pd.DataFrame(NEW_ITEMS).to_csv(index=False),
}
"""For each field that may be a file on the command line, a file that it takes."""

# Each request is given as Python's keywords, which are also the HTTP body, and as the command line's arguments.
REQUESTS = [
    (
        {"user": "u1", "k": 3, "exclude": "none", "titles": True, "why": True},
        "--user=u1 --k=3 --exclude=none --titles --why",
    ),
    (
        {"users": ["u1", "u2"], "where": ["price<50"], "max_per": ["tags:1"], "blocked": ["i1", "i2"]},
        "--users=users.csv --where=price<50 --max_per=tags:1 --blocked=blocked.csv",
    ),
    ({"user": ["u1", "nobody"], "unknown": "skip"}, "--user=u1,nobody --unknown=skip"),
    ({"attributes": {"region": "north"}, "history": ["i3", "i4"]}, "--attributes=region=north --history=i3,i4"),
    ({"events": EVENTS}, "--events=events.csv"),
    (
        {"similar_to": "i3", "new_items": NEW_ITEMS, "allowed": ["x", "i5"]},
        "--similar_to=i3 --new_items=new_items.csv --allowed=x,i5",
    ),
]

# These break the type of a field, which each interface words in its own way.
WRONG_VALUES = [("k", 0), ("k", 2.5), ("k", "ten"), ("unknown", "ignore"), ("exclude", "seen"), ("titels", "yes")]

# These are refused by ``Request`` or by the model, in the same words everywhere.
MISTAKES = [
    ({"user": "u1", "users": ["u2"]}, "--user=u1 --users=users.csv", "Give either users or user"),
    ({"user": "u1", "similar_to": "i1"}, "--user=u1 --similar_to=i1", "Give either user or similar_to"),
    ({"user": "u1", "attributes": {"age": 3}}, "--user=u1 --attributes=age=3", "Give either user or attributes"),
    ({"history": ["i1"], "events": EVENTS}, "--history=i1 --events=events.csv", "Give either events or history"),
    ({"similar_to": "i1", "why": True}, "--similar_to=i1 --why", "cannot go with similar_to"),
    ({"events": EVENTS, "exclude": "history"}, "--events=events.csv --exclude=history", "cannot go with events"),
    ({"user": ["u1", "u2"], "history": ["i1"]}, "--user=u1,u2 --history=i1", "A history is one user's"),
    ({"user": "nobody", "unknown": "error"}, "--user=nobody --unknown=error", "'nobody' is unknown"),
    ({"user": "u1", "where": "price"}, "--user=u1 --where=price", "where takes a condition"),
]


@pytest.fixture(scope="module")
def run(trained):
    return trained("CoupledCFPlus").path


@pytest.fixture(scope="module")
def recommender(run):
    return load(run)


@pytest.fixture(scope="module")
def client(run):
    """A client that calls the application in this process, without a socket."""
    live = ReloadingRecommender(run, "cpu", model=None, dataset=None, items=None, encoding=None)
    with TestClient(make_app(live, ["testserver"])) as client:
        yield client


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A working directory with the ``FILES``, each named after its field."""
    for name, content in FILES.items():
        (tmp_path / f"{name}.csv").write_text(content)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_requests_here_use_every_field_that_all_interfaces_share():
    used = {name for keywords, _ in REQUESTS for name in keywords}
    assert used == Request.model_fields.keys() - NOT_OVER_HTTP


def test_the_help_and_the_http_schema_describe_every_field(cli, capsys, client):
    with pytest.raises(SystemExit):
        cli("recommend", "--help")
    help_text = re.sub(r"\s", "", capsys.readouterr().out)  # it is wrapped to the terminal's width
    schema = client.get("/openapi.json").json()["components"]["schemas"]["Request"]["properties"]

    assert schema.keys() == Request.model_fields.keys() - NOT_OVER_HTTP
    for name, described in schema.items():
        description = Request.model_fields[name].description
        assert described["description"] == description
        assert f"--{name}" in help_text and re.sub(r"\s", "", description) in help_text


@pytest.mark.parametrize(("keywords", "arguments"), REQUESTS)
def test_a_request_gives_the_same_lists_everywhere(run, recommender, client, cli, files, keywords, arguments):
    # Only HTTP has fallback as its default.
    expected = recommender.recommend(**{"unknown": "fallback"} | keywords)
    assert len(expected)

    status, out, err = cli("recommend", run, "--format=json", "--unknown=fallback", *arguments.split())
    assert status == 0, err
    reply = client.post("/recommend", json=keywords).raise_for_status().json()
    for rows in (json.loads(out), reply["items"]):
        pd.testing.assert_frame_equal(pd.DataFrame(rows), expected, check_dtype=False, atol=1e-5)


@pytest.mark.parametrize(("name", "value"), WRONG_VALUES)
def test_a_wrong_value_is_refused_by_name_everywhere(run, recommender, client, cli, name, value):
    names_it = rf"\b{name}\b"
    with pytest.raises(UserError, match=names_it):
        recommender.recommend("u1", **{name: value})

    status, out, err = cli("recommend", run, "--user=u1", f"--{name}={value}")
    assert (status, out) == (2, "") and re.search(names_it, err)

    reply = client.post("/recommend", json={"user": "u1", name: value})
    assert reply.status_code == 422 and reply.json()["detail"].startswith(f"{name}: ")


@pytest.mark.parametrize(("keywords", "arguments", "message"), MISTAKES)
def test_a_mistake_gets_the_same_message_everywhere(run, recommender, client, cli, files, keywords, arguments, message):
    with pytest.raises(UserError, match=message) as refusal:
        recommender.recommend(**keywords)

    status, out, err = cli("recommend", run, *arguments.split())
    assert (status, out) == (2, "") and str(refusal.value) in err

    reply = client.post("/recommend", json=keywords)
    assert (reply.status_code, reply.json()["detail"]) == (422, str(refusal.value))


@pytest.mark.parametrize("name", sorted(NOT_OVER_HTTP))
def test_http_refuses_the_fields_that_it_leaves_out(client, name):
    reply = client.post("/recommend", json={"user": "u1", name: True})
    assert reply.status_code == 422 and reply.json()["detail"].startswith(f"{name}: Extra")


@pytest.mark.parametrize("name", Body.model_fields)
def test_no_field_of_the_http_body_takes_a_path(run, client, cli, files, name):
    """A path is refused in the same words whether or not there is a file, even one that the command line takes."""
    path = files / f"{name}.csv"
    is_subject = name in ("user", "users", "attributes", "similar_to")
    subject = {} if is_subject else {"user": "u1"}
    if name in FILES:
        arguments = [f"--{key}={value}" for key, value in (subject | {name: path}).items()]
        assert cli("recommend", run, *arguments)[0] == 0
    else:
        path.write_text("u1\ni1\n")

    def replies():
        bodies = [subject | {"unknown": "error", name: value} for value in (str(path), [str(path)])]
        return [client.post("/recommend", json=body) for body in bodies]

    with_file = replies()
    path.unlink()
    assert [reply.status_code for reply in with_file] == [422, 422]
    assert [reply.text for reply in with_file] == [reply.text for reply in replies()]
