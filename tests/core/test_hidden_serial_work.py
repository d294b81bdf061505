import pytest

from otel_fanout._model.record import SpanRecord, Timing
from tests.support import judged_group

MS = 10**6


def call(start=0, end=100, stalls=None, loop=1, paused=False, **more):
    timing = Timing(stalls=stalls and (loop, stalls[0] * MS, stalls[1] * MS), **more)
    return SpanRecord(0, None, "", start * MS, end * MS, timing=timing, paused=paused)


@pytest.mark.parametrize(
    ("calls", "limit", "status", "unproven"),
    [
        ([call(stalls=(0, 50))] * 2, {"min_peak": 2}, "pass", None),
        ([call(stalls=(0, 51))] * 2, {"min_peak": 2}, "inconclusive", "loop_blocked"),
        ([call(stalls=(0, 51))] * 2, {"min_overlap_ms": 1}, "inconclusive", "loop_blocked"),
        ([call(stalls=(0, 51))] * 2, {"min_overlap_ratio": 0.5}, "inconclusive", "loop_blocked"),
        ([call(stalls=(0, 51))] * 2, {"min_peak": 3}, "fail", "loop_blocked"),
        ([call(stalls=(0, 51))] * 2, {"min_peak": 1, "max_peak": 2}, "pass", "loop_blocked"),
        ([call(stalls=(0, 99))], {"min_overlap_ms": 1}, "pass", None),
        ([call(0, 100, (0, 80)), call(90, 190, (80, 160))], {"min_peak": 2}, "pass", None),
        ([call(0, 100, (0, 6)), call(90, 190, (0, 6))], {"min_peak": 2}, "inconclusive", "loop_blocked"),
        ([call(stalls=(900, 900)), call(stalls=(0, 60), loop=2)], {"min_peak": 2}, "inconclusive", "loop_blocked"),
        ([call(stalls=(900, 900)), call(stalls=(0, 40), loop=2)], {"min_peak": 2}, "pass", None),
        ([call(stalls=(0, 99), thread=1), call(stalls=(0, 99), thread=2)], {"min_peak": 2}, "pass", None),
        ([call(stalls=(0, 99), thread=1)] * 2, {"min_peak": 2}, "inconclusive", "loop_blocked"),
        ([call(stalls=(0, 99), thread=1), call(stalls=(0, 99))], {"min_peak": 2}, "inconclusive", "loop_blocked"),
        ([call()] * 2, {"min_peak": 2}, "pass", None),
        ([call(may_be_queued=True)] * 2, {"min_peak": 2}, "inconclusive", "overlap_unmeasured"),
        ([call(may_be_queued=True, stalls=(7, 7))] * 2, {"min_peak": 2}, "pass", None),
        ([call(end=4, may_be_queued=True, stalls=(7, 7))] * 2, {"min_peak": 2}, "inconclusive", "overlap_unmeasured"),
        (
            [call(may_be_queued=True, thread=n) for n in (1, 2, 1)],
            {"min_peak": 3},
            "inconclusive",
            "overlap_unmeasured",
        ),
        (
            [
                call(may_be_queued=True, thread=1),
                call(0, 200, may_be_queued=True, thread=2),
                call(100, 200, may_be_queued=True, thread=1),
            ],
            {"min_peak": 2},
            "pass",
            None,
        ),
        (
            [
                call(0, 50, may_be_queued=True, thread=1),
                call(40, 45, may_be_queued=True, thread=1),
                call(46, 99, may_be_queued=True, thread=2),
            ],
            {"min_peak": 2},
            "pass",
            None,
        ),
        (
            [
                call(0, 50, may_be_queued=True, thread=1),
                call(10, 20, may_be_queued=True, thread=1),
                call(60, 70, may_be_queued=True, thread=1),
                call(52, 58, may_be_queued=True, thread=2),
            ],
            {"min_peak": 2},
            "inconclusive",
            "overlap_unmeasured",
        ),
        ([call(may_be_queued=True), call(stalls=(0, 1))], {"min_peak": 2}, "inconclusive", "overlap_unmeasured"),
        ([call(end=4, stalls=(0, 1))] * 2, {"min_peak": 2}, "pass", None),
        ([call(end=5, may_be_queued=True, stalls=(0, 0))] * 2, {"min_peak": 2}, "pass", None),
        ([call(), call(paused=True)], {"max_peak": 2}, "fail", None),
        ([call(0, 9000, host="x"), call(1000, 9000, host="y")], {"max_launch_skew_ms": 5999}, "inconclusive", None),
        (
            [call(0, 9000, host="x"), call(1000, 9000, host="y")],
            {"max_launch_skew_ms": 6000, "max_group_ms": 14000, "min_overlap_ms": 3000},
            "pass",
            None,
        ),
        ([call(0, 9000, host="x"), call(1000, 9000, host="y")], {"max_group_ms": 13999}, "inconclusive", None),
        ([call(0, 9000, host="x"), call(1000, 9000, host="y")], {"max_group_ms": 8999}, "fail", None),
        ([call(0, 9000, host="x"), call(1000, 9000, host="y")], {"min_overlap_ms": 8001}, "fail", None),
        ([call(0, 9000, host="x"), call(8000, 20000, host="y")], {"max_launch_skew_ms": 2999}, "fail", "clock_skew"),
        ([call(0, 9000, host="x"), call(8000, 20000, host="y")], {"max_group_ms": 14999}, "fail", "clock_skew"),
        ([call(0, 9000, host="x"), call(8000, 20000, host="y")], {"max_group_ms": 15000}, "inconclusive", "clock_skew"),
        ([call(0, 9000, host="x"), call(8000, 20000, host="y")], {"min_overlap_ms": 6001}, "fail", "clock_skew"),
        ([call(host="x"), call(host="y")], {"min_peak": 2}, "inconclusive", "clock_skew"),
        ([call(end=6000, host="x"), call(end=6000, host="y")], {"min_peak": 2}, "pass", None),
        ([call(host="x"), call(9000, 9100, host="y")], {"min_peak": 2}, "fail", None),
        ([call(host="x"), call(200, 300, host="y")], {"min_peak": 2}, "inconclusive", None),
        ([call(host="x"), call(host="x"), call(host="y")], {"min_peak": 2, "max_peak": 3}, "pass", "clock_skew"),
        # A call that is shorter than the skew, or has no length, takes nothing from the others.
        (
            [call(end=6000, host="x"), call(end=6000, host="y"), call(5500, 5600, host="y")],
            {"min_peak": 2},
            "pass",
            "clock_skew",
        ),
        (
            [call(stalls=(0, 60)), call(stalls=(0, 60)), call(1, 1, stalls=(0, 0))],
            {"min_peak": 2},
            "inconclusive",
            "loop_blocked",
        ),
        # They meet only between two bodies, each of which blocked for most of its span.
        (
            [call(0, 100, (0, 90), may_be_queued=True), call(90, 200, (90, 190))],
            {"min_peak": 2},
            "inconclusive",
            "loop_blocked",
        ),
        ([call(0, 100, (0, 50), may_be_queued=True), call(90, 200, (50, 150))], {"min_peak": 2}, "pass", None),
    ],
)
def test_overlap_passes_only_where_it_is_proven(calls, limit, status, unproven):
    members = {str(number): [each] for number, each in enumerate(calls)}
    judged = judged_group(members, limit, 5000 * MS)
    assert (judged.status, judged.unproven) == (status, unproven)
    assert bool(judged.findings) == (status != "pass")


def test_a_doubt_is_said_once_and_a_single_member_at_fault_is_the_findings_branch():
    members = {"a": [call(stalls=(0, 99))], "b": [call(stalls=(0, 99))], "c": []}
    judged = judged_group(members, {"min_peak": 2, "min_overlap_ms": 1}, 0)
    assert [(each.code, each.branch) for each in judged.findings] == [("member_missing", "c"), ("loop_blocked", None)]
