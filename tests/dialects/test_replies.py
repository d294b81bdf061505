"""Loops whose tools have no spans, in every spelling of a conversation."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace

from otel_fanout import allows, current_verdict
from otel_fanout._dialects import message_shapes
from otel_fanout._dialects.content import without_content
from otel_fanout._dialects.conversation import output_text_of, prompt_of, read_model_call, reply_contents_of
from otel_fanout._dialects.errors import may_hold_error, opens_as_error
from otel_fanout._model import limits
from otel_fanout._model.instrumentations import INSTRUMENTATIONS
from otel_fanout._model.span import Span
from otel_fanout.testing import check
from tests.dialects.conversations import (
    CHAT,
    SPELLINGS,
    Call,
    Reply,
    anthropic,
    conventions,
    flat_openinference,
    openai_chat,
    openai_responses,
    structured,
    without_repeated_calls,
)
from tests.support import App, manifest, no_context, otlp, tool_attributes

ASKED = manifest(requested_calls=True)
COMPLETE, DROPPED = ("complete", "covered"), ("false_complete", "request_dropped")
CALLS = [Call(f"c{number}", "search", {"q": f"secret {number}"}) for number in range(3)]
REPLIES = [Reply(call, "secret found") for call in CALLS]
each_spelling = pytest.mark.parametrize("spelling", SPELLINGS, ids=lambda spelling: spelling.__name__)


def model_call(app, attributes, scope="app"):
    app.provider.get_tracer(scope).start_span("chat", attributes=attributes).end()


def play(app, *turns, rules=ASKED, scope="app"):
    """Each turn is the attributes of a model's span. The live verdict must be that of a replay."""
    with app.parent(rules):
        for attributes in turns:
            model_call(app, attributes, scope)
    assert app.replayed()[-1] == app.last
    return app.last


def loop(spelling, replies):
    """As the APIs demand, the history holds only the calls that are answered."""
    return spelling(["go"], CALLS), spelling(["go", [reply.call for reply in replies], replies], [])


def span_of(attributes, **fields):
    return Span(1, 1, None, "chat", "app", 0, 1, False, attributes, **fields)


@each_spelling
@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        (REPLIES, COMPLETE),
        (REPLIES[:2], DROPPED),
        ([*REPLIES[:2], Reply(CALLS[2], "Error: timed out")], ("unverified", "error_result")),
        ([*REPLIES[:2], Reply(CALLS[2], '{"ok": false}')], ("unverified", "error_result")),
    ],
    ids=["healthy", "dropped", "error", "error object"],
)
def test_a_reply_is_the_witness_of_its_call(app, spelling, replies, expected):
    assert play(app, *loop(spelling, replies)) == expected
    own = [value for span in app.spans for key, value in span.attributes.items() if key.startswith("fanout.")]
    assert "secret" not in str(own)


@each_spelling
def test_prompts_answers_and_results_are_read(spelling):
    last = span_of(loop(spelling, REPLIES)[1])
    results = [result for _, result in reply_contents_of(last)]
    assert (prompt_of(last), output_text_of(last), results) == ("go", "done", ["secret found"] * 3)
    bare = without_content(last)
    assert read_model_call(bare) == read_model_call(last)
    assert "secret" not in str(bare.attributes)


def test_structured_content_is_read_like_its_text():
    for data, text in zip(loop(structured, REPLIES), loop(conventions, REPLIES), strict=True):
        assert read_model_call(span_of(data)) == read_model_call(span_of(text))


@pytest.mark.parametrize(
    "spelling", [it for it in SPELLINGS if it.__name__ not in ("ai_sdk", "without_repeated_calls")]
)
def test_keys_and_expectations_read_the_request_and_its_reply(app, spelling):
    items = [call.arguments["q"] for call in CALLS]
    search = {"id": "search", "key": "args.q", "items": items, "expect": "result.startsWith(args.q.split(' ')[0])"}
    assert play(app, *loop(spelling, REPLIES), rules=manifest(search)) == COMPLETE
    wrong = [*REPLIES[:2], Reply(CALLS[2], "nothing")]
    assert play(app, *loop(spelling, wrong), rules=manifest(search)) == ("unverified", "check_failed")


def test_a_protocols_own_mark_is_a_failure(app):
    first, last = loop(anthropic, REPLIES)
    last["input.value"] = last["input.value"].replace('"tool_result"', '"tool_result", "is_error": true', 1)
    assert play(app, first, last) == ("incomplete", "required_failed")


def test_the_alarm_names_the_span_that_asked_for_the_call(app):
    play(app, *loop(openai_chat, REPLIES[:2]))
    assert app.verdicts[0].findings[0].span_id == app.spans[0].context.span_id


@pytest.mark.parametrize(("count", "answered", "expected"), [(3, 3, COMPLETE), (3, 2, DROPPED), (40, 40, None)])
def test_a_loop_may_append_each_call_together_with_its_reply(app, count, answered, expected):
    calls = [Call(f"c{number}", "search", {"q": number}) for number in range(count)]
    history = [step for call in calls[:answered] for step in ([call], [Reply(call, "found")])]
    found = play(app, openai_responses(["go"], calls), openai_responses(["go", *history], []))
    assert found == (expected or ("unverified", "call_ambiguous"))


@each_spelling
def test_the_same_call_with_the_same_id_and_result_is_answered_in_each_turn(app, spelling):
    one_round = [CALLS[:1], REPLIES[:1]]
    turns = [spelling(["go", *one_round * number], CALLS[:1] if number < 3 else []) for number in range(4)]
    assert play(app, *turns) == COMPLETE
    assert len(app.verdicts[0].branches[0].attempts) == 3


@pytest.mark.parametrize(
    ("spelling", "calls_in_a_turn", "kept"),
    [(conventions, 3, 3), (conventions, 1, limits.ALTERNATING_REPLIES), (without_repeated_calls, 3, 128)],
)
def test_a_long_history_is_not_kept(spelling, calls_in_a_turn, kept):
    steps = ["go", *[CALLS[:calls_in_a_turn], REPLIES[:calls_in_a_turn]] * 1000]
    assert len(read_model_call(span_of(spelling(steps, []))).replies) == kept


@pytest.mark.parametrize("damage", [lambda text: text[:-30], lambda _: "[1, 2]", lambda _: "[" * 5000 + "]" * 5000])
def test_a_history_that_cannot_be_read_is_unknown(app, damage):
    first = conventions(["go"], CALLS)
    second = conventions(["go", CALLS, REPLIES], [Call("c9", "search", {})])
    last = conventions(["go", CALLS, REPLIES], [])
    last["gen_ai.input.messages"] = damage(last["gen_ai.input.messages"])
    assert play(app, first, second, last) == ("unverified", "call_ambiguous")
    assert app.verdicts[0].status == "inconclusive"


def test_a_history_past_the_size_limit_is_unknown(monkeypatch):
    monkeypatch.setattr(limits, "CONTENT_BYTES", 400)
    assert read_model_call(span_of(loop(conventions, REPLIES)[1])).replies is None


def test_a_history_that_lost_attributes_proves_no_absence():
    assert read_model_call(span_of(loop(flat_openinference, REPLIES)[1], dropped=True)).history == "damaged"


words = st.sampled_from(
    sorted(
        {
            *message_shapes.CALL_HOLDERS,
            *message_shapes.REPLY_HOLDERS,
            *message_shapes.REPLY_TYPES,
            *message_shapes.CONTAINERS,
            *message_shapes.ROLES,
            *("role", "type", "name", "id", "lc", "value", "messages", "tool_choice", "0", "function"),
        }
    )
)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
    max_leaves=20,
)
flat_keys = st.lists(words, max_size=3).map(lambda path: ".".join(["gen_ai.prompt.0", *path]))
keys = st.sampled_from([*message_shapes.INPUT_KEYS, *message_shapes.OUTPUT_KEYS]) | flat_keys


@given(st.dictionaries(keys, anything, max_size=3))
def test_no_content_raises_and_none_is_needed_afterwards(attributes):
    span = span_of(CHAT | attributes)
    found = read_model_call(span)
    assert len(reply_contents_of(span)) == len(found.replies or ())
    assert read_model_call(without_content(span)) == found


@pytest.mark.parametrize(
    ("text", "is_error"),
    [
        ("Error: no such order", True),
        ("  ERROR: no such order", True),
        ("httpx.ReadTimeoutError: 5 s", True),
        ("KeyError('id')", True),
        ("IllegalStateException: closed", True),
        ("Traceback (most recent call last):\n  File", True),
        ("An error occurred while running the tool. Please try again.", True),
        ("Unknown tool: serch", True),
        ("Error fetching stories: timed out", True),
        ("Error reading https://example.com/a.pdf: 404", True),
        ("Error getting the price of 'A': ", True),
        ("Error while searching: busy", True),
        ("An unexpected error occurred: busy", True),
        ("Unexpected error: busy", True),
        ("Failed to send the mail: refused", True),
        ("Error handling in Python", False),
        ("Error handling in Python: a guide", False),
        ("Error reporting: on", False),
        ("Error rate: 0.1%", False),
        ("Error reading is a skill.\nChapter 1: logs", False),
        ("Failed to Launch, a novel: 12 in stock", False),
        ("An error occurred in 1999. The cause: units", False),
        ("{'error': 'busy'}", True),
        ("{'error': None}", False),
        ("Errors: 0", False),
        ("The log says Error: disk full", False),
        ("ParseError::new is the constructor", False),
    ],
)
def test_only_the_opening_makes_a_text_an_error(text, is_error):
    assert opens_as_error(text) == is_error
    assert not is_error or (may_hold_error(text) and may_hold_error(json.dumps({"content": text})))


@pytest.mark.parametrize(
    "choice", [{"type": "function", "function": {"name": "search"}}, {"type": "tool", "name": "search"}]
)
def test_the_one_tool_that_tool_choice_names_is_the_answer(app, choice):
    forced = {"llm.invocation_parameters": json.dumps({"tool_choice": choice})}
    assert play(app, openai_chat(["go"], CALLS[:1]) | forced) == COMPLETE


@pytest.mark.parametrize(
    ("status", "expected"), [("completed", COMPLETE), ("failed", ("incomplete", "required_failed"))]
)
def test_a_hosted_call_is_not_owed_but_may_fail(app, status, expected):
    output = {"output": [{"type": "web_search_call", "id": "ws_1", "status": status}]}
    assert play(app, openai_responses(["go"], []) | {"output.value": json.dumps(output)}) == expected


@pytest.mark.parametrize(("reasons", "count"), [(["tool_call"], 2), (["tool_call", "tool_call"], 1), (None, 1)])
def test_only_the_first_of_several_choices_is_acted_on(reasons, count):
    messages = [structured([], [call])["gen_ai.output.messages"][0] | {"finish_reason": "tool_call"} for call in CALLS]
    attributes = {"gen_ai.output.messages": messages[:2]} | (
        {"gen_ai.response.finish_reasons": reasons} if reasons else {}
    )
    assert len(read_model_call(span_of(attributes)).requests) == count


def test_a_clients_own_span_beside_the_instrumentations_is_the_same_call(app):
    with app.parent(ASKED):
        for attributes in loop(conventions, REPLIES):
            outer = app.provider.get_tracer("opentelemetry.instrumentation.anthropic").start_span("chat", None)
            model_call(app, CHAT, "com.anthropic.sdk.python")
            outer.set_attributes(attributes)
            outer.end()
    assert app.last == COMPLETE


def test_a_streamed_output_that_is_logged_later_belongs_to_its_call(app):
    with app.parent(ASKED) as parent:
        for number, attributes in enumerate(loop(conventions, REPLIES), 1):
            at = parent.start_time + 10 * number
            unread = {key: value for key, value in attributes.items() if key != "gen_ai.output.messages"}
            app.tracer.start_span("chat", attributes=unread, start_time=at).end(at + 1)
            app.tracer.start_span("streaming response", attributes=attributes, start_time=at + 5).end(at + 5)
    assert app.last == COMPLETE


def test_a_denied_call_covers_no_branch_in_a_framework_that_traces_its_tools(app):
    turns = loop(conventions, [Reply(call, "The user denied this call.") for call in CALLS])
    assert play(app, *turns, rules=manifest("search", proof="status"), scope="pydantic-ai")[1] == "call_ambiguous"


@pytest.mark.parametrize(
    ("scope", "setting"),
    [
        ("opentelemetry.instrumentation.openai_v2", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"),
        ("opentelemetry.instrumentation.openai.v1", "TRACELOOP_TRACE_CONTENT"),
        ("openinference.instrumentation.openai", "OPENINFERENCE_HIDE_OUTPUTS"),
        ("pydantic-ai", "include_content=True"),
        ("gcp.vertex.agent", "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS"),
        ("aiohttp.app", "gen_ai.output.messages"),
    ],
)
def test_a_blind_run_names_the_setting_of_its_own_instrumentation(app, scope, setting):
    assert play(app, CHAT, scope=scope) == ("unverified", "content_unavailable")
    assert setting in app.verdicts[0].summary


@pytest.mark.parametrize("is_first_recorded", [True, False])
def test_other_causes_are_named_only_if_content_capture_seems_to_be_on(app, is_first_recorded):
    first = conventions(["go"], []) if is_first_recorded else CHAT
    assert play(app, first, CHAT) == ("unverified", "content_unavailable")
    assert ("whether this one was empty" in app.verdicts[0].summary) == is_first_recorded


@pytest.mark.parametrize(("lost_tool", "words"), [("search", "without a parent"), ("another", "never ran")])
def test_a_call_that_may_have_lost_its_context_is_not_said_never_to_have_run(app, lost_tool, words):
    first, last = loop(conventions, REPLIES[:2])
    with app.parent(ASKED):
        model_call(app, first)
        with no_context(), app.tool(lost_tool):
            pass
        model_call(app, last)
    assert app.last == DROPPED
    assert words in app.verdicts[0].summary


@pytest.mark.parametrize(("call_id", "reason"), [("c0", "context_lost"), ("another", "request_dropped")])
def test_a_call_without_context_excuses_only_the_request_that_it_serves(app, call_id, reason):
    with app.parent(ASKED), app.span("invoke_agent lead", {"gen_ai.operation.name": "invoke_agent"}):
        model_call(app, conventions(["go"], CALLS[:1]))
        with no_context(), app.span("search", tool_attributes("search") | {"gen_ai.tool.call.id": call_id}):
            pass
    assert app.verdicts[0].reason == reason


@pytest.mark.parametrize(("is_resumed", "advice"), [(True, "one run id"), (False, "gen_ai.output.messages")])
def test_a_call_from_before_the_first_model_call_points_to_a_resume(app, is_resumed, advice):
    with app.parent(ASKED):
        if not is_resumed:
            model_call(app, conventions(["hello"], []))
        with app.span("execute_tool search", tool_attributes("search") | {"gen_ai.tool.call.id": "c0"}):
            pass
        model_call(app, loop(conventions, REPLIES[:1])[1])
    assert app.last == ("unverified", "content_unavailable")
    assert advice in app.verdicts[0].summary


def test_the_manual_has_the_setting_of_each_instrumentation():
    page = (Path(__file__).parents[2] / "docs/calls.md").read_text(encoding="utf-8")
    settings = {it for row in INSTRUMENTATIONS for it in re.findall(r"\b[A-Z]+(?:_[A-Z]+)+|\w+(?==True)", row.remedy)}
    assert {setting for setting in settings if setting not in page} == set()


def test_a_live_verdict_replays_after_a_collector_has_removed_the_content(app):
    play(app, *loop(conventions, REPLIES[:2]))
    trace = json.loads(re.sub(r"gen_ai\.(in|out)put\.messages", "removed", json.dumps(otlp(app.spans))))
    assert check(trace)["runs"][0]["reason"] == "request_dropped"


@pytest.mark.parametrize(("answered", "expected"), [(3, COMPLETE), (2, DROPPED)])
def test_a_workers_replies_reach_the_parent_through_the_ledger_as_digests(tmp_path, answered, expected):
    app, worker = (App(ledger=f"sqlite:///{tmp_path}/ledger.db") for _ in range(2))
    first, last = loop(conventions, REPLIES[:answered])
    with app.parent(ASKED) as parent:
        model_call(app, first)
        own = parent.get_span_context()
        remote = trace.NonRecordingSpan(trace.SpanContext(own.trace_id, 1, True, own.trace_flags, own.trace_state))
        worker.tracer.start_span("chat", trace.set_span_in_context(remote), attributes=last).end()
        worker.processor.force_flush()
    for each in (app, worker):
        each.processor.shutdown()
    assert app.last == expected
    assert not any(b"secret" in file.read_bytes() for file in tmp_path.iterdir())


def test_a_request_that_allows_refused_is_no_call_though_it_gets_a_reply(app):
    first, last = conventions(["go"], CALLS[:1]), conventions(["go", CALLS[:1], [Reply(CALLS[0], "No.")]], [])
    with app.parent(manifest(forbidden=["search"], requested_calls=True)):
        model_call(app, first)
        assert allows("search").reason == "forbidden_call"
        model_call(app, last)
    assert app.replayed() == [app.last] == [COMPLETE]


def test_allows_knows_the_calls_of_earlier_turns_from_their_replies(app):
    rules = manifest(
        {"id": "search", "authority": "each"}, {"id": "pay", "after": ["search"], "max_calls": 1}, proof="status"
    )
    pay, history, answers = Call("p", "pay", {}), ["go"], []
    with app.parent(rules):
        for number, call in enumerate([pay, *CALLS * 3, pay, pay]):
            call = call._replace(id=f"c{number}")
            model_call(app, conventions(history, [call]))
            answers += [allows("pay").reason] * (call.name == "pay")
            history += [[call], [Reply(call, "noted")]]
        model_call(app, conventions(history, []))
    assert answers == ["out_of_order", None, "too_many_calls"]
    assert app.replayed() == [app.last] == [COMPLETE]


def test_a_gate_does_not_wait_for_the_spans_around_it(app):
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "lead"}
    with app.parent(ASKED), app.span("lead", agent):
        model_call(app, conventions(["go"], [Call("c1", "submit", {})]))
        with app.tool("submit"):
            assert current_verdict().state == "ready_to_finalize"
            helper = app.tracer.start_span("helper", attributes=agent | {"gen_ai.agent.name": "helper"})
            assert current_verdict().state == "waiting"
            helper.end()
