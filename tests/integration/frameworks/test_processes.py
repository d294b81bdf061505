"""The integrations of four frameworks, where a whole process is set up in some way: its order, or no content."""

import json
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from .test_examples import ROOT, output_of

pytestmark = pytest.mark.only("langgraph", "strands", "google_adk", "agent_framework")

START = """
import asyncio, json, logging
from importlib import import_module
from opentelemetry import trace
from opentelemetry.sdk.trace import ConcurrentMultiSpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from otel_fanout import FanoutProcessor, Manifest, fan_out
from tests.integration.frameworks.script import Script

exporter, logged, handler = InMemorySpanExporter(), [], logging.Handler()
handler.emit = lambda record: logged.append(record.getMessage())
logging.getLogger("otel_fanout").addHandler(handler)
logging.getLogger("otel_fanout").propagate = False
pool = ConcurrentMultiSpanProcessor() if pooled else None
provider = TracerProvider(active_span_processor=pool, shutdown_on_exit=False)
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)

async def docs(query: str) -> dict:
    "Answers with an object."
    return {"query": query, "error": "quota" if query == "error" else None}

def add_processor():
    provider.add_span_processor(FanoutProcessor())

def build(*turns, **options):
    adapter = import_module("tests.integration.frameworks.adapters." + framework)
    if not hasattr(build, "instrumented"):
        build.instrumented = adapter.instrument(instrumentation)
    return adapter.Lead(Script("lead", [docs], list(turns), **options))

def play(lead, **keys):
    with fan_out(Manifest(name="m", deadline="1m", **keys)) as run:
        asyncio.run(lead.run())
        return run.verdict().reason

def play_a_pause(lead):
    return play(lead, required=[{"id": "lead", "agent": "lead"}], proof="status")
"""
NO_CONTENT = {
    "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS": "false",
    "OPENINFERENCE_HIDE_INPUTS": "true",
    "OPENINFERENCE_HIDE_OUTPUTS": "true",
    "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_unredacted_attributes=",
    "TRACELOOP_TRACE_CONTENT": "false",
}


@pytest.fixture
def play(pytestconfig):
    """The `result` of a program, and what the library logged."""
    framework, _, instrumentation = pytestconfig.getoption("setup").partition("-")

    def play(steps, launcher=(), pooled=False, **variables):
        head = f"framework, instrumentation, pooled = {framework!r}, {instrumentation!r}, {pooled}"
        program = f"{head}{START}{dedent(steps)}\nprint(json.dumps([result, logged]))"
        return json.loads(output_of(*launcher, sys.executable, "-c", program, cwd=ROOT, **variables))

    return play


PAUSING = "lead = build(['docs'], approval='docs')"


@pytest.mark.parametrize(
    ("steps", "pooled"),
    [(f"{PAUSING}; add_processor()", False), (f"add_processor(); {PAUSING}", True)],
    ids=["built_first", "processors_on_a_pool"],
)
def test_a_pause_is_seen_however_the_program_is_set_up(play, steps, pooled):
    assert play(f"{steps}; result = play_a_pause(lead)", pooled=pooled) == ["required_missing", []]


@pytest.mark.only("langgraph", "strands")  # their environments have the launcher
def test_it_is_seen_under_opentelemetry_instrument(play):
    launcher = [Path(sys.executable).with_name("opentelemetry-instrument")]
    steps = f"{PAUSING}; result = play_a_pause(lead)"
    assert play(steps, launcher, OTEL_FANOUT_MANIFESTS="examples/no_code/manifests") == ["required_missing", []]


@pytest.mark.only("langgraph")
def test_a_handled_error_is_seen_with_processors_on_a_pool(play):
    steps = """
        from langchain_core.tools import StructuredTool
        add_processor(); build()
        tool, result = StructuredTool.from_function(coroutine=docs, handle_validation_error=True), []
        for arguments in ({}, {"query": "q"}):
            with fan_out(Manifest(name="m", deadline="1m", required=["docs"], proof="status")) as run:
                asyncio.run(tool.ainvoke(arguments))
                result.append(run.verdict().reason)
    """
    assert play(steps, pooled=True) == [["required_failed", "covered"], []]


@pytest.mark.only("langgraph-openinference")
def test_an_instrumentation_that_is_only_imported_prints_nothing(play):
    steps = """
        import openinference.instrumentation.langchain
        add_processor()
        build.instrumented = True
        asyncio.run(build(["docs"]).run())
        result = "quiet"
    """
    assert play(steps) == ["quiet", []]


def test_a_framework_that_has_changed_is_logged_once_and_fails_closed(play):
    steps = """
        import wrapt
        def moved(*_):
            raise AttributeError("moved")
        lead = build(["docs"])
        wrapt.wrap_function_wrapper = moved
        add_processor()
        result = play(lead, required=["docs"], proof="status")
    """
    result, logged = play(steps)
    assert result == "ending_unseen"
    assert logged
    assert len(set(logged)) == len(logged)
    assert all("cannot attach" in line for line in logged)


def test_rules_need_no_recorded_content(play, pytestconfig):
    steps = """
        add_processor()
        checked = [{"id": "docs", "expect": "result.query == args.query && args.query != 'wrong'"}]
        keyed = [{"id": "docs", "key": "args.query", "items": ["a", "b"], "proof": "status"}]
        result = [
            play(build(["docs:s3cret"]), required=checked),
            play(build(["docs:wrong"]), required=checked),
            play(build(["docs:a", "docs:b"]), required=keyed),
            play(build(["docs:a", "docs:s3cret"]), required=keyed),
            play(build(["docs:error"]), required=["docs"], proof="status"),
            play(build(["docs:s3cret", "docs:b"]), requested_calls=True),
            play(build(["docs"], approval="docs"), requested_calls=True),
        ]
        leaks = [span.to_json() for span in exporter.get_finished_spans() if "s3cret" in span.to_json()]
        assert not leaks, leaks[0]
    """
    # ADK itself takes such a result for an error.
    error = "required_failed" if pytestconfig.getoption("setup") == "google_adk" else "error_result"
    reasons = ["covered", "check_failed", "covered", "required_missing", error, "covered", "request_dropped"]
    assert play(steps, **NO_CONTENT) == [reasons, []]


def test_the_models_plan_is_the_manifest_of_each_outermost_agent(play):
    steps = """
        verdicts = []
        provider.add_span_processor(FanoutProcessor(Manifest.auto(), on_verdict=verdicts.append))
        helper = Script("helper", [docs], [["docs:a"]])
        for lead in (
            build(["docs:a", "docs:b", "helper"], helpers=[helper]),
            build(["docs:a", "docs:?"]),
            build(["docs"], approval="docs"),
        ):
            asyncio.run(lead.run())
        result = [verdict.state for verdict in verdicts]
    """
    states, logged = play(steps, **NO_CONTENT)
    # Some frameworks reject bad arguments before the call has a span.
    assert states in (["complete", "incomplete", "waiting"], ["complete", "false_complete", "waiting"])
    assert not logged
