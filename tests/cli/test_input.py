import gzip
import io
import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link

from otel_fanout import branch, merged
from otel_fanout._model import limits
from tests.replay.formats import FORMATS, framed, lines, protobuf, zstd
from tests.support import document, finish, manifest, raw_span, tool_attributes


@pytest.fixture
def spans(app):
    with app.span("request", {"score": float("nan"), "budget": float("inf")}):
        with app.parent(manifest("a", "b")):
            finish("a", "b")
            merged([["a", "ok"], ["b", "ok"]])
        with app.parent(manifest("a", proof="status")), suppress(KeyError), app.tool("a"):
            raise KeyError
        with app.span("planner") as late:
            finish("a")
            time.sleep(0.002)  # Langfuse keeps whole milliseconds
            late.set_attribute("fanout.manifest", manifest("a", "b").to_json())
            with branch("b"):
                pass
    return app.spans


EXPECTED = ["covered", "missing_digest", "required_failed"]


def reasons(out):
    return sorted(run["reason"] for run in json.loads(out)["runs"])


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_same_verdicts(cli, spans, format):
    code, out, _ = cli("check", FORMATS[format](spans), "--format", "json")
    assert (code, reasons(out)) == (1, EXPECTED)


@pytest.mark.parametrize("format", ["otlp", "protobuf", "jaeger", "console"])
def test_a_span_without_a_parent_follows_its_link(cli, format):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    tracer = provider.get_tracer("app")
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    plan = {"fanout.manifest": manifest("a", proof="status").to_json()}
    parent = tracer.start_span("parent", attributes=plan, start_time=10**9)
    links = [Link(parent.get_span_context())]
    tracer.start_span("a", attributes=tool_attributes("a"), links=links, start_time=2 * 10**9).end(3 * 10**9)
    parent.end(4 * 10**9)
    assert reasons(cli("check", FORMATS[format](exporter.get_finished_spans()), "--format", "json")[1]) == ["covered"]


def test_a_trace_split_over_a_folder_standard_input_and_two_formats(cli, spans, tmp_path, monkeypatch):
    (tmp_path / "traces/old").mkdir(parents=True)
    (tmp_path / "traces/old/traces.json.1").write_bytes(lines(spans[:3]))
    (tmp_path / "traces/b.pb").write_bytes(protobuf(spans[3:6]))
    (tmp_path / "traces/again.json").write_bytes(FORMATS["jaeger"](spans[:2]))
    for name, content in {
        "README.md": "# Traces",
        "index.json": '{"a": 1}',
        "empty.json": "",
        ".DS_Store": "\0",
    }.items():
        (tmp_path / "traces" / name).write_text(content)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(lines(spans[6:])))))
    assert reasons(cli("check", "traces", "-", "--format", "json")[1]) == EXPECTED
    (tmp_path / "traces/damaged.json").write_text('{"resou')
    assert cli("check", "traces")[0] == 2


@pytest.mark.parametrize("file", sorted((Path(__file__).parents[1] / "data/forms").iterdir()), ids=lambda it: it.name)
def test_ordinary_files_with_an_oddity_are_read(cli, file):
    code, out, _ = cli("check", file, "-m", manifest("a", "b", proof="status").to_json().encode(), "--format", "json")
    assert (code, reasons(out)) == (0, ["covered"])


def test_logs_and_metrics_between_the_spans_of_a_collectors_file_are_passed_over(cli, spans):
    logs = LogsData(resource_logs=[{"scope_logs": [{"log_records": [{"observed_time_unix_nano": 5}]}]}])
    metric = {"name": "requests", "gauge": {"data_points": [{"as_int": 1, "time_unix_nano": 2**60}]}}
    metrics = MetricsData(resource_metrics=[{"scope_metrics": [{"metrics": [metric]}]}])
    content = framed([logs.SerializeToString(), protobuf(spans), metrics.SerializeToString()])
    assert reasons(cli("check", content, "--format", "json")[1]) == EXPECTED
    damaged = TracesData(resource_spans=[{"scope_spans": [{"spans": [{"trace_id": b"short", "name": "tool"}]}]}])
    assert "an id is malformed" in cli("check", framed([protobuf(spans), damaged.SerializeToString()]))[2]


def test_langfuse_ids_may_be_any_text_and_its_own_types_name_the_tools(cli):
    def observation(id, parent, type, level="DEFAULT"):
        times = {"startTime": "2026-01-01T00:00:00.000Z", "endTime": "2026-01-01T00:00:01.000Z"}
        return {
            "id": id,
            "traceId": "t-1",
            "parentObservationId": parent,
            "type": type,
            "name": id,
            "level": level,
        } | times

    plan = manifest("a", "b", proof="status").to_json().encode()
    for level, reason in [("DEFAULT", "covered"), ("ERROR", "required_failed")]:
        found = [observation("p", None, "SPAN"), observation("a", "p", "TOOL"), observation("b", "p", "AGENT", level)]
        download = {"trace": {"id": "t-1"}, "observations": found}
        assert reasons(cli("check", download, "-m", plan, "--format", "json")[1]) == [reason]


def one(**changes):
    return document(raw_span(1, None, "s", 5, 9) | changes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (one(spanId="xyz"), "span 1: spanId 'xyz' is malformed"),
        (one(spanId="0x00000000000001"), "spanId '0x00000000000001' is malformed"),
        (one(spanId="!!!!!!!!!!!!"), "is malformed"),
        (one(traceId="ab" * 8), "traceId .* is malformed"),
        (one(parentSpanId="12"), "parentSpanId '12' is malformed"),
        (one(spanId="0" * 16), "all zeros"),
        (one(startTimeUnixNano="noon"), "startTimeUnixNano"),
        (one(startTimeUnixNano=None), "startTimeUnixNano"),
        (one(startTimeUnixNano="-5"), "no Unix times"),
        (one(endTimeUnixNano="4"), r"span 0+1 \('s'\) of trace 0+1: it ends \(4\) before it starts \(5\)"),
        (one(parentSpanId=f"{1:016x}"), "cycle"),
        (document(raw_span(1, 2, "s", 5, 9), raw_span(2, 1, "s", 5, 9)), "cycle"),
        (document(raw_span(1, None, "s", 5, 9), raw_span(1, None, "s", 5, 8)), "a different span has the same id"),
        (
            document(raw_span(1, None, "s", 5, 9), raw_span(1, None, "s", 5, 9, {"k": 1})),
            "a different span has the same id",
        ),
        (b'{"resourceSpans": []}\n{"resourceSpans": [}\n', "line 2: not valid JSON"),
        (b'{"resourceSpans": []}\n{"resourceSpans": [', "line 2: .*cut short"),
        (b'{"resourceSpans": 5}', "resourceSpans: Expected"),
        (b'{"resourceSpans": [], "x": ' + b"[" * 2_000_000, "nested too deep"),
        (b'{"data": [{"span_kind": "TOOL", "start_time": "noon"}]}', "span 1: .*context"),
        (b'{"trace": {"id": "t"}, "observations": [{"id": "a"}]}', "observation 1: .*trace_id"),
        (b'{"trace": {"id": "t"}, "observations": 5}', "document 1, observations: Expected"),
        (b"name,start\na,1\n", "no spans in a known format"),
        (gzip.compress(b"{}" * 99)[:-9], "cannot be read"),
        (zstd.compress(bytes(range(256)) * 9)[:-9], "cannot be read"),
        (framed([b"\n\x00"]) + b"\0\0\0\x09\n", "cut short"),
        (b"\n\x7f\x12\x01", "not a valid OTLP protobuf"),
        (b'{\n "name": "s",\n "context": {"span_id": "0x1"', "the span from line 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_trace_is_named_with_its_place_and_cause(cli, content, message):
    code, out, err = cli("check", content)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert re.match(f"otel-fanout: 1.json: .*{message}", err)


@pytest.mark.parametrize("formats", [("otlp", "jaeger"), ("jaeger", "otlp"), ("console", "otlp"), ("otlp", "console")])
def test_formats_that_are_mixed_in_one_file_are_refused(cli, spans, formats):
    code, _, err = cli("check", b"\n".join(FORMATS[format](spans) for format in formats))
    assert (code, "its own file" in err) == (2, True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text.replace(b',\n    "context"', b',\nINFO hi\n    "context"', 1),
        lambda text: text + b'{\n    "name": "x",\n  "',
    ],
)
def test_a_damaged_console_span_is_not_passed_over(cli, spans, damage):
    assert "is damaged" in cli("check", damage(FORMATS["console"](spans)))[2]


def test_a_folder_hides_no_trace_and_is_not_stopped_by_metrics(cli, spans, tmp_path):
    for folder in ("traces", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "traces/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "traces")
    (tmp_path / "elsewhere/a.json").write_bytes(lines(spans))
    (tmp_path / "traces/metrics.jsonl").write_text('{"resourceMetrics": []}\n' * 2)
    assert reasons(cli("check", "traces", "--format", "json")[1]) == EXPECTED
    (tmp_path / "traces/zipkin.json").write_text('[{"traceId": "1", "id": "2"}]')
    assert "zipkin.json: holds no spans in a known format" in cli("check", "traces")[2]


def test_a_contract_or_manifest_is_never_dropped_in_silence(cli):
    contract = {"version": 1, "groups": [{"name": "g", "members": ["a"], "max_peak": 1}]}
    member = raw_span(
        1, None, "s", 5, 9, {"fanout.manifest": "job", "fanout.group.name": "g", "fanout.group.member": "a"}
    )
    code, out, _ = cli("check", document(member), "--contract", contract)
    assert (code, "note: 1 run not checked" in out) == (0, True)
    assert "more than once" in cli("check", document(member), "--contract", contract, "--contract", contract)[2]
    assert cli("check", document(member), "--contract", "")[0] == 2
    assert "contract is valid" in cli("validate", contract)[1]
    inline = document(raw_span(1, None, "s", 5, 9, {"fanout.manifest": manifest("a").to_json()}))
    assert "no run was held against" in cli("check", inline, "-m", manifest("a", name="x").to_json().encode())[1]


def test_a_file_that_is_not_there(cli):
    code, out, err = cli("check", "absent.json", "--format", "json")
    assert (code, json.loads(out)["status"]) == (2, "inconclusive")
    assert "absent.json: cannot be read" in err


@pytest.mark.parametrize("content", [b"", b"{}", b'{"resourceSpans": []}', b'{"data": [], "total": 0}', one()])
def test_nothing_to_check_is_never_a_pass(cli, content):
    code, out, _ = cli("check", content)
    assert (code, out.split()[:4]) == (2, ["INCONCLUSIVE", "nothing", "to", "check"])


@pytest.mark.parametrize("format", ["otlp", "otlp-gzip", "protobuf-framed-zstd"])
@pytest.mark.parametrize(
    ("limit", "bound", "message"), [("INPUT_BYTES", 2000, "GiB"), ("LOADED_SPANS", 5, "limit of 5 ")]
)
def test_input_past_a_limit_is_refused(cli, spans, monkeypatch, format, limit, bound, message):
    monkeypatch.setattr(limits, limit, bound)
    code, _, err = cli("check", FORMATS[format](spans))
    assert code == 2
    assert message in err


def test_the_spans_of_a_protobuf_message_are_counted_before_they_are_read(cli, spans, monkeypatch):
    monkeypatch.setattr(limits, "LOADED_SPANS", len(spans) - 1)
    monkeypatch.delattr("otel_fanout._sources.files.otlp_protobuf.Span")
    assert "more spans than the limit" in cli("check", FORMATS["protobuf"](spans))[2]


def test_a_decompression_bomb_is_refused_under_a_memory_cap(tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "bomb.zst").write_bytes(zstd.compress(b" " * 2**24) * 80)
    done = subprocess.run(
        [sys.executable, "-m", "otel_fanout", "check", tmp_path / "bomb.zst"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (400 * 2**20,) * 2),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "limit of 10,000 times" in done.stderr) == (2, True)


def test_a_missing_extra_is_named(cli, spans, monkeypatch):
    content = protobuf(spans)
    monkeypatch.setitem(sys.modules, "opentelemetry.proto.trace.v1.trace_pb2", None)
    assert "pip install 'otel-fanout[cli]'" in cli("check", content)[2]
