"""Arguments, results and a model's requests, in the shapes that instrumentations give them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_fanout._dialects import message_shapes, shapes
from otel_fanout._dialects.content import (
    ABSENT,
    ARGUMENTS,
    RESULT,
    arguments_of,
    result_of,
    without_content,
)
from otel_fanout._dialects.events import attributes_from_events
from otel_fanout._dialects.reading import read_record
from otel_fanout._model import limits
from otel_fanout._model.span import Span
from tests.dialects.models import requests_of

ROWS = {"rows": 3}
TEXT = json.dumps(ROWS)
BLOCK = {"type": "text", "text": TEXT}
TOOL_MESSAGE = {"content": TEXT, "type": "tool", "tool_call_id": "c1", "status": "success"}
SERIALIZED = {"lc": 1, "type": "constructor", "id": ["langchain", "ToolMessage"], "kwargs": TOOL_MESSAGE}


def span(attributes, operation="execute_tool", scope="app", name="s", **more):
    values = {key: json.dumps(it) if isinstance(it, dict | list) else it for key, it in attributes.items()}
    return Span(
        1,
        1,
        None,
        name,
        scope,
        5,
        9,
        False,
        ({"gen_ai.operation.name": operation} if operation else {}) | values,
        **more,
    )


def model(attributes, **more):
    return span(attributes, "chat", **more)


@pytest.mark.parametrize(
    "attributes",
    [
        {RESULT: ROWS},
        {RESULT: {"content": [BLOCK], "isError": False}},
        {RESULT: {"content": [{"type": "text", "text": "3 rows"}], "structuredContent": ROWS}},
        {RESULT: {"content": [BLOCK], "structuredContent": {"result": TEXT}}},
        {RESULT: {"output": SERIALIZED, "kwargs": {}}},
        {RESULT: [{"json": ROWS}], "gen_ai.tool.status": "success"},
        {"ai.toolCall.result": ROWS},
        {"output.value": {"type": "tool", "data": TOOL_MESSAGE}},
        {"output.value": BLOCK},
        {"output.value": {"blocks": [], "tool_name": "a", "raw_input": {}, "raw_output": ROWS, "is_error": False}},
        {"gcp.vertex.agent.tool_response": {"result": TEXT}},
        {"haystack.agent.step.tool.output": ROWS},
        {"mlflow.spanOutputs": ROWS},
        {"langfuse.observation.output": TOOL_MESSAGE},
        {RESULT: ROWS, "output.value": "an integration's value goes first"},
    ],
)
def test_a_result_comes_without_its_envelope(attributes):
    assert result_of(span(attributes)) == ROWS
    record = read_record(span(attributes))
    assert (record.failed, record.doubt) == (False, None)


@pytest.mark.parametrize(
    "data",
    [
        {"result": 5},
        {"output": 5},
        {"content": "text"},
        {"content": []},
        [{"text": "a"}],
        {"content": [BLOCK], "page": 2},
    ],
)
def test_data_that_resembles_an_envelope_stays_whole(data):
    assert result_of(span({RESULT: data})) == data


@pytest.mark.parametrize("text", ["found", "", "tru", "[1] is the first source", '"Hi," she said', "{name} is missing"])
def test_text_that_is_no_json_stays_text(text):
    assert result_of(span({RESULT: text})) == text


def test_an_integration_may_hand_over_data():
    live = span({})
    live.attributes |= {ARGUMENTS: {"ids": (1, 2)}, RESULT: {"content": [BLOCK], "isError": True}}
    assert (arguments_of(live), result_of(live), read_record(live).failed) == ({"ids": [1, 2]}, ROWS, True)
    live.attributes[RESULT] = object()
    assert (result_of(live), read_record(live).failed) == (ABSENT, False)


def nested(levels):
    return "[" * levels + "]" * levels


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {RESULT: "__REDACTED__"},
        {RESULT: "[Scrubbed due to 'auth']"},
        {RESULT: {"content": [{"type": "text", "text": TEXT[:-1]}]}},
        {"gcp.vertex.agent.tool_response": "{}", "gcp.vertex.agent.tool_call_args": "{}"},
        {RESULT: nested(limits.CONTENT_NESTING + 1)},
        {RESULT: nested(100_000)},
    ],
    ids=range(7),
)
def test_what_was_not_recorded_whole_is_absent(attributes):
    assert (arguments_of(span(attributes)), result_of(span(attributes))) == (ABSENT, ABSENT)


def test_the_limits_are_exact():
    assert result_of(span({RESULT: nested(limits.CONTENT_NESTING)})) is not ABSENT
    text = "é" * (limits.CONTENT_BYTES // 2)
    assert (result_of(span({RESULT: text})) == text, result_of(span({RESULT: text + "."}))) == (True, ABSENT)


def test_json_that_a_length_limit_cut_anywhere_is_absent():
    text = json.dumps({"a": [1.5e-7, True, None, 'é"😀'], "b": {"c": -12}})
    assert {result_of(span({RESULT: text[:length]})) for length in range(1, len(text))} == {ABSENT}


@pytest.mark.parametrize("odd", ["9" * 30, "9" * 100_000, "1e999", "NaN", '"\\ud83d"'], ids=range(5))
def test_an_odd_value_does_not_hide_the_rest(odd):
    assert result_of(span({RESULT: f'{{"odd": {odd}, "rows": 3}}'}))["rows"] == 3


@pytest.mark.parametrize(
    ("result", "failed", "doubt"),
    [
        ({"error": "rate limited"}, False, "error_result"),
        ({"success": False}, False, "error_result"),
        ({"ok": False}, False, "error_result"),
        ({"status": "error"}, False, "error_result"),
        ({"content": [{"type": "text", "text": '{"ok": false}'}]}, False, "error_result"),
        ({"error": None, "errors": 2, "ok": 0, "nested": {"error": True}}, False, None),
        ("Error: this is text", False, "error_result"),
        ("The log has a line with Error: in it", False, None),
        ({"content": [], "isError": True}, True, None),
        ({"isError": True}, True, None),
        (TOOL_MESSAGE | {"status": "error"}, True, None),
    ],
)
def test_a_result_may_contradict_the_status(result, failed, doubt):
    given = span({RESULT: result})
    for record in (read_record(given), read_record(without_content(given))):
        assert (record.failed, record.doubt) == (failed, doubt)


@pytest.mark.parametrize(
    ("attributes", "arguments"),
    [
        ({ARGUMENTS: ROWS}, ROWS),
        ({ARGUMENTS: {"input_str": "", "inputs": ROWS, "kwargs": {}}}, ROWS),
        ({"input.value": {"args": [], "kwargs": ROWS}}, ROWS),
        ({"traceloop.entity.input": {"tool_name": "a", "arguments": ROWS}}, ROWS),
        ({"input.value": {"args": [3], "kwargs": {}}}, ABSENT),
        ({"input.value": "3"}, ABSENT),
    ],
)
def test_arguments_come_by_name_or_not_at_all(attributes, arguments):
    assert arguments_of(span(attributes)) == arguments


def test_strands_records_content_in_events_under_either_convention():
    old = [("gen_ai.tool.message", {"content": TEXT}), ("gen_ai.choice", {"message": json.dumps([{"text": TEXT}])})]
    call = {"type": "tool_call", "name": "a", "id": "c1", "arguments": ROWS}
    answer = {"type": "tool_call_response", "id": "c1", "response": [{"text": TEXT}]}
    new = [
        ("gen_ai.client.inference.operation.details", {key: json.dumps([{"role": "tool", "parts": [part]}])})
        for key, part in [("gen_ai.input.messages", call), ("gen_ai.output.messages", answer)]
    ]
    for events in (old, new):
        given = span(attributes_from_events(events, False) | {"gen_ai.tool.status": "success"})
        assert (arguments_of(given), result_of(given)) == (ROWS, ROWS)


def asking(*calls):
    return {"gen_ai.output.messages": [{"role": "assistant", "parts": [{"type": "tool_call", **it} for it in calls]}]}


OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "a", "arguments": "{}"}}
ANTHROPIC_CALL = {"type": "tool_use", "id": "c1", "name": "a", "input": {}}


@pytest.mark.parametrize(
    "attributes",
    [
        asking({"id": "c1", "name": "a", "arguments": {"tool_calls": [{"name": "not a call"}]}}),
        {"gen_ai.completion.0.tool_calls.0.name": "a", "gen_ai.completion.0.tool_calls.0.id": "c1"},
        {"output.value": {"choices": [{"message": {"tool_calls": [OPENAI_CALL]}}, {"message": {"content": "no"}}]}},
        {"output.value": {"output": [{"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "a"}]}},
        {"output.value": {"content": [ANTHROPIC_CALL], "tool_calls": [{"id": "c1", "name": "a", "args": {}}]}},
        {"gcp.vertex.agent.llm_response": {"content": {"parts": [{"function_call": {"id": "c1", "name": "a"}}]}}},
        {"haystack.agent.step.llm.output": {"replies": [{"content": [{"tool_call": {"tool_name": "a", "id": "c1"}}]}]}},
        {"mlflow.spanOutputs": {"role": "assistant", "tool_calls": [OPENAI_CALL]}},
        asking({"id": "c9", "name": "b"}) | {"fanout.replay.requests": [["c1", "a"]]},
    ],
)
def test_a_models_requests(attributes):
    assert requests_of(model(attributes)) == requests_of(without_content(model(attributes))) == (("c1", "a"),)


def test_calls_without_ids_or_with_one_id_all_count():
    assert len(requests_of(model(asking({"name": "a"}, {"name": "a"})))) == 2
    assert len(requests_of(model(asking(*[{"id": "0", "name": "a", "arguments": {"n": n}} for n in (1, 2)])))) == 2


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.output.messages": [{"role": "assistant", "parts": [{"type": "text", "content": "tool_call"}]}]},
        {"ai.response.text": "done"},
        asking({"name": "final_result"}),
        asking({"name": "answer"}) | {"model_request_parameters": {"output_tools": [{"name": "answer"}]}},
        asking({"name": "Answer"}) | {"metadata": {"ls_structured_output_format": {}}},
        asking({"name": "transfer_to_billing", "arguments": "{}"}),
        asking({"name": "transfer_to_agent", "arguments": {"agent_name": "billing"}}),
        asking({"name": "transfer_to_billing", "arguments": {"why": "refund"}})
        | {"gen_ai.tool.definitions": [{"name": "transfer_to_billing", "description": "Handoff to the billing agent"}]},
        asking({"name": "web_search", "builtin": True}),
        asking({"id": "c1", "name": "web_search"}, {"type": "tool_call_response", "id": "c1"}),
        {"output.value": {"content": [ANTHROPIC_CALL | {"type": "server_tool_use"}]}},
    ],
)
def test_answers_output_tools_handoffs_and_hosted_tools_are_not_owed(attributes):
    assert requests_of(model(attributes)) == ()


def test_a_tool_that_is_only_named_like_one_of_those_is_owed():
    assert requests_of(model(asking({"name": "transfer_to_savings", "arguments": {"amount": 5}})))
    assert requests_of(model(asking({"name": "final_result"}) | {"model_request_parameters": {"output_tools": []}}))


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"gen_ai.output.messages": json.dumps(asking({"name": "a"})["gen_ai.output.messages"])[:-9]},
        {"output.value": "__REDACTED__"},
        {"output.value": {"unknown": "shape"}},
        {"llm.output_messages.0.message.role": "assistant", "gen_ai.response.finish_reasons": ["tool_calls"]},
        {"fanout.replay.requests": "[1]"},
    ],
)
def test_an_output_that_cannot_be_read_is_not_a_plain_answer(attributes):
    assert requests_of(model(attributes)) is None


@pytest.mark.parametrize(
    ("attributes", "finish"),
    [
        ({"gen_ai.response.finish_reasons": ("length",)}, "length"),
        ({"gen_ai.response.finish_reasons": '["MAX_TOKENS"]'}, "length"),
        ({"gen_ai.response.finish_reason": "FinishReason.TOOL_CALLS"}, "tool_calls"),
        ({"output.value": {"incomplete_details": {"reason": "max_output_tokens"}}}, "length"),
        ({"gen_ai.output.messages": [{"parts": [{"content": '"finish_reason": "length"'}]}]}, None),
    ],
)
def test_why_a_model_stopped(attributes, finish):
    assert read_record(model(attributes)).model.finish == finish


words = st.sampled_from(
    [
        *message_shapes.CALL_HOLDERS,
        *message_shapes.CONTAINERS,
        *sorted(message_shapes.CALL_TYPES),
        *shapes.MCP_KEYS,
        *shapes.BLOCK_KEYS,
        "name",
        "tool",
    ]
)
json_data = st.recursive(
    st.none() | st.booleans() | st.integers() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=12,
)


@given(st.sampled_from([*shapes.ARGUMENT_KEYS, *shapes.RESULT_KEYS, *message_shapes.OUTPUT_KEYS]), json_data)
def test_any_content_is_read_the_same_once_it_is_dropped(key, data):
    for given_span in (span({key: data}), model({key: data})):
        arguments_of(given_span), result_of(given_span)
        assert read_record(without_content(given_span)) == read_record(given_span)
    assert requests_of(without_content(given_span)) == requests_of(given_span)
