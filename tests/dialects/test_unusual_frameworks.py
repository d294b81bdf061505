"""Frameworks that bend the conventions: spans without an operation, merged requests, and spans made after the work."""

import asyncio
import json
import time

import pytest
from opentelemetry.context import get_current

from otel_fanout._cli.main import main
from otel_fanout._dialects.content import without_content
from otel_fanout._model.span import Span
from otel_fanout.testing import check
from tests.dialects.conversations import Call, Reply, conventions, flat_openinference
from tests.support import document, eventually, manifest, raw_span, tool_attributes

MS = 10**6
BEEAI = "openinference.instrumentation.beeai"
FAILED = {"status": {"code": 2}}
CALLS = [Call(f"c{number}", "kit_weather", {"city": number}) for number in range(3)]
REPLIES = [Reply(call, "sunny") for call in CALLS]
AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "lead"}


def span(id, above, start, end, attributes, name="span", **more):
    return raw_span(id, above, name, start * MS, end * MS, attributes, **more)


def judged(*spans, scope="app"):
    (run,) = check(document(span(1, None, 1, 900, AGENT), *spans, scope=scope), auto=True)["runs"]
    return run


def unlabelled_tool(call, name="OpenAIAugmentedLLM.lead.execute_tool_call", **more):
    return span(10, 1, 110, 200, {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.id}, name, **more)


ASK = span(2, 1, 10, 100, conventions(["go"], CALLS[:1]))
ANSWER = span(3, 1, 300, 400, conventions(["go", CALLS[:1], REPLIES[:1]], []))


@pytest.mark.parametrize(("ending", "reason"), [({}, "covered"), (FAILED, "required_failed")])
def test_the_tools_of_mcp_agent_are_known_without_an_operation(ending, reason):
    assert judged(ASK, unlabelled_tool(CALLS[0], **ending), ANSWER)["reason"] == reason


def test_an_approval_with_a_tools_name_and_a_calls_id_is_no_call_of_it():
    spans = document(span(1, None, 1, 900, AGENT), ASK, unlabelled_tool(CALLS[0], "approval"))
    assert check(spans, manifests=manifest(CALLS[0].name, proof="status"))["status"] != "pass"


def test_a_tool_of_mcp_agent_is_in_doubt_if_its_agent_never_went_back_to_the_model():
    assert judged(ASK, unlabelled_tool(CALLS[0]))["reason"] == "ending_unseen"


@pytest.mark.parametrize(("is_error", "reason"), [(False, "covered"), (True, "required_failed")])
def test_an_mcp_request_is_one_call_with_the_tool_that_has_its_servers_name_in_front(is_error, reason):
    request = {"mcp.method.name": "tools/call", "mcp.tool.name": "weather", "result.isError": is_error}
    run = judged(ASK, unlabelled_tool(CALLS[0]), span(11, 10, 120, 190, request), ANSWER)
    assert (run["reason"], run["overlap"]["peak"]) == (reason, 1)


def test_an_mcp_request_that_a_tool_retries_is_made_good():
    request = {"mcp.method.name": "tools/call", "mcp.tool.name": "weather"}
    requests = span(11, 10, 120, 130, request, **FAILED), span(12, 10, 140, 190, request)
    assert judged(ASK, unlabelled_tool(CALLS[0]), *requests, ANSWER)["reason"] == "covered"


@pytest.mark.parametrize("more", [{}, {"gen_ai.tool.call.arguments": "{}"}])
def test_a_handwritten_tool_need_not_be_followed_by_a_model_call(more):
    tool = span(10, 1, 110, 200, tool_attributes("a") | {"gen_ai.tool.type": "function"} | more)
    planning = [] if more else [span(2, 1, 10, 100, {"gen_ai.operation.name": "chat"})]
    spans = document(span(1, None, 1, 900, AGENT), *planning, tool, scope="app")
    assert check(spans, manifests=manifest("a", proof="status"))["status"] == "pass"


def test_a_sub_agent_of_mcp_agent_that_failed_is_owed():
    agent = {"gen_ai.agent.name": "hotels", "request_params.max_iterations": 10}
    run = judged(span(2, 1, 10, 100, conventions(["go"], [])), span(4, 1, 110, 200, agent, **FAILED))
    assert (run["reason"], run["findings"][0]["branch"]) == ("required_failed", "hotels")


@pytest.mark.parametrize(
    ("start", "instructions", "steps", "reason"),
    [
        (110, "hotels", ["go"], "covered"),
        (20, "hotels", ["go"], "call_ambiguous"),
        (110, "flights", ["go"], "call_ambiguous"),
        (110, "hotels", ["go", CALLS[:1], REPLIES[:1]], "call_ambiguous"),
    ],
    ids=["a retry", "at the same time", "other instructions", "other replies"],
)
@pytest.mark.parametrize("is_in_the_history", [False, True])
def test_a_siblings_model_call_is_no_retry(start, instructions, steps, reason, is_in_the_history):
    def chat(instructions, steps, is_in_the_history=is_in_the_history):
        attributes = conventions(steps, [])
        system = {"role": "system", "parts": [{"type": "text", "content": instructions}]}
        if not is_in_the_history:
            return attributes | {"gen_ai.system_instructions": json.dumps(system["parts"])}
        messages = [system, *json.loads(attributes["gen_ai.input.messages"])]
        return attributes | {"gen_ai.input.messages": json.dumps(messages)}

    failed = span(4, 1, 5, 101, {}), span(5, 4, 10, 100, chat("hotels", ["go"], True), **FAILED)
    other = span(6, 1, start - 1, 301, {}), span(7, 6, start, 300, chat(instructions, steps))
    assert judged(*failed, *other)["reason"] == reason


@pytest.mark.parametrize(
    ("tools", "reason"),
    [
        (["ResearchComplete"], "call_ambiguous"),
        (["task_done"], "call_ambiguous"),
        (["finish"], "call_ambiguous"),
        (["autocomplete"], "request_dropped"),
        (["complete_order"], "request_dropped"),
        (["finish", "search"], "request_dropped"),
    ],
)
def test_a_request_that_may_only_stop_the_loop_is_no_alarm(tools, reason):
    last = [Call(f"last{name}", name, {}) for name in tools]
    run = judged(
        span(2, 1, 5, 890, AGENT | {"gen_ai.agent.name": "helper"}), span(3, 2, 10, 100, conventions(["go"], last))
    )
    assert run["reason"] == reason
    assert ("--ignore" in run["summary"]) == (reason == "call_ambiguous")


@pytest.mark.parametrize(("step", "reason"), [("PydanticToolsParser", "call_ambiguous"), ("route", "request_dropped")])
def test_a_request_that_a_parser_turns_into_the_answer_is_no_alarm(step, reason):
    asked = span(3, 2, 10, 100, conventions(["go"], [Call("c", "Decision", {"buy": True})]))
    helper = span(2, 1, 5, 890, AGENT | {"gen_ai.agent.name": "helper"})
    assert judged(helper, asked, span(4, 2, 101, 102, {}, f"execute_task {step}"))["reason"] == reason


def test_the_advice_to_ignore_a_tool_is_not_extended_to_a_call_that_may_have_been_dropped():
    names = ("done", "search", "finish")
    asked = [
        span(2 + n, 1, 100 * n + 10, 100 * n + 90, conventions(["go"], [Call(it, it, {})]))
        for n, it in enumerate(names)
    ]
    summary = judged(*asked)["summary"]
    assert "(likewise 'finish')" in summary
    assert "search" not in summary


HANDOFFS = [Call("h1", "transfer_to_research_team", {}), Call("h2", "transfer_to_math", {})]


@pytest.mark.parametrize(
    ("agents", "answered", "reason"),
    [
        (["Research Team", "math"], 0, "covered"),
        ([], 2, "covered"),
        (["research_team", "MathAgent"], 0, "covered"),
        (["Research Team"], 0, "call_ambiguous"),
        ([], 1, "result_dropped"),
        ([], 0, "call_ambiguous"),
    ],
)
def test_each_of_several_handoffs_must_reach_its_agent(agents, answered, reason):
    tools = [span(10 + place, 1, 110, 111, tool_attributes(call.name)) for place, call in enumerate(HANDOFFS)]
    steps = [span(20 + place, 1, 120, 500, {}, name) for place, name in enumerate(agents)]
    replies = [Reply(call, "Transferred.") for call in HANDOFFS[:answered]]
    later = span(3, 1, 300, 400, conventions(["go", HANDOFFS[:answered], replies] if replies else ["go"], []))
    run = judged(span(2, 1, 10, 100, conventions(["go"], HANDOFFS)), *tools, *steps, later)
    assert run["reason"] == reason
    assert ("'transfer_to_math'" in run["summary"]) == (reason != "covered")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"error": "index down", "log": "xxx', "error_result"),
        ('{"error": null, "log": "xxx', "covered"),
        ("Sub-task 'worker' failed: Error code: 400", "error_result"),
        ("DATA_UNAVAILABLE: the connection was reset", "error_result"),
        ("API_ERROR: 500", "error_result"),
        ("NO_ERROR: all is well", "covered"),
        ("MEAN_SQUARED_ERROR: 0.031", "covered"),
        ("DATES_UNAVAILABLE: none", "covered"),
        ('{"error": "disk full"}\n{"error": "no route"}', "covered"),
    ],
)
def test_an_error_is_known_by_its_opening_also_if_it_was_cut(text, reason):
    tool = span(10, 1, 110, 200, tool_attributes(CALLS[0].name) | {"gen_ai.tool.call.result": text})
    reply = span(3, 1, 300, 400, conventions(["go", CALLS[:1], [Reply(CALLS[0], text)]], []))
    assert (judged(ASK, tool, ANSWER)["reason"], judged(ASK, reply)["reason"]) == (reason, reason)


def beeai_tool(id, call, start=110, end=200, above=1, **more):
    attributes = {
        "openinference.span.kind": "TOOL",
        "tool.name": call.name,
        "input.value": json.dumps({"input": call.arguments, "options": None}),
        "output.value": "sunny",
    }
    return span(id, above, start, end, attributes | more, status={"code": 1})


@pytest.mark.parametrize(("count", "reason"), [(3, "covered"), (2, "call_ambiguous")])
def test_requests_that_were_merged_into_one_are_counted(count, reason):
    asked = flat_openinference(["go"], CALLS[:1])
    (key,) = (key for key in asked if key.endswith("function.arguments"))
    asked[key] = "".join(json.dumps(call.arguments) for call in CALLS)
    tools = [beeai_tool(10 + number, call) for number, call in enumerate(CALLS[:count])]
    answer = span(3, 1, 300, 400, flat_openinference(["go", CALLS[:count], REPLIES[:count]], []))
    assert judged(span(2, 1, 10, 100, asked), *tools, answer, scope=BEEAI)["reason"] == reason


@pytest.mark.parametrize("arguments", ['{}{"city": 0}', '{"city": 0}{"city": 0}'])
def test_the_badly_joined_chunks_of_a_stream_are_one_request(arguments):
    asked = flat_openinference(["go"], CALLS[:1])
    asked |= {key: arguments for key in asked if key.endswith("function.arguments")}
    assert judged(span(2, 1, 10, 100, asked), beeai_tool(10, CALLS[0]), ANSWER)["reason"] == "covered"


def test_the_value_of_an_events_mark_is_not_kept():
    given = Span(1, 1, None, "read", "app", 0, 1, False, {"metadata.path": "/patients/7"})
    assert without_content(given).attributes == {"metadata.path": ""}


def test_an_event_inside_a_tool_of_beeai_is_no_call():
    event = {"openinference.span.kind": "TOOL", "metadata.path": "tool.custom.weather.error"}
    spans = ASK, beeai_tool(10, CALLS[0]), span(11, 10, 150, 150, event, "error", **FAILED), ANSWER
    assert judged(*spans, scope=BEEAI)["reason"] == "covered"


def test_the_arguments_of_beeai_are_unwrapped_and_its_refusal_is_an_error():
    def reason(result):
        spans = span(1, None, 1, 900, AGENT), beeai_tool(10, CALLS[0], **{"output.value": result})
        owed = manifest({"id": CALLS[0].name, "key": "args.city", "items": [0]}, proof="status")
        return check(document(*spans, scope=BEEAI), manifests=owed)["runs"][0]["reason"]

    assert (reason("sunny"), reason("This tool is not allowed to be used.")) == ("covered", "error_result")


def make_afterwards(app, owed, spans, late):
    """Make the spans of an agent that began a second ago. Each is a name, its attributes and its times in ms.

    Those in `late` are made only after the parent has ended.
    """
    tracer, began = app.provider.get_tracer(BEEAI), time.time_ns() - 1000 * MS

    def make(spans, context):
        for name, attributes, start, end in spans:
            tracer.start_span(name, context, attributes=attributes, start_time=began + start * MS).end(began + end * MS)

    async def record():
        with (
            app.parent(owed, start_time=began),
            tracer.start_as_current_span("lead", attributes=AGENT, start_time=began),
        ):
            make(spans, context := get_current())
        make(late, context)

    asyncio.run(record())


def record_afterwards(app, owed, *spans, late=()):
    make_afterwards(app, owed, spans, late)
    assert app.replayed() == [app.last]
    return app.verdicts[-1]


@pytest.mark.parametrize(
    ("later_turns", "reason"), [([], "ending_unseen"), ([("chat", conventions([], []), 500, 600)], "covered")]
)
def test_the_processor_has_not_seen_the_ending_of_a_span_that_is_made_afterwards(app, later_turns, reason):
    first, tool = ("chat", conventions([], []), 10, 100), ("a", {"openinference.span.kind": "TOOL"}, 110, 400)
    assert record_afterwards(app, manifest("a", proof="status"), first, tool, *later_turns).reason == reason


@pytest.mark.parametrize("on_time", [1, 2])
def test_a_correction_doubts_an_unseen_ending_as_the_first_verdict_does(app, on_time):
    spans = [
        ("chat", conventions([], []), 10, 100),
        ("a", {"openinference.span.kind": "TOOL"}, 110, 400),
        ("cleanup", {}, 410, 420),
    ]
    owed = manifest("a", proof="status")
    assert record_afterwards(app, owed, *spans[:on_time], late=spans[on_time:]).reason == "ending_unseen"


def test_a_model_call_that_is_recorded_late_lifts_the_doubt(app):
    first, tool = ("chat", conventions([], []), 10, 100), ("a", {"openinference.span.kind": "TOOL"}, 110, 400)
    answer = ("chat", conventions([], []), 500, 600)
    make_afterwards(app, manifest("a", proof="status"), [first, tool], late=[answer])
    assert [(it.reason, it.corrected) for it in app.verdicts] == [("ending_unseen", False), ("covered", True)]


@pytest.mark.parametrize(
    ("later_turns", "reason"), [([], "ending_unseen"), ([("chat", conventions([], []), 500, 600)], "covered")]
)
def test_a_correction_in_a_ledger_doubts_an_unseen_ending_too(make_app, tmp_path, capsys, later_turns, reason):
    app = make_app(ledger=(url := f"sqlite:///{tmp_path}/ledger.db"))
    first, tool = ("chat", conventions([], []), 10, 100), ("a", {"openinference.span.kind": "TOOL"}, 110, 400)
    make_afterwards(app, manifest("a", proof="status"), [first], late=[tool, *later_turns])
    eventually(lambda: len(app.verdicts) > 1 and app.verdicts[-1].reason == reason)
    main(["show", app.verdicts[-1].run_id, "--ledger", url, "--format", "json"])
    assert json.loads(capsys.readouterr().out)["runs"][0]["reason"] == reason


def test_the_processor_has_not_watched_the_event_loop_of_spans_that_are_made_afterwards(app):
    tools = [(name, {"openinference.span.kind": "TOOL", "output.value": "ok"}, 100, 900) for name in "ab"]
    owed = manifest("a", "b", proof="status", overlap=[{"name": "both", "min_peak": "all"}])
    overlap = record_afterwards(app, owed, *tools).overlap
    assert (overlap.status, overlap.unproven) == ("inconclusive", "overlap_unmeasured")
