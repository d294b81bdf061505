import pytest

from otel_fanout.testing import check
from tests.support import document, raw_span, resource_spans

GROUP = {"name": "g", "members": ["a", "b"], "min_peak": 2}
CONTRACT = {"version": 1, "groups": [GROUP]}


def member(id, name, start=10, end=20, group="g", **more):
    return raw_span(id, None, "s", start, end, {"fanout.group.name": group, "fanout.group.member": name}, **more)


A, B = member(1, "a"), member(2, "b")


@pytest.mark.parametrize(
    ("spans", "status", "codes"),
    [
        ([A, B], "pass", []),
        ([A, member(2, "b", trace_id=2)], "pass", []),
        ([A, B, member(1, "a", 50, 60, trace_id=2), member(2, "b", 50, 60, trace_id=2)], "pass", []),
        ([A, B, member(1, "a", trace_id=2)], "fail", ["member_missing", "limit_violation"]),
        (
            [A | {"parentSpanId": "f" * 16}, member(2, "b", trace_id=2, parentSpanId="f" * 16)],
            "fail",
            ["member_missing", "limit_violation"] * 2,
        ),
        ([A, member(2, "b", 20, 30)], "fail", ["limit_violation"]),
        ([A, B, member(3, "b")], "fail", ["member_repeated"]),
        ([A, B, member(3, "c")], "fail", ["member_unexpected"]),
        ([A, member(2, "b", status={"code": 2})], "fail", ["member_failed"]),
        ([A, member(2, "b", end=None)], "inconclusive", ["member_running"]),
        ([A, B, member(3, "c", group="other")], "fail", ["group_unlisted"]),
        ([raw_span(1, None, "s", 1, 2)], "fail", ["member_missing", "limit_violation"]),
        ([], "fail", ["member_missing", "limit_violation"]),
    ],
)
def test_a_contract(spans, status, codes):
    report = check(document(*spans), CONTRACT)
    assert (report["status"], [finding["code"] for finding in report["findings"]]) == (status, codes)


def test_unlisted_groups_can_be_allowed():
    assert (
        check(document(A, B, member(3, "c", group="other")), CONTRACT | {"allow_unlisted_groups": True})["status"]
        == "pass"
    )


@pytest.mark.parametrize(("skew", "status"), [({}, "inconclusive"), ({"max_clock_skew": 0}, "pass")])
def test_members_on_different_hosts(skew, status):
    parts = [resource_spans([span], resource={"host.name": host}) for span, host in ((A, "x"), (B, "y"))]
    assert check({"resourceSpans": parts}, CONTRACT | skew)["status"] == status


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "version"),
        ({"groups": []}, "groups"),
        ({"grups": []}, "did you mean 'groups'"),
        ({"groups": [GROUP, GROUP]}, "repeated"),
        ({"groups": [GROUP | {"min_peek": 1}]}, "did you mean 'min_peak'"),
        ({"groups": [{"name": "g", "min_peak": 1}]}, "has no members"),
        ({"groups": [{"name": "g", "members": ["a"]}]}, "has no limit"),
        ({"max_clock_skew": "x"}, "no duration"),
    ],
)
def test_a_bad_contract_is_inconclusive(changes, message):
    report = check(document(A, B), CONTRACT | changes)
    assert report["status"] == "inconclusive"
    assert message in report["findings"][0]["message"]
