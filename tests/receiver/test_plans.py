"""The receiver judges plans from one span at a time, and stores none of their items."""

import json

import pytest

from tests.conformance.player import record
from tests.receiver.serving import Server
from tests.support import otlp

RESEARCH = {"id": "research", "key": "args.topic", "items": {"from": "plan", "value": "result.topics"}}
PLANNER = {"agent": "plan", "at": [1, 9], "spans": [{"chat": {}, "says": '{"topics": ["zanzibar"]}', "at": [2, 8]}]}
WITHOUT_SPANS = [{"chat": {"c1": ["ask", {"n": 1}]}, "at": [1, 9]}, {"chat": {}, "replies": {"c1": 1}, "at": [11, 19]}]


@pytest.mark.parametrize("show_keys", [False, True])
def test_items_are_stored_and_named_only_with_show_keys(tmp_path, show_keys):
    case = {"manifest": {"proof": "status", "required": ["plan", RESEARCH], "show_keys": show_keys}, "spans": [PLANNER]}
    echo = {"manifest": {"required": [{"id": "ask", "expect": "result == args.n"}]}, "spans": WITHOUT_SPANS}
    with Server("--ledger", f"sqlite:///{tmp_path}/l.db") as server:
        for each in (case, echo):
            assert server.post(json.dumps(otlp(record(each)[1]))).status == 200
        server.settle()
        runs = {run["reason"]: run["summary"] for run in server.runs()}
        stored = b"".join(file.read_bytes() for file in tmp_path.glob("l.db*"))
    assert ("'zanzibar'" if show_keys else "item 1 of 1 planned in span") in runs["required_missing"]
    assert show_keys or b"zanzibar" not in stored
    assert "needs the content of two spans at once" in runs["content_unavailable"]
