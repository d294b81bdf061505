"""Under `auto`, every model call, tool and agent belongs to a run, and to the same one from each source."""

import json
import time
from contextlib import contextmanager

import pytest
from opentelemetry import trace
from opentelemetry.trace import Link, SpanKind, StatusCode

from otel_fanout import Manifest
from otel_fanout._emit import metrics
from otel_fanout.testing import check
from tests.conformance.player import describe
from tests.receiver.serving import Server
from tests.support import App, no_context, otlp

CHAIN = {"openinference.span.kind": "CHAIN"}


@contextmanager
def span(app, node, **options):
    name, attributes = describe(node, 0)
    with app.span(name, None if app.is_late else attributes, **options) as opened:
        opened.set_attributes(attributes)
        yield opened
        if node.get("error"):
            opened.set_status(StatusCode.ERROR)


def leaf(app, **node):
    with span(app, node):
        pass


def loop(app, *, fails=False):
    leaf(app, chat={"c1": "search"}, prompt="go")
    leaf(app, tool="search", call="c1", error=fails)
    leaf(app, chat={}, replies={"c1": "found"})


def a_loop_in_a_request(app):
    with app.span("gateway"), app.span("POST /ask", kind=SpanKind.SERVER), app.span("handler"):
        loop(app, fails=True)


def a_crew_of_two_agents(app):
    with app.span("POST /ask"), app.span("Crew_0b9e6c1a-3d52-4c0e-9a77-5f1e2d3c4b5a.kickoff", CHAIN):
        for name in ("writer", "critic"):
            with span(app, {"agent": name}):
                loop(app)


def a_guard_before_an_agent(app):
    with app.span("POST /ask"):
        leaf(app, chat={})
        with span(app, {"agent": "lead"}):
            loop(app, fails=True)


def a_guard_after_an_agent(app):
    with app.span("POST /ask"):
        with span(app, {"agent": "lead"}):
            loop(app, fails=True)
        leaf(app, chat={})


def a_chain_begins_inside_a_request_that_is_a_run(app):
    with app.span("POST /ask"):
        leaf(app, chat={})
        with app.span("graph", CHAIN):
            loop(app, fails=True)


def a_task_outlives_its_request(app):
    with app.span("POST /ask", kind=SpanKind.SERVER) as request:
        pass
    time.sleep(0.003)
    with app.span("task", context=trace.set_span_in_context(request)):
        loop(app)


def an_agent_works_for_another_through_a_queue(app):
    with span(app, {"agent": "lead"}) as lead:
        leaf(app, chat={})
        with no_context(), span(app, {"agent": "helper", "error": True}, links=[Link(lead.get_span_context())]):
            pass


def nothing_to_judge(app):
    leaf(app, chat={})
    with span(app, {"chat": {}}):
        leaf(app, chat={})
    with app.span("GET /health"), app.span("format", CHAIN):
        pass


PASS, FAIL = "pass", "fail"
RUNS = {
    a_loop_in_a_request: {"POST /ask": FAIL},
    a_crew_of_two_agents: {"Crew.kickoff": PASS},
    a_guard_before_an_agent: {"POST /ask": PASS, "lead": FAIL},
    a_guard_after_an_agent: {"POST /ask": PASS, "lead": FAIL},
    a_chain_begins_inside_a_request_that_is_a_run: {"POST /ask": PASS, "graph": FAIL},
    a_task_outlives_its_request: {"task": PASS},
    an_agent_works_for_another_through_a_queue: {"lead": FAIL},
    nothing_to_judge: {},
}
each_program = pytest.mark.parametrize("program", RUNS, ids=lambda program: program.__name__)


def played(program, manifests=None, *, late=False):
    app = App(manifests)
    app.is_late = late
    program(app)
    app.processor.shutdown()
    return app


def statuses(runs):
    assert len({run["agent"] for run in runs}) == len(runs)
    return {run["agent"]: run["status"] for run in runs}


@each_program
@pytest.mark.parametrize("late", [False, True], ids=["named at the start", "named after the start"])
def test_live_and_in_its_replay(program, late):
    app = played(program, Manifest.auto(), late=late)
    assert statuses([{"agent": it.agent, "status": it.status} for it in app.verdicts]) == RUNS[program]
    assert statuses(check(otlp(app.spans), manifests=Manifest.auto())["runs"]) == RUNS[program]


@each_program
def test_in_a_file(program):
    assert statuses(check(otlp(played(program).spans), manifests=Manifest.auto())["runs"]) == RUNS[program]


def test_through_the_receiver():
    with Server("--auto") as server:
        traces = {}
        for program in RUNS:
            spans = played(program).spans
            traces[program] = {f"{each.context.trace_id:032x}" for each in spans}
            assert server.post(json.dumps(otlp(spans))).status == 200
        server.settle()
        runs = server.runs()
    assert {it: statuses([run for run in runs if run["trace_id"] in traces[it]]) for it in RUNS} == RUNS


def test_metrics_name_the_parents_and_the_tools_up_to_a_bound(monkeypatch):
    monkeypatch.setattr(metrics, "PARENT_NAMES", 2)
    monkeypatch.setattr(metrics, "TOOL_NAMES", 1)

    def three_agents(app):
        for name in ("first", "second", "third"):
            with span(app, {"agent": name}):
                leaf(app, tool=f"tool of {name}", error=True)

    app = played(three_agents, Manifest.auto())
    assert app.counts("fanout.runs", "fanout.parent.name") == {"first": 1, "second": 1, "(other)": 1}
    assert app.counts("fanout.branch.gaps", "fanout.branch.id") == {"tool of first": 1, "(other)": 2}


def test_the_steps_of_a_graph_whose_own_span_is_lost_are_no_complete_runs():
    spans = played(a_crew_of_two_agents).spans
    (crew,) = (each for each in spans if each.name.startswith("Crew"))
    runs = check(otlp(each for each in spans if each is not crew), manifests=Manifest.auto())["runs"]
    assert [(run["reason"], run["status"]) for run in runs] == [("trace_broken", "inconclusive")] * 2


@pytest.mark.parametrize("fails", [False, True])
def test_a_run_is_not_complete_if_the_span_of_its_sub_agent_is_lost(fails):
    def a_lead_and_its_helper(app):
        with span(app, {"agent": "lead"}):
            with span(app, {"agent": "helper"}), span(app, {"span": "Step 1", "attributes": CHAIN, "error": fails}):
                leaf(app, chat={}, error=fails)
            leaf(app, chat={})

    spans = [each for each in played(a_lead_and_its_helper).spans if each.name != "invoke_agent helper"]
    runs = check(otlp(spans), manifests=Manifest.auto())["runs"]
    statuses = {run["agent"]: run["status"] for run in runs}
    assert statuses == {"lead": "inconclusive", "Step 1": "fail" if fails else "inconclusive"}


@pytest.mark.parametrize(("tools", "words"), [([], "unchecked without a manifest"), (["search"], "that ran finished")])
def test_a_run_without_requests_says_what_was_checked(tools, words):
    def an_agent(app):
        with span(app, {"agent": "lead"}):
            leaf(app, chat={})
            for tool in tools:
                leaf(app, tool=tool)

    (run,) = check(otlp(played(an_agent).spans), manifests=Manifest.auto())["runs"]
    assert run["state"] == "complete"
    assert words in run["summary"]


@pytest.mark.parametrize("given", [{}, {"prompt": "go"}])
def test_only_a_run_that_lacks_the_models_input_is_told_to_record_it(given):
    def an_agent(app):
        with span(app, {"agent": "lead"}):
            leaf(app, chat={"c1": "wikipedia"}, **given)

    (run,) = check(otlp(played(an_agent).spans), manifests=Manifest.auto())["runs"]
    assert run["reason"] == "call_ambiguous"
    assert ("record the model's next input" in run["summary"]) == (not given)
