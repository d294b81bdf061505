"""The receiver's pages, as far as they can be seen without a browser."""

import json
import re

import pytest

from tests.receiver.filling import fill
from tests.receiver.serving import Server

BROWSER = {"Accept": "text/html,*/*"}


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        fill(server.ledger, 124, hours=5000)
        yield server


def listed(server, query):
    answer = server.ask("GET", f"/?{query}")
    assert answer.status == 200
    return json.loads(re.search(rb'id="entries"[^>]*>(.*?)</script>', answer.body)[1])


@pytest.mark.parametrize(
    "query",
    [
        "",
        "status=fail&service=shop",
        "since=30d&manifest=release@1",
        "reason=serial_work",
        "branch=review&until=2200-01-01T00:00:00Z",
        "since=1970-01-01T00:00:01Z&until=9999-01-01T00:00:00Z",
        "since=9999-01-01T00:00:00Z",
        "since=1h&until=2h",
        "agent=%00%ff'",
    ],
)
def test_the_page_lists_the_first_runs_that_the_api_does(server, query):
    expected = json.loads(server.ask("GET", f"/api/runs?limit=50&{query}").body)["runs"]
    assert [entry["trace"] for entry in listed(server, query)] == [run["trace_id"] for run in expected]
    assert json.loads(server.ask("GET", f"/news?seen=1&{query}").body)["runs"].startswith(tuple("123456789")) == bool(
        expected
    )


@pytest.mark.parametrize("search", ["nothing", "%00", "0" * 32, "-1"])
def test_a_search_may_find_nothing(server, search):
    assert listed(server, f"search={search}") == []


@pytest.mark.parametrize(("path", "status"), [("/?status=<b>", 400), ("/?after=x", 400), ("/other", 404)])
def test_only_a_browser_is_refused_with_a_page(server, path, status):
    page, data = server.ask("GET", path, headers=BROWSER), server.ask("GET", path)
    assert (page.status, page.headers.get_content_type(), b"'<b>'" in page.body) == (status, "text/html", False)
    assert (data.status, "message" in json.loads(data.body)) == (status, True)
