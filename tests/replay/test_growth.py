"""The work of a check grows with the input, whatever its shape."""

import pytest

from otel_fanout._model.history import run_key
from otel_fanout.testing import check
from tests.support import document, lines_run, manifest, raw_span, tool_attributes

END = 10**6


def tool(id, above, name, **attributes):
    return raw_span(id, above, name, 10, 20, tool_attributes(name) | attributes)


def nested_spans_that_fit_parent(count):
    agents = [raw_span(id, id - 1, "agent", 1, END) for id in range(1, count + 1)]
    given = manifest("a", proof="status", parent={"span": "agent"})
    return [*agents, tool(count + 1, count, "a")], given, {"covered"}


def own_manifests_beside_gaps(count):
    spans = [raw_span(1, None, "batch", 1, END)]
    for id in range(10, 10 * count + 1, 10):
        inline = manifest("shared", f"own-{id}", proof="status").to_json()
        spans += [raw_span(id, 1, "run", 1, END, {"fanout.manifest": inline}), tool(id + 1, id + 2, "shared")]
    return spans, None, {"trace_broken"}


def runs_below_a_remote_parent_beside_other_work(count):
    spans = [raw_span(2, 1, "request", 1, END)]
    for id in range(10, 10 * count + 1, 10):
        parent = raw_span(id, 2, "run", 1, END, {"fanout.manifest": "job"})
        spans += [parent, tool(id + 1, id, "a"), tool(id + 2, 2, "a")]
    return spans, manifest({"id": "b", "tool": "a"}, proof="status"), {"covered"}


def inner_runs_of_workers_whose_task_span_is_missing(count):
    key = {"fanout.replay.run": run_key("id")}
    outer = {
        "fanout.manifest": manifest("a", proof="status").to_json(),
        "fanout.run.id": "id",
        "fanout.proof": "status",
    }
    spans = [raw_span(1, None, "run", 1, END, outer), tool(2, 1, "a")]
    for id in range(10, 10 * count + 1, 10):
        inner = raw_span(id, id + 5, "inner", 2, 30, {"fanout.manifest": "job", **key})
        spans += [inner, tool(id + 1, id, "b")]
    return spans, manifest("b", proof="status"), {"covered"}


def resumes_under_an_outer_run(count):
    spans = [raw_span(1, None, "outer", 1, END, {"fanout.manifest": manifest("b", proof="status").to_json()})]
    for id in range(10, 10 * count + 1, 10):
        turn = {"fanout.parent.outcome": "suspended"} if id < 10 * count else {}
        parent = raw_span(id, 1, "run", id, id + 9, {"fanout.manifest": "job", "fanout.run.id": "id", **turn})
        spans += [parent, raw_span(id + 1, id, "a", id + 1, id + 2, tool_attributes("a"))]
    return [*spans, tool(2, 1, "b")], manifest("a", proof="status"), {"covered"}


def work(spans, manifests, reasons):
    trace = document(*spans)

    def job():
        assert {run["reason"] for run in check(trace, manifests=manifests)["runs"]} == reasons

    return lines_run(job)


@pytest.mark.parametrize(
    "shape",
    [
        nested_spans_that_fit_parent,
        own_manifests_beside_gaps,
        runs_below_a_remote_parent_beside_other_work,
        inner_runs_of_workers_whose_task_span_is_missing,
        resumes_under_an_outer_run,
    ],
)
def test_four_times_the_spans_take_four_times_the_work(shape):
    work(*shape(1))  # the first check also imports
    assert work(*shape(400)) < 4.2 * work(*shape(100))
