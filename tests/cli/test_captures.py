"""Real traces of scripted agents, against what their tools' bodies really did."""

import copy
import json
import lzma
from collections import defaultdict
from pathlib import Path

import pytest

from otel_fanout import Manifest
from otel_fanout._dialects.content import without_content
from otel_fanout._dialects.conversation import read_model_call
from otel_fanout._dialects.reading import read_record
from otel_fanout._sources.files.formats import read_content
from tests.dialects.models import requests_of
from tests.replay.exports import BACKENDS, WITHOUT_SCOPE, spans_of

with lzma.open(Path(__file__).parents[1] / "data/dialects.jsonl.xz") as file:
    CAPTURES = {capture["name"]: capture for capture in map(json.loads, file)}

AUTO = json.loads(Manifest.auto().to_json())
HEALTHY = [name for name, capture in CAPTURES.items() if capture["right"]["state"] == ["complete"]]


def named(*words):
    return [name for name in CAPTURES if any(word in name for word in words)]


@pytest.fixture
def judge(cli, tmp_path):
    """Gives the runs of each capture. Captures that share a manifest are checked in one command."""

    def run(names, export=json.dumps, manifest=None):
        batches = defaultdict(list)
        for name in names:
            capture = CAPTURES[name]
            (tmp_path / f"{name}.json").write_text(export(capture["trace"]))
            # A client's own spans have the same ids as in the whole trace.
            batches[json.dumps(manifest or capture["manifest"]), "client_only" in name].append(name)
        runs = {name: [] for name in names}
        for (text, _), batch in batches.items():
            name_of = {span["traceId"]: name for name in batch for span, _, _ in spans_of(CAPTURES[name]["trace"])}
            files = [f"{name}.json" for name in batch]
            _, out, err = cli("check", *files, "-m", text.encode(), "--format", "json")
            assert not err
            for found in json.loads(out)["runs"]:
                runs[name_of[found["trace_id"]]].append(found)
        return runs

    return run


def outcomes(runs):
    return [(run["state"], run["reason"], run["overlap"]["status"]) for run in runs]


def is_right(name, runs):
    right = CAPTURES[name]["right"]
    return bool(runs) and all(
        state in right["state"] and overlap in (right["overlap"] or [overlap]) for state, _, overlap in outcomes(runs)
    )


def is_falsely_green(name, runs):
    right = CAPTURES[name]["right"]
    return any(
        (state == "complete" and state not in right["state"])
        or (overlap == "pass" and overlap not in (right["overlap"] or [overlap]))
        for state, _, overlap in outcomes(runs)
    )


def test_every_capture_gets_a_right_verdict(judge):
    assert {name: outcomes(runs) for name, runs in judge(CAPTURES).items() if not is_right(name, runs)} == {}


@pytest.mark.parametrize("export", WITHOUT_SCOPE)
def test_an_export_that_lost_the_scope_turns_nothing_green(judge, export):
    found = judge(CAPTURES, WITHOUT_SCOPE[export])
    assert {name: outcomes(runs) for name, runs in found.items() if is_falsely_green(name, runs)} == {}
    # Only its scope tells that Semantic Kernel's `kit-docs` is the tool `docs`.
    healthy = set(HEALTHY) - set(named("semantic_kernel-builtin-"))
    assert {name: outcomes(found[name]) for name in healthy if found[name][0]["state"] != "complete"} == {}


def test_langfuse_turns_nothing_green_that_attributes_or_a_status_show(judge):
    # It keeps no events, and they alone show a cancellation of LlamaIndex's steps.
    found = judge(set(CAPTURES) - set(named("builtin-cancel", "workflow-openinference-cancel")), BACKENDS["langfuse"])
    assert {name: outcomes(runs) for name, runs in found.items() if is_falsely_green(name, runs)} == {}


def spans(name):
    return list(read_content(json.dumps(CAPTURES[name]["trace"]).encode()))


def has_requests(name):
    return any(requests_of(span) for span in spans(name) if read_record(span).model)


def has_reply(name, tool):
    calls = [read_model_call(span) for span in spans(name) if read_record(span).model]
    ids = {request.call_id for call in calls for request in call.requests or () if request.tool == tool}
    return any(reply.call_id in ids or reply.tool == tool for call in calls for reply in call.replies or ())


WITH_REQUESTS = [name for name in CAPTURES if has_requests(name)]


def test_auto_raises_no_false_alarm(judge):
    wrong = {}
    for name, runs in judge(HEALTHY, manifest=AUTO).items():
        expected = {"covered"} if name in WITH_REQUESTS else {"covered", "content_unavailable"}
        if not {run["reason"] for run in runs} <= expected or (name in WITH_REQUESTS and not runs):
            wrong[name] = outcomes(runs)
    assert wrong == {}


def test_auto_catches_every_call_that_did_not_succeed(judge):
    # In `skip`, the model itself left the tool out. The other two agents finished after their caller had given up.
    names = set(CAPTURES) - {*HEALTHY, *named("-skip", "smolagents-openinference-cancel", "_events-cancel")}
    found = judge(names, manifest=AUTO)
    assert {name for name, runs in found.items() if any(run["state"] == "complete" for run in runs)} == set()
    assert all(found[name] for name in names if name in WITH_REQUESTS)


def test_a_reply_without_its_span_answers_the_request_but_covers_no_branch(judge):
    def without_the_tool_code(trace):
        trace = copy.deepcopy(trace)
        found = read_content(json.dumps(trace).encode())
        dropped = {f"{span.id:016x}" for span in found if read_record(span).tool == "code"}
        for scoped in (scoped for part in trace["resourceSpans"] for scoped in part["scopeSpans"]):
            scoped["spans"] = [span for span in scoped["spans"] if span["spanId"] not in dropped]
        return json.dumps(trace)

    names = set(WITH_REQUESTS) & set(named("-healthy", "-async"))
    found = judge(names, without_the_tool_code, AUTO)
    assert len(found) >= 20
    for name, runs in found.items():
        assert runs[0]["reason"] == ("covered" if has_reply(name, "code") else "request_dropped"), name
    for name, runs in judge(names, without_the_tool_code).items():
        assert runs[0]["reason"] == ("call_ambiguous" if has_reply(name, "code") else "required_missing"), name


@pytest.mark.parametrize(
    ("setups", "key", "result"),
    [
        (("js-vercel", "js-mastra", "js-mcp", "js-openai"), "args.query", "docs ok"),
        (("py-pydantic_ai", "py-strands", "py-langgraph-traceloop", "py-openai_agents-openinf"), "args.q", "docs ok"),
        (("agno-openinf", "crewai-", "dspy-openinf", "llamaindex-openinf", "smolagents"), "args.q", "found"),
        (("mcp_pydantic_ai", "mcp_openai_agents-openinference"), "args.q", "found"),
        # OpenInference records LangChain's only argument without its name.
        (("langgraph_openinference", "langgraph-openinference"), None, "docs ok"),
    ],
)
def test_expectations_and_keys_come_from_recorded_attributes(judge, setups, key, result):
    names = set(named(*setups)) & set(named("-healthy", "-async")) & set(HEALTHY)
    assert len(names) >= len(setups)
    for expected, reason in [(result, "covered"), ("something else", "check_failed")]:
        terms = {"id": "docs", "expect": f"result == '{expected}'"}
        keyed = {"key": key, "items": ["retries" if key == "args.query" else "x"]} if key else {}
        manifest = {"name": "m", "deadline": "2m", "required": [terms | keyed]}
        found = judge(names, manifest=manifest)
        assert {name for name, runs in found.items() if reason not in {run["reason"] for run in runs}} == set()


def test_dropping_the_content_changes_no_record_and_keeps_no_prompt_or_result():
    for name in CAPTURES:
        for span in spans(name):
            bare = without_content(span)
            record = read_record(span)
            assert read_record(bare) == record
            assert not record.model or requests_of(bare) == requests_of(span)
            assert not any(
                word in str(bare.attributes) for word in ("retries", "docs ok", "found", '"q"', "tool broke")
            )
