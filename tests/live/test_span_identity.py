"""The SDK draws its ids from `random`. Where an application seeds that, different spans get the same ids."""

import asyncio
import random

import pytest
from opentelemetry import propagate, trace
from opentelemetry.context import Context

from otel_fanout import allows, attest, current_verdict
from tests.support import manifest, outcome, tool_attributes

COMPLETE = ("complete", "covered")


@pytest.fixture(autouse=True)
def restore_the_random_sequence():
    state = random.getstate()
    yield
    random.setstate(state)


@pytest.fixture(params=["memory", "sqlite:///{}/l.db"])
def app(request, make_app, tmp_path):
    return make_app(ledger=request.param.format(tmp_path))


def incoming(name):
    return propagate.extract({"traceparent": f"00-{name * 32}-{name * 16}-01"})


def seeded_parent(app, name, context):
    random.seed(42)
    attributes = {"fanout.manifest": manifest("review").to_json(), "fanout.run.id": name}
    return app.span("agent", attributes, context=context)


@pytest.mark.parametrize("reviewer", "ab")
@pytest.mark.parametrize("context_of", [incoming, lambda name: Context()], ids=["same span id", "same trace id too"])
def test_two_requests_with_the_same_seed_keep_their_own_verdicts(app, reviewer, context_of):
    gates = {}

    async def request(name):
        with seeded_parent(app, name, context_of(name)):
            await asyncio.sleep(0)
            if name == reviewer:
                with app.tool("review"):
                    attest("approved", verified=True)
            await asyncio.sleep(0)
            gates[name] = current_verdict().ok

    async def both():
        await asyncio.gather(request("a"), request("b"))

    asyncio.run(both())
    expected = {name: name == reviewer for name in "ab"}
    assert {verdict.run_id: verdict.ok for verdict in app.verdicts} == gates == expected


def test_a_carrier_that_could_be_either_runs_makes_both_uncertain(app):
    with seeded_parent(app, "a", Context()):
        propagate.inject(carrier := {})
        with seeded_parent(app, "b", Context()), app.tool("review", context=propagate.extract(carrier)):
            attest("approved", verified=True)
    assert [outcome(verdict) for verdict in app.verdicts] == [("uncertain", "trace_broken")] * 2


@pytest.mark.parametrize("failing", ["a", "b", None])
@pytest.mark.parametrize("linked", [False, True])
def test_calls_of_one_run_with_the_same_span_id_are_told_apart(app, linked, failing):
    with app.span("request", context=incoming("c")):
        random.seed(7)
        with app.parent(manifest("a", "b")) as parent:
            place = {"context": Context(), "links": [trace.Link(parent.get_span_context())]} if linked else {}
            spans = {}
            for name in "ab":
                random.seed(7)
                spans[name] = app.tracer.start_span(name, attributes=tool_attributes(name), **place)
            assert spans["a"].context.span_id == spans["b"].context.span_id
            for name, span in spans.items():
                with trace.use_span(span, end_on_exit=True), app.span("inner work"):
                    attest(name, verified=name != failing)
    verdict = app.verdicts[0]
    assert [row.id for row in verdict.branches if row.status != "covered"] == ([failing] if failing else [])


def test_a_call_that_repeats_an_earlier_span_id_is_still_a_second_call(app):
    answers = []
    with app.fan_out(manifest({"id": "refund", "max_calls": 1}, proof="status")):
        for _ in range(2):
            random.seed(42)
            with app.tool("refund"):
                answers.append(bool(allows("refund")))
    assert (answers, app.last) == ([True, False], COMPLETE)
