import pytest

from otel_fanout import FanoutProcessor
from otel_fanout.testing import check
from tests.conformance.player import load_cases, record
from tests.support import otlp

CASES = load_cases()
each_case = pytest.mark.parametrize("case", CASES, ids=[case["case"] for case in CASES])


def assert_holds(case, facts):
    expected = {key: pytest.approx(want) if isinstance(want, float) else want for key, want in case["expect"].items()}
    assert {key: facts.get(f"fanout.{key}") for key in expected} == expected


def replayed(parent, spans):
    (run,) = (run for run in check(otlp(spans))["runs"] if run["span_id"] == f"{parent.context.span_id:016x}")
    overlap = {f"fanout.overlap.{key}": figure for key, figure in run["overlap"].items()}
    return {"fanout.state": run["state"], "fanout.reason": run["reason"], **overlap}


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
