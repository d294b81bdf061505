"""Genkit, any-agent and Monocle. The spans are written here, in the shapes that those projects record."""

import json

import pytest

from otel_fanout.testing import check
from tests.support import document, manifest, pairs, raw_span

MS = 10**6
ERROR = {"status": {"code": 2}}


def span(id, parent, name, start, end, attributes, **more):
    return raw_span(id, parent, name, start * MS, end * MS, attributes, **more)


def genkit(ran, failing=None, scope="genkit-tracer"):
    def action(subtype, name, given, returned):
        own = {"genkit:type": "action", "genkit:metadata:subtype": subtype, "genkit:name": name}
        content = {"genkit:input": json.dumps(given), "genkit:output": json.dumps(returned)}
        return own | content | {"genkit:state": "error" if name == failing else "success"}

    asking = {"role": "model", "content": [{"toolRequest": {"name": it, "ref": it, "input": {}}} for it in "ab"]}
    replies = {"role": "tool", "content": [{"toolResponse": {"name": it, "ref": it, "output": 1}} for it in ran]}
    answer = {"message": {"role": "model", "content": [{"text": "done"}]}}
    spans = [
        span(1, None, "research", 1, 99, action("flow", "research", None, "done")),
        span(2, 1, "generate", 4, 98, {"genkit:type": "util", "genkit:name": "generate"}),
        span(3, 2, "model", 5, 9, action("model", "model", {"messages": []}, {"message": asking})),
        span(4, 2, "model", 60, 70, action("model", "model", {"messages": [asking, replies]}, answer)),
        *(span(id, 2, it, 20, 40, action("tool", it, {"q": it}, {"hits": 1})) for id, it in enumerate(ran, 5)),
    ]
    return document(*spans, scope=scope)


def any_agent(ran, failing=None, scope="any_agent"):
    def model(output):
        return {"gen_ai.operation.name": "call_llm", "gen_ai.output": output}

    def tool(id, name):
        own = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        content = {"gen_ai.tool.args": json.dumps({"q": name}), "gen_ai.output": '{"hits": 1}'}
        return span(id, 1, f"execute_tool {name}", 20, 40, own | content, **(ERROR if name == failing else {}))

    spans = [
        span(1, None, "agent", 1, 99, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "research"}),
        span(2, 1, "call_llm", 5, 9, model(json.dumps([{"tool.name": it, "tool.args": "{}"} for it in "ab"]))),
        span(3, 1, "call_llm", 60, 70, model("Both are done.")),
        span(4, 1, "call_llm", 71, 80, model('[{"name": "a", "content": "the answer, as JSON"}]')),
        *(tool(id, name) for id, name in enumerate(ran, 5)),
    ]
    return document(*spans, scope=scope)


def monocle(ran, failing=None, scope="monocle_apptrace"):
    def typed(kind, name="openai"):
        return {
            "monocle_apptrace.version": "0.7.0",
            "span.type": kind,
            "entity.1.name": name,
            "workflow.name": "research",
        }

    def tool(id, name):
        events = [
            {"name": "data.input", "attributes": pairs({"input": json.dumps({"q": name})})},
            {"name": "data.output", "attributes": pairs({"response": '{"hits": 1}'})},
        ]
        more = ERROR if name == failing else {}
        return span(id, 2, "Tool.run", 20, 40, typed("agentic.tool.invocation", name), events=events, **more)

    spans = [
        span(1, None, "Runner.run", 1, 99, typed("agentic.turn")),
        span(2, 1, "Agent.run", 4, 98, typed("agentic.invocation", "lead")),
        span(3, 2, "Completions.create", 5, 9, typed("inference")),
        *(tool(id, name) for id, name in enumerate(ran, 5)),
    ]
    return document(*spans, scope=scope)


def verdict(trace, *manifests):
    (run,) = check(trace, manifests=list(manifests), auto=not manifests)["runs"]
    return run["status"], run["reason"]


@pytest.mark.parametrize("scope", [{}, {"scope": ""}])
@pytest.mark.parametrize("dialect", [genkit, any_agent])
def test_the_calls_that_the_model_asked_for_are_owed(dialect, scope):
    assert verdict(dialect("ab", **scope)) == ("pass", "covered")
    assert verdict(dialect("a", **scope)) == ("fail", "request_dropped")
    assert verdict(dialect("ab", failing="b", **scope))[0] == "fail"


def test_monocle_shows_failures_but_not_what_was_asked_for():
    (run,) = check(monocle("ab"), auto=True)["runs"]
    assert (run["agent"], run["status"], run["reason"]) == ("research", "inconclusive", "content_unavailable")
    assert "list the tools in a manifest" in run["summary"]
    assert verdict(monocle("ab", failing="b"))[0] == "fail"


@pytest.mark.parametrize("dialect", [genkit, any_agent, monocle])
def test_a_manifest_finds_the_tools_with_their_arguments_and_results(dialect):
    def expecting(hits):
        branches = ({"id": it, "expect": f"args.q == '{it}' && result.hits == {hits}"} for it in "ab")
        return manifest(*branches, proof="status", parent={"agent": "research"})

    assert verdict(dialect("ab"), expecting(1)) == ("pass", "covered")
    assert verdict(dialect("ab"), expecting(2))[0] == "fail"
    assert verdict(dialect("a"), expecting(1)) == ("fail", "required_missing")
