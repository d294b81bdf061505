"""`allows` in long runs, with plans, and in a loop whose tools have no spans."""

import json

import pytest

from otel_fanout import allows
from tests.live.test_rules import CHECK, COMPLETE, REFUND, call, calling, gated_refund
from tests.support import APPROVAL, lines_run, manifest, tool_attributes

SUPPORT = manifest(proof="status", optional=[CHECK, REFUND])


def model_call(app, asks=(), replies=()):
    """Each of `asks` is a call id, a tool and an order. Each of `replies` is a call id and a result."""
    requests = [{"type": "tool_call", "id": id, "name": tool, "arguments": {"order": n}} for id, tool, n in asks]
    answers = [{"type": "tool_call_response", "id": id, "response": result} for id, result in replies]
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps([{"role": "tool", "parts": answers}]),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": requests or [{"type": "text"}]}]),
    }
    app.tracer.start_span("chat", attributes=attributes).end()


@pytest.mark.parametrize("shape", ["keys", "branches", "model_calls", "refusals", "ledger"])
def test_four_times_the_gates_take_four_times_the_work(make_app, tmp_path, shape):
    app = make_app(ledger=f"sqlite:///{tmp_path}/l.db" if shape == "ledger" else None)

    def work(count):
        unused = [{"id": f"other {number}", "max_calls": 1} for number in range(count) if shape == "branches"]
        given = manifest(CHECK | {"items": list(range(count))}, proof="status", optional=[REFUND, *unused])

        def job():
            for order in range(count):
                if shape == "model_calls":
                    model_call(app, [(f"a{order}", "check", order), (f"b{order}", "refund", order)])
                call(app, "check", {"risk": "low"}, order=order)
                assert gated_refund(app, order)
                if shape == "refusals":
                    assert allows("refund", {"order": 0}).reason == "too_many_calls"

        with app.fan_out(given):
            lines = lines_run(job)
        assert app.last == COMPLETE
        return lines

    work(1)  # The first run also imports.
    assert work(80) < 4.6 * work(20)


def test_a_gate_sees_a_revision_and_a_straggler_below_a_call_that_ended_long_ago(app):
    with app.fan_out(SUPPORT) as run:
        with calling(app, "check", {"risk": "low"}, order=0):
            straggler = app.tracer.start_span("audit")
        for order in range(1, 20):
            call(app, "check", {"risk": "low"}, order=order)
            assert gated_refund(app, order)
        assert allows("refund", {"order": 0})
        straggler.set_attribute("fanout.outcome.verified", False)
        straggler.end()
        assert [allows("refund", {"order": order}).reason for order in (0, 1)] == ["out_of_order", "too_many_calls"]
        run.revise(SUPPORT.replace(optional=[CHECK, REFUND | {"max_calls": 2}], version=2, revision=APPROVAL))
        assert allows("refund", {"order": 1})


def test_a_gate_waits_for_the_items_that_the_model_has_planned(app):
    research = {"id": "research", "key": "args.topic", "items": {"from": "plan", "value": "args.topics"}}
    with app.fan_out(manifest("plan", research, {"id": "write", "after": ["research"]}, proof="status")):
        answers = [allows("write")]
        call(app, "plan", topics=list(range(12)))
        for topic in range(12):
            answers.append(allows("write"))
            call(app, "research", topic=topic)
        assert [answer.reason for answer in answers] == ["out_of_order"] * 13
        with app.tool("write"):
            assert allows("write")
    assert app.last == COMPLETE


def test_in_a_loop_without_tool_spans_a_gate_counts_the_replies_and_the_calls_of_this_turn(app):
    with app.fan_out(SUPPORT):
        model_call(app, [("1", "check", 7)])
        assert allows("refund", {"order": 7}).reason == "out_of_order"
        model_call(app, [("2", "refund", 7), ("3", "refund", 7)], [("1", {"risk": "low"})])
        assert [allows("refund", {"order": 7}).reason for _ in range(2)] == [None, "too_many_calls"]
        model_call(app, [("4", "refund", 7)], [("2", "refunded"), ("3", "no")])
        assert allows("refund", {"order": 7}).reason == "too_many_calls"
        model_call(app, [], [("4", "no")])
    assert app.last == COMPLETE


def test_a_refusal_before_a_call_does_not_unmake_another_that_is_in_progress(app):
    with app.fan_out(manifest(proof="status", optional=[{"id": "refund", "max_calls": 1}])):
        model_call(app, [("1", "refund", 7), ("2", "refund", 7), ("3", "refund", 7)])
        in_progress = app.tracer.start_span("refund", attributes=tool_attributes("refund"))
        assert [allows("refund").reason for _ in range(2)] == ["too_many_calls"] * 2
        in_progress.end()
