"""Steps that are more than one thing at once, or whose parts disagree."""

import pytest
from msgspec.structs import replace

from otel_fanout._judge.judge import Situation, judge, outcome_of
from otel_fanout._judge.tally import FEW_CALLS, Tally
from otel_fanout._model import limits
from tests.support import call, codes, manifest

EACH = {"id": "a", "authority": "each"}


def tally_of(given, *steps):
    return Tally([given], 0, list(steps))


def verdict(given, *steps, outcome="success"):
    return judge(tally_of(given, *steps), Situation("id", outcome, 1000))


def gate(tally):
    return judge(tally, Situation("id", "open", 1000), lazy=True)


def test_a_tool_that_names_another_branch_does_not_cover_its_namesake():
    assert verdict(manifest("a", optional=["b"]), call(1, "a", branch="b")).missing == ("a",)


def test_a_branch_may_itself_declare_what_was_merged():
    assert verdict(manifest("a", "b"), call(1, "a"), call(2, "b", merged=("d2",))).reason == "result_dropped"


def test_a_join_that_is_a_branch_need_not_merge_its_own_result():
    given = manifest("a", "b", join={"tool": "b"})
    assert verdict(given, call(1, "a"), call(2, "b", merged=("d1",))).state == "complete"


def test_a_gate_sees_a_merge_that_is_declared_after_the_join_began():
    tally = tally_of(manifest("a", "b", join={"span": "j"}), call(1, "a"), call(2, "b"), call(5, None, name="j"))
    assert gate(tally).ok
    tally.log.append(call(6, None, merged=("d1",), digest=None, verified=None))
    assert "result_dropped" in codes(judge(tally, Situation("id", "success", 1000)))


@pytest.mark.parametrize("late", range(FEW_CALLS + 1))
def test_a_gate_sees_any_one_of_many_calls_end_after_the_join_began(late):
    calls = [call(id + 1, "a", end=100 if id == late else 20) for id in range(FEW_CALLS + 1)]
    assert gate(tally_of(manifest(EACH, join={"span": "j"}), *calls, call(50, None, name="j"))).reason == "joined_early"


def test_a_join_is_not_missed_until_the_parent_has_succeeded():
    assert "join_missing" not in codes(verdict(manifest("a", join={"span": "j"}), call(1, "a"), outcome="open"))


def test_a_gate_keeps_to_the_limit_on_attempts(monkeypatch):
    monkeypatch.setattr(limits, "ATTEMPTS_PER_BRANCH", 20)
    tally = tally_of(manifest(EACH), *(call(id, "a") for id in range(1, 21)))
    assert gate(tally).ok
    tally.log.append(call(21, "a"))
    assert gate(tally).reason == "limit_exceeded"


def test_a_step_is_known_again_though_its_clock_was_corrected_meanwhile():
    begun = call(1, "a", start=100, end=None, offset=10)
    assert verdict(manifest(EACH), begun, replace(begun, start=90, offset=20, end=200)).state == "complete"


def test_a_tool_that_still_runs_is_not_yet_said_to_fit_no_branch():
    assert verdict(manifest("a"), call(1, "other", end=None), outcome="open").unmatched == ()


def test_a_pause_that_fails_its_wrapper_is_still_a_pause():
    steps = call(1, "a", end=9, failed=True), call(2, "a", 1, paused=True)
    tally = tally_of(manifest("a"), *steps)
    assert gate(tally).state == "waiting"
    assert [(each.paused, each.failed) for each in tally.attempts["a"]] == [(True, False)]


@pytest.mark.parametrize("above", [1, 2], ids=["wrapper", "attempt"])
def test_an_inner_run_that_fell_short_is_named_as_the_cause(above):
    steps = call(1, "a", end=9), call(2, "a", 1, end=8), call(3, None, above, inner=False, digest=None, verified=None)
    assert "inner run" in verdict(manifest("a"), *steps).summary


def test_a_plain_failed_check_on_a_wrapper_is_not_laid_to_an_inner_run():
    assert "failed its check" in verdict(manifest("a"), call(1, "a", end=9, verified=False), call(2, "a", 1)).summary


@pytest.mark.parametrize(("own", "below", "expected"), [(7, None, 7), (None, 8, 8), (7, 8, 8)])
def test_an_attempt_ran_on_the_thread_of_its_evidence(own, below, expected):
    tally = tally_of(manifest("a"), call(1, "a", end=9, digest=None, thread=own), call(2, None, 1, thread=below))
    tally.settle()
    assert [each.thread for each in tally.attempts["a"]] == [expected]


def test_a_check_of_another_result_does_not_draw_later_checks_of_that_result():
    first, second = call(1, "a", start=1, end=2), call(2, "a", start=10, end=11, digest=None, verified=None)
    checks = [call(id, None, check="a", start=end, end=end, digest="x") for id, end in ((3, 3), (4, 12))]
    assert verdict(manifest({"id": "a", "authority": "last_attempt"}), first, second, *checks).state == "complete"


@pytest.mark.parametrize(
    ("authority", "steps", "said"),
    [
        ("unique", [call(1, "a", end=None)], "is still running"),
        ("each", [call(1, "a", end=None), call(2, "a", paused=True)], "is still running"),
        ("each", [call(1, "a", start=1, paused=True), call(2, "a", start=1, paused=True)], "waiting for approval"),
    ],
)
def test_a_missing_branch_is_said_to_wait_only_if_nothing_of_it_runs(authority, steps, said):
    assert said in verdict(manifest("a", authority=authority), *steps, outcome="open").summary


@pytest.mark.parametrize(("retry", "outcome"), [(None, "suspended"), ({"end": None}, "suspended"), ({}, "success")])
def test_a_pause_suspends_its_parent_until_a_retry_has_ended(retry, outcome):
    log = [call(1, "a", paused=True), *([] if retry is None else [call(5, "a", **retry)])]
    assert outcome_of(call(9, None, start=1), {}, log) == outcome
