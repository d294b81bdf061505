"""Plans, and an agent's `args` and `result`, where the application records no content."""

import pytest

from .script import Script
from .stage import manifest, outcome
from .test_rules import MARKER, docs, play
from .test_scenarios import COMPLETE

pytestmark = pytest.mark.only(
    "pydantic_ai", "openai_agents", "llama_index", "langgraph", "strands", "google_adk", "agent_framework"
)
MISSING = ("false_complete", "required_missing")


async def plan(query: str) -> dict[str, object]:
    """Lists two topics."""
    return {"topics": ["first", MARKER]}


@pytest.mark.parametrize(("second", "expected"), [(MARKER, COMPLETE), ("other", MISSING)])
def test_a_tools_result_is_the_plan(stage, second, expected):
    planned = {"id": "docs", "key": "args.query", "items": {"from": "plan", "value": "result.topics"}}
    lead = stage.lead([plan, docs], ["plan"], ["docs:first", f"docs:{second}"], content=False)
    verdict = stage.play(manifest(["plan", planned], proof="status"), lead.run)
    assert (outcome(verdict), MARKER in verdict.feedback()) == (expected, expected == MISSING)
    spans = stage.exporter.get_finished_spans()
    assert MARKER not in str([value for span in spans for key, value in span.attributes.items() if "fanout" in key])


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("result == 'done'", MISSING),
        ("result.contains('sent')", COMPLETE),
        ("args == 'go'", MISSING),
        ("args == 'stop'", COMPLETE),
    ],
)
def test_what_was_said_makes_a_branch_owed(stage, when, expected):
    owed = manifest([{"id": "send", "when": {"value": when}}], proof="status")
    assert outcome(play(stage, owed, [docs], ["docs:x"])) == expected


@pytest.mark.parametrize(("answer", "expected"), [("done", COMPLETE), ("other", ("unverified", "check_failed"))])
@pytest.mark.only("pydantic_ai", "openai_agents", "strands", "google_adk", "agent_framework", "llama_index-otel")
def test_an_agent_has_its_prompt_and_its_answer(stage, answer, expected):
    helper = {"id": "h", "agent": "helper", "key": "args", "items": ["go"], "expect": f"result.trim() == '{answer}'"}
    helpers = [Script("helper", [docs], [["docs:x"]], content=False)]
    assert outcome(play(stage, manifest([helper]), [], ["helper:go"], helpers=helpers)) == expected
