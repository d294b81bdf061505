import json

import pytest

from otel_fanout import FanoutProcessor
from otel_fanout.testing import check
from tests.conformance.player import load_cases, record
from tests.receiver.serving import Server
from tests.support import otlp, run_of

CASES = load_cases()
each_case = pytest.mark.parametrize("case", CASES, ids=[case["case"] for case in CASES])


def assert_holds(case, facts):
    expected = {key: pytest.approx(want) if isinstance(want, float) else want for key, want in case["expect"].items()}
    assert {key: facts.get(f"fanout.{key}") for key in expected} == expected, case["case"]


def replayed(parent, spans):
    return facts_of(check(otlp(spans))["runs"], parent)


def facts_of(runs, parent):
    run = run_of(parent, runs)
    overlap = {f"fanout.overlap.{key}": figure for key, figure in run["overlap"].items()}
    return {f"fanout.{key}": run[key] for key in ("state", "reason", "status")} | overlap


@each_case
@pytest.mark.parametrize("ledger", ["memory", "sqlite"])
def test_the_live_verdict_and_its_replay(case, ledger, tmp_path):
    url = f"sqlite:///{tmp_path}/ledger.db" if ledger == "sqlite" else None
    parent, spans = record(case, FanoutProcessor(ledger=url))
    (event,) = (event for event in parent.events if event.name == "fanout.completion")
    assert_holds(case, event.attributes)
    assert_holds(case, parent.attributes)
    assert_holds(case, replayed(parent, spans))


@pytest.mark.parametrize("case", [case for case in CASES if not case.get("live_only")], ids=lambda case: case["case"])
def test_a_trace_recorded_without_the_processor(case):
    assert_holds(case, replayed(*record(case)))


@pytest.fixture(scope="module")
def received():
    """For each case, its parent and what a receiver lists once it has had the spans of all cases."""
    parents = {}
    with Server() as server:
        for case in CASES:
            parents[case["case"]], spans = record(case)
            assert server.post(json.dumps(otlp(spans))).status == 200
        server.settle()
        return parents, server.runs()


def test_every_case_through_the_receiver(received):
    parents, runs = received
    for case in CASES:
        if not (case.get("live_only") or case.get("needs_two_spans")):
            assert_holds(case, facts_of(runs, parents[case["case"]]))
