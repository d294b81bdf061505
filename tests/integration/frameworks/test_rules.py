"""Rules over arguments, results and the model's requests, where the application records no content."""

import asyncio
import json

import pytest
from opentelemetry import trace

from otel_fanout import Manifest, digest

from .script import Script
from .stage import THREE, manifest, outcome
from .test_scenarios import COMPLETE, FAILED

pytestmark = pytest.mark.only(
    "pydantic_ai", "openai_agents", "llama_index", "langgraph", "strands", "google_adk", "agent_framework"
)
# These record content unless a whole process is told not to, as in test_processes.py.
without_content = pytest.mark.lacking("langgraph-openinference", "langgraph-traceloop", "strands")

MARKER = "s3cret-marker"
ASKED = Manifest(name="asked", deadline="2m", requested_calls=True)


async def docs(query: str) -> dict[str, object]:
    """Answers with an object."""
    return {"query": query, "hits": 0 if query == "none" else 2, "error": "quota" if query == "error" else None}


def code(query: str) -> str:
    """Answers with JSON text, on a thread."""
    return json.dumps({"hits": 2})


def play(stage, owed, tools, *turns, **options):
    verdict = stage.play(owed, stage.lead(tools, *turns, content=False, **options).run)
    spans = stage.exporter.get_finished_spans()
    written = [value for span in spans for key, value in span.attributes.items() if key.startswith("fanout.")]
    assert MARKER not in f"{written} {verdict}"
    return verdict


@pytest.mark.parametrize(("query", "expected"), [(MARKER, COMPLETE), ("none", ("unverified", "check_failed"))])
@without_content
def test_expect_checks_a_result_against_its_arguments(stage, query, expected):
    branches = [
        {"id": "docs", "expect": "result.hits > 0 && result.query == args.query"},
        {"id": "code", "expect": "result.hits == 2"},
    ]
    assert outcome(play(stage, manifest(branches), [docs, code], [f"docs:{query}", "code"])) == expected
    digests = {span.attributes.get("fanout.evidence.digest") for span in stage.exporter.get_finished_spans()}
    assert digest({"hits": 2}) in digests


@pytest.mark.parametrize(("calls", "missing"), [(["docs:a", "docs:b"], ()), (["docs:a", f"docs:{MARKER}"], ("docs",))])
@without_content
def test_key_tells_calls_apart(stage, calls, missing):
    owed = manifest([{"id": "docs", "key": "args.query", "items": ["a", "b"]}], proof="status")
    verdict = play(stage, owed, [docs], calls)
    assert (verdict.ok, verdict.missing) == (not missing, missing)


def test_a_call_with_bad_arguments_is_made_up_for_by_a_good_one(stage):
    owed = manifest([{"id": "docs", "expect": "result.hits > 0", "authority": "last_attempt"}])
    assert outcome(play(stage, owed, [docs], ["docs:?"], ["docs:a"])) == COMPLETE


@pytest.mark.lacking("agent_framework")  # it rejects them before the call has a span
def test_a_call_with_bad_arguments_has_its_key_too(stage):
    async def docs(query: str, page: int) -> str:
        """The model leaves out the page."""

    owed = manifest([{"id": "docs", "key": "args.query", "items": ["a"]}], proof="status")
    assert outcome(play(stage, owed, [docs], ["docs:a"])) == FAILED


@pytest.mark.parametrize(("query", "expected"), [("fine", COMPLETE), ("error", ("unverified", "error_result"))])
@pytest.mark.lacking("google_adk")  # it takes such a result for a failure itself
def test_an_error_that_is_returned_as_a_value_is_no_success(stage, query, expected):
    assert outcome(play(stage, manifest(["docs"], proof="status"), [docs], [f"docs:{query}"])) == expected


@pytest.mark.lacking("llama_index")
@pytest.mark.parametrize("content", [False, True])
@pytest.mark.lacking("langgraph", "strands", "agent_framework")  # a call that is answered for has no span
def test_a_guards_answer_does_not_meet_an_expectation_for_the_tool(stage, content):
    lead = stage.lead([docs], ["docs"], guarded="docs", reworded=True, content=content)
    assert outcome(stage.play(manifest([{"id": "docs", "expect": "result != ''"}]), lead.run)) == FAILED


@pytest.mark.parametrize("content", [False, True])
@pytest.mark.parametrize(
    ("turns", "fails", "expected"),
    [
        ([], 0, COMPLETE),
        ([["docs:a", "docs:b"], ["docs:c"]], 0, COMPLETE),
        ([["docs:a", "docs:b"]], 1, FAILED),
        ([["docs:a"], ["docs:a"]], 1, COMPLETE),
    ],
    ids=["no_calls", "served", "failed", "asked_again"],
)
def test_the_calls_that_the_model_asked_for_are_owed(stage, turns, fails, expected, content):
    lead = stage.lead([stage.bodies.tool("docs", fails=fails, proof=None)], *turns, content=content)
    verdict = stage.play(ASKED, lead.run)
    assert outcome(verdict) == expected, str(verdict)


@pytest.mark.only("openai_agents", "llama_index-otel")
def test_a_model_span_without_content_beside_the_frameworks_leaves_no_doubt(stage):
    def model_client(calls):
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.response.finish_reasons": ["tool_calls"]}
        trace.get_tracer("client").start_span("chat", attributes=attributes).end()

    assert outcome(play(stage, ASKED, [docs], ["docs"], ["docs"], on_plan=model_client)) == COMPLETE


def test_a_sub_agents_requests_are_its_own(stage):
    helper = Script("helper", stage.tools(proof=None), [THREE], content=False)
    assert outcome(play(stage, ASKED, [docs], ["docs", "helper"], helpers=[helper])) == COMPLETE


@pytest.mark.lacking("llama_index")
def test_requests_are_seen_in_a_stream(stage):
    lead = stage.lead([stage.bodies.tool("docs", fails=1)], ["docs"], content=False)

    async def read():
        async for _ in lead.stream():
            pass

    assert outcome(stage.play(ASKED, read)) == FAILED


@pytest.mark.lacking("llama_index")
def test_a_handoff_is_not_owed(stage):
    second = Script("second", [code], [["code"]], content=False)
    assert outcome(play(stage, ASKED, [docs], ["docs"], successor=second)) == COMPLETE


@pytest.mark.lacking("llama_index")
@pytest.mark.parametrize("approved", [True, False])
def test_a_request_that_needs_approval_waits(stage, request, approved):
    lead = stage.lead([docs, code], ["docs", "code"], approval="code", content=False)

    async def main():
        await stage.under(ASKED, lead.run, request.node.name)
        assert stage.verdict().state == "waiting"
        await stage.under(ASKED, lambda: lead.answer(approved), request.node.name)

    asyncio.run(main())
    assert stage.verdict().ok == approved
