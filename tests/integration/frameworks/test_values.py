"""`args` and `result` are the same plain data from an integration as from the spans that the framework records."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import suppress

import pydantic
import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from otel_fanout import allows
from otel_fanout.testing import check

from .bodies import until
from .stage import manifest, outcome
from .test_scenarios import COMPLETE

pytestmark = pytest.mark.only(
    "pydantic_ai", "openai_agents", "llama_index", "langgraph", "strands", "google_adk", "agent_framework"
)

SENT = {"id": 1234567890123456789, "failed": {101: "x", 102: "x", 103: "x"}}
PLAIN = "result.id > 0 && size(result.failed) == 3 && result.failed['101'] == 'x'"

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
OFFICIAL = "langgraph-otel", "llama_index-otel", "openai_agents-otel"
"""They read that variable only when they are set up, so their tests with content run in a process of their own."""
with_content = pytest.mark.lacking(*(() if CAPTURE in os.environ else OFFICIAL))


def returning(value):
    async def docs(query: str) -> object:
        """Looks something up."""
        return value

    return docs


def from_spans_alone(stage, owed):
    """Return the outcome that `check` finds in the spans once everything that the processor wrote is taken off."""
    document = MessageToDict(encode_spans(stage.exporter.get_finished_spans()))
    for span in (span for part in document["resourceSpans"] for scope in part["scopeSpans"] for span in scope["spans"]):
        span["attributes"] = [each for each in span.get("attributes", ()) if not each["key"].startswith("fanout.")]
        span["events"] = [each for each in span.get("events", ()) if not each["name"].startswith("fanout.")]
    [run] = check(document, manifests=owed.replace(parent={"span": "run"}))["runs"]
    return run["state"], run["reason"]


@pytest.fixture
def recording(stage, monkeypatch, pytestconfig):
    """Switch content capture on, as far as that can be done once the instrumentation is set up."""
    monkeypatch.setenv(CAPTURE, "SPAN_ONLY")
    monkeypatch.setenv("ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS", "true")
    if pytestconfig.getoption("setup") == "agent_framework":
        monkeypatch.setattr("agent_framework.observability.OBSERVABILITY_SETTINGS.enable_sensitive_data", True)
    return stage


def test_integer_keys_and_a_large_id_are_plain_data(stage):
    owed = manifest([{"id": "docs", "expect": PLAIN}])
    assert outcome(stage.play(owed, stage.lead([returning(SENT)], ["docs"], content=False).run)) == COMPLETE


@with_content
@pytest.mark.lacking("llama_index-builtin", "llama_index-openinference")  # their spans hold no content here
@pytest.mark.parametrize(
    ("value", "expect"),
    [
        (json.loads(json.dumps(SENT)), PLAIN),
        (json.dumps(SENT), PLAIN),
        ("found", "result == 'found'"),
        (["a", "b"], "result == ['a', 'b']"),
        (7, "result == 7"),
    ],
    ids=["object", "json_text", "text", "list", "number"],
)
def test_a_result_is_the_same_live_and_in_a_file(recording, value, expect):
    owed = manifest([{"id": "docs", "expect": expect}])
    assert outcome(recording.play(owed, recording.lead([returning(value)], ["docs"]).run)) == COMPLETE
    assert from_spans_alone(recording, owed) == COMPLETE


@pytest.mark.lacking("llama_index", "google_adk")  # they pass the model's text to the tool as it is
def test_two_spellings_of_one_argument_are_one_key(stage):
    refunded = []

    async def refund(query: int) -> str:
        """Refunds an order."""
        if allows("refund"):
            refunded.append(query)
        return "done"

    owed = manifest([{"id": "refund", "key": "args.query", "items": [42], "max_calls": 1}], proof="status")
    verdict = stage.play(owed, stage.lead([refund], ["refund:0042"], ["refund:42"], content=False).run)
    assert (refunded, outcome(verdict)) == ([42], COMPLETE)


@pytest.mark.lacking("llama_index", "google_adk")
def test_a_call_that_waited_for_approval_keeps_its_key(stage, request):
    async def refund(query: int) -> str:
        """Refunds an order."""
        return "done"

    owed = manifest([{"id": "refund", "key": "args.query"}], proof="status")
    lead = stage.lead([refund], ["refund:0042"], approval="refund")

    async def main():
        await stage.under(owed, lead.run, request.node.name)
        assert stage.verdict().state == "waiting"
        await stage.under(owed, lambda: lead.answer(True), request.node.name)

    asyncio.run(main())
    assert outcome(stage.verdict()) == COMPLETE


@pytest.mark.only("pydantic_ai")
def test_the_fields_of_a_tools_only_parameter_are_its_arguments(stage):
    class Order(pydantic.BaseModel):
        query: int

    async def refund(order: Order) -> str:
        """Refunds an order."""
        return "done"

    owed = manifest([{"id": "refund", "expect": "args == {'query': 42}"}])
    assert outcome(stage.play(owed, stage.lead([refund], ["refund:0042"]).run)) == COMPLETE


@with_content
@pytest.mark.only("langgraph")
def test_a_command_gives_its_message_to_the_model_live_and_in_a_file(recording):
    from langchain.tools import ToolRuntime
    from langchain_core.messages import ToolMessage
    from langgraph.types import Command

    async def docs(query: str, runtime: ToolRuntime) -> Command:
        """Updates the graph's state."""
        return Command(update={"messages": [ToolMessage("found", tool_call_id=runtime.tool_call_id)]})

    owed = manifest([{"id": "docs", "expect": "result == 'found'"}])
    assert outcome(recording.play(owed, recording.lead([docs], ["docs"]).run)) == COMPLETE
    assert from_spans_alone(recording, owed) == COMPLETE


@with_content
@pytest.mark.only("llama_index-otel")
def test_a_tool_that_cancel_run_cut_short_is_no_success_in_a_file(stage):
    from workflows.errors import WorkflowCancelledByUser

    async def work():
        handler = stage.lead([stage.bodies.tool("docs", "hanging", proof=None)], ["docs"]).start()
        await until(lambda: stage.bodies.started)
        await handler.cancel_run()
        with suppress(WorkflowCancelledByUser):
            await handler

    assert not stage.play(owed := manifest(["docs"], proof="status"), work).ok
    assert from_spans_alone(stage, owed) == ("unverified", "ending_unseen")


@pytest.mark.only(*OFFICIAL)
def test_the_official_instrumentations_with_content(pytestconfig):
    command = [
        sys.executable,
        "-m",
        "pytest",
        __file__,
        f"--setup={pytestconfig.getoption('setup')}",
        "-k",
        "in_a_file",
    ]
    done = subprocess.run(command, env=os.environ | {CAPTURE: "SPAN_ONLY"}, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
