"""What the readers make of structured content, log events, and the answers of backends."""

import json
from base64 import b64encode
from copy import deepcopy

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from otel_fanout._sources.files import otlp_json, otlp_protobuf
from otel_fanout._sources.files.formats import read_answer
from otel_fanout._sources.inputs import load
from otel_fanout._sources.traces import Partial
from tests.dialects.models import requests_of
from tests.replay.exports import langfuse_observations, mlflow_spans, phoenix_otlp_spans, phoenix_spans
from tests.replay.formats import framed
from tests.support import document, raw_span, tool_attributes

MS = 10**6
MODEL = raw_span(2, 1, "chat", 5 * MS, 9 * MS, {"gen_ai.operation.name": "chat"})
TRACE = document(
    raw_span(1, None, "run", MS, 99 * MS), MODEL, raw_span(3, 1, "a", 10 * MS, 20 * MS, tool_attributes("a"))
)
CALL = {"id": "c1", "type": "function", "function": {"name": "docs", "arguments": "{}"}}


@pytest.fixture
def read(tmp_path):
    def read_files(*contents):
        paths = [tmp_path / str(number) for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return load(map(str, paths))

    return read_files


def structured(value):
    match value:
        case None:
            return {}
        case dict():
            return {"kvlistValue": {"values": structured_pairs(value)}}
        case list():
            return {"arrayValue": {"values": [structured(each) for each in value]}}
        case bytes():
            return {"bytesValue": b64encode(value).decode()}
    return {{str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}[type(value)]: value}


def structured_pairs(values):
    return [{"key": key, "value": structured(value)} for key, value in values.items()]


def as_protobuf(data, message):
    data = deepcopy(data)
    for part in next(iter(data.values())):
        for scoped in part.get("scopeSpans") or part["scopeLogs"]:
            for record in scoped.get("spans") or scoped["logRecords"]:
                for key in record.keys() & {"traceId", "spanId", "parentSpanId"}:
                    record[key] = b64encode(bytes.fromhex(record[key])).decode()
    return ParseDict(data, message).SerializeToString()


def otlp_logs(events, span=2):
    """Each event is a time, a name, a body and attributes. The name goes where older SDKs put it."""
    records = [
        {
            "traceId": f"{1:032x}",
            "spanId": f"{span:016x}",
            "observedTimeUnixNano": str(time * 1000),
            "body": structured(body),
            "attributes": structured_pairs({"event.name": name, **attributes}),
        }
        for time, name, body, attributes in events
    ]
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}


def console_logs(events):
    ids = {"trace_id": f"0x{1:032x}", "span_id": f"0x{2:016x}"}
    records = [
        {
            "body": body,
            "attributes": attributes,
            "timestamp": f"1970-01-01T00:00:00.{time:06}Z",
            **ids,
            "event_name": name,
        }
        for time, name, body, attributes in events
    ]
    return "".join(f'{{"body": unquoted}}\n{json.dumps(record, indent=4)}\n' for record in records).encode()


LOG_FORMATS = {
    "json": otlp_logs,
    "protobuf": lambda events: as_protobuf(otlp_logs(events), LogsData()),
    "collector": lambda events: framed(as_protobuf(otlp_logs([event]), LogsData()) for event in events),
    "console": console_logs,
}
MESSAGES = [
    (1, "gen_ai.user.message", {"content": "go"}, {}),
    (2, "gen_ai.tool.message", {"id": "c0", "content": "found"}, {}),
    (3, "gen_ai.choice", {"index": 0, "finish_reason": "tool_calls", "message": {"tool_calls": [CALL]}}, {}),
    (4, "gen_ai.choice", {"index": 1, "message": {"tool_calls": [CALL | {"id": "unused"}]}}, {}),
    (5, "app.gen_ai.note", "the application's own", {}),
]


@pytest.mark.parametrize("encode", [lambda data: data, lambda data: as_protobuf(data, TracesData())])
def test_structured_attributes_become_json_data(read, encode):
    value = {"a": [[1, 2.5], {"b": None, "": ""}], "no": False, "zero": 0, "empty": [{}, []]}
    span = raw_span(1, None, "s", 5, 9) | {"attributes": structured_pairs({"value": value, "bytes": [b"\xff\0"]})}
    assert read(encode(document(span))).by_id[1][1].attributes == {"value": value, "bytes": ["/wA="]}


@pytest.mark.parametrize("format", LOG_FORMATS)
@pytest.mark.parametrize("order", [1, -1])
def test_log_events_join_their_span_in_any_order_and_count_once(read, format, order):
    logs = [LOG_FORMATS[format](events[::order]) for events in (MESSAGES[:2], MESSAGES[1:])]
    model = read(*[TRACE, *logs][::order]).by_id[1][2]
    assert model.attributes["gen_ai.input.messages"] == [
        {"role": "user", "content": "go"},
        {"role": "tool", "content": "found", "tool_call_id": "c0"},
    ]
    assert list(requests_of(model)) == [("c1", "docs")]


def test_the_receivers_decoders_give_the_same_events():
    as_json = list(otlp_json.read_logs(json.dumps(otlp_logs(MESSAGES)).encode()))
    assert [event.name for event in as_json] == [name for _, name, _, _ in MESSAGES[:4]]
    assert list(otlp_protobuf.read_logs(LOG_FORMATS["protobuf"](MESSAGES))) == as_json


def choice(body):
    return [(1, "gen_ai.choice", body, {})]


OUTPUT = [{"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "docs"}]}]
GEMINI_CALL = {"content": {"role": "model", "parts": [{"function_call": {"name": "docs", "args": {}}}]}}


@pytest.mark.parametrize(
    ("events", "requested"),
    [
        ([(1, "gen_ai.client.inference.operation.details", None, {"gen_ai.output.messages": OUTPUT})], ["docs"]),
        (choice(json.dumps({"message": {"tool_calls": [CALL]}})), ["docs"]),
        ([(1, "gen_ai.choice", None, {"gen_ai.event.content": json.dumps({"tool_calls": [CALL]})})], ["docs"]),
        (choice({"message": {"content": "", "tool_calls": None}, "tool_calls": [CALL]}), ["docs"]),
        ([*choice(GEMINI_CALL), (2, "gen_ai.choice", {"content": {"parts": [{"text": "so"}]}}, {})], ["docs"]),
        (choice({"message": {"content": "done"}}), []),
        (choice({"content": "<elided>", "finish_reason": "STOP"}), None),
        (choice({"message": {"role": "assistant"}, "finish_reason": "stop"}), None),
    ],
)
def test_the_calls_in_each_kind_of_event_are_read_and_hidden_ones_are_unknown(read, events, requested):
    lines = f"{json.dumps(otlp_logs(events))}\n{json.dumps(TRACE)}".encode()
    requests = requests_of(read(lines).by_id[1][2])
    assert (None if requests is None else [tool for _, tool in requests]) == requested


def test_log_events_neither_replace_a_spans_own_content_nor_make_a_span(read):
    own = raw_span(2, None, "chat", 5, 9, {"gen_ai.output.messages": "[]"})
    traces = read(document(own), otlp_logs(MESSAGES), otlp_logs(MESSAGES, span=7))
    assert (traces.count, traces.by_id[1][2].attributes["gen_ai.output.messages"]) == (1, "[]")


def test_what_otlp_tells_a_reader_to_ignore_is_no_error(read):
    odd = raw_span(1, None, "s", 5, 9, status={"code": 7}, events=[{"name": None}], links=[{"traceId": None}], new=[1])
    span = read(document(odd) | {"newer": 1}).by_id[1][1]
    assert (span.failed, span.unset) == (False, False)
    assert list(otlp_json.read(b'{"unknown": 1}')) == []


def test_a_bare_nan_as_python_writes_it_is_read_and_text_stays_as_it_is(read):
    spans = mlflow_spans(document(raw_span(1, None, "NaN", 5, 9, {"text": 'a "NaN": NaN'})))
    spans[0]["events"] = [{"name": "score", "attributes": {"low": float("-inf"), "mean": float("nan")}}]
    span = read({"spans": spans}).by_id[1][1]
    assert (span.name, span.attributes["text"]) == ("NaN", 'a "NaN": NaN')


def test_a_span_of_mlflows_own_tracing_is_the_same_from_its_api_as_from_a_file(read):
    trace = document(raw_span(1, None, "a", 5, 9, {"mlflow.spanType": "TOOL"}))
    answer = {"traces": [{"trace_info": {}, "spans": json.loads(phoenix_otlp_spans(trace))}]}
    from_api, from_file = (read(each).by_id[1][1] for each in (answer, {"spans": mlflow_spans(trace)}))
    assert from_api.attributes["mlflow.spanType"] == from_file.attributes["mlflow.spanType"] == '"TOOL"'


def test_the_resource_gives_the_service_and_tells_processes_apart(read):
    resources = [{"service.name": "shop", "process.pid": pid} for pid in (7, "7", 8)] + [{}]
    files = [document(raw_span(id, None, "s", 5, 9, kind=id + 1), resource=it) for id, it in enumerate(resources, 1)]
    server, client, producer, consumer = spans = read(*files).by_id[1].values()
    assert [(span.service, span.entry) for span in spans] == [
        ("shop", True),
        ("shop", False),
        ("shop", False),
        (None, True),
    ]
    assert server.process == client.process != producer.process
    assert consumer.process is None


def test_a_backend_that_says_it_left_out_spans_marks_the_trace(read):
    warning = "trace has more than 2 spans, showing first 2 spans only"
    in_jaeger = {"traceID": "1", "spanID": "1", "operationName": "s", "startTime": 1, "duration": 1}
    counted = {"trace_id": "tr-1", "trace_metadata": {"mlflow.trace.sizeStats": '{"num_spans": 4}'}}
    for answer, words in [
        ({"trace": TRACE, "status": "PARTIAL", "message": "too\nlarge"}, r"partial (too\nlarge)"),
        ({"result": document(raw_span(1, None, "s", 5, 9, {"@jaeger@warnings": [warning]}))}, "max_trace_size"),
        ({"data": [{"spans": [in_jaeger | {"warnings": [warning]}]}]}, "max_trace_size"),
        ({"info": counted, "data": {"spans": mlflow_spans(TRACE)}}, "counts 4 spans"),
    ]:
        assert words in read(answer).partial[1]
        assert {item.trace for item in read_answer(json.dumps(answer).encode()) if isinstance(item, Partial)} == {1}
    assert not read({"trace": TRACE, "status": "COMPLETE"}).partial
    assert not read({"data": [{"spans": [in_jaeger | {"warnings": ["clock skew adjustment disabled"]}]}]}).partial


def phoenix_pages():
    ids = [b64encode(f"Span:{row}".encode()).decode() for row in (3, 2, 1)]
    spans = [span | {"id": id} for span, id in zip(phoenix_spans(TRACE), ids, strict=True)]
    return [{"data": [span], "next_cursor": cursor} for span, cursor in zip(spans, [*ids[1:], None], strict=True)]


OBSERVATIONS = list(langfuse_observations(TRACE))
PAGES = {
    "phoenix": phoenix_pages(),
    "langfuse-3": [{"data": [it], "meta": {"page": n, "totalPages": 3}} for n, it in enumerate(OBSERVATIONS, 1)],
    "phoenix-otlp": [
        {"data": [span], "next_cursor": cursor}
        for span, cursor in zip(json.loads(phoenix_otlp_spans(TRACE)), ["a", "b", None], strict=True)
    ],
    "langfuse-4": [
        {"data": [it], "meta": {"cursor": to}} for it, to in zip(OBSERVATIONS, ["a", "b", None], strict=True)
    ],
}


@pytest.mark.parametrize("api", PAGES)
def test_saved_pages_are_partial_until_the_last_one_is_there(read, api):
    first, second, last = PAGES[api]
    assert "next page" in read(first, second).partial[1]
    assert not read(last, first, second).partial
    assert [span.id for span in read_answer(json.dumps(first).encode())] == [1]


def test_a_missing_first_page_is_noticed_where_pages_have_numbers(read):
    assert "give every page" in read(*PAGES["langfuse-3"][1:]).partial[1]


@pytest.mark.parametrize("api", ["phoenix", "langfuse-3"])
def test_a_missing_page_in_the_middle_is_noticed_where_pages_show_their_place(read, api):
    first, _, last = PAGES[api]
    assert "next page" in read(first, last).partial[1]


def test_phoenixs_nanoseconds_are_put_back_on_the_microsecond(read):
    times = range(1_799_000_000_000_001_000, 1_799_000_000_000_021_000, 1000)
    page = phoenix_otlp_spans(document(*(raw_span(id, None, "s", at, at) for id, at in enumerate(times, 1))))
    assert [(it.start, it.end) for it in read({"data": json.loads(page)}).by_id[1].values()] == [
        (at, at) for at in times
    ]


def test_the_clock_of_a_trace_without_a_resource_is_inferred_from_all_its_pages(read):
    pages = phoenix_pages()
    assert {span.coarse for span in read(*pages).by_id[1].values()} == {True}
    pages[2]["data"][0]["start_time"] = "1970-01-01T00:00:00.010250Z"
    assert {span.coarse for span in read(*pages).by_id[1].values()} == {False}
