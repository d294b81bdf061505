import pytest

from otel_fanout._model import limits
from tests.ledger.suite import LedgerSuite
from tests.support import finish, manifest


@pytest.fixture
def url():
    return None


class TestMemory(LedgerSuite):
    pass


@pytest.mark.parametrize(("limit", "bound"), [("REMEMBERED_RUNS", 3), ("REMEMBERED_FACTS", 6)])
def test_final_ids_are_remembered_up_to_a_bound_and_suspended_runs_beyond_it(app, monkeypatch, limit, bound):
    monkeypatch.setattr(limits, limit, bound)
    with app.fan_out(manifest("a", "b"), "suspended") as run:
        finish("a")
        run.suspend()
    for id in ("1", "2", "3", "4", "2", "1"):
        with app.fan_out(manifest("a", "b"), id):
            finish("a", "b")
    with app.fan_out(manifest("a", "b"), "suspended"):
        assert app.counts("fanout.open_runs", "fanout.state") == {"waiting": 1}
        finish("b")
    assert [verdict.reason for verdict in app.verdicts[-3:]] == ["run_finalized", "covered", "covered"]


def test_the_trace_state_is_left_alone(app):
    with app.fan_out(manifest("a"), "id") as run:
        assert not run.span.get_span_context().trace_state
