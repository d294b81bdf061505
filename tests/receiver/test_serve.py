"""`otel-fanout serve` as a process. What takes longer is in tests/integration/receiver/."""

import gzip
import json
import random
import zlib

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from otel_fanout._cli.main import main
from otel_fanout._receiver.decoding import zstd
from otel_fanout.testing import check
from tests.conformance.player import load_cases, record
from tests.receiver.serving import (
    JSON,
    PROTOBUF,
    Backend,
    Server,
    Trace,
    attributes_of,
    inline,
    protobuf,
    refusal,
)
from tests.support import document, eventually, finish, manifest, otlp

CASES = [case for case in load_cases() if not case.get("needs_two_spans")]
RESULT = "gen_ai.tool.call.result"


def expecting(branch, expression, name="job"):
    return inline({"id": branch, "expect": expression}, name=name, proof="verified")


@pytest.fixture(scope="module")
def backend():
    with Backend() as backend:
        yield backend


@pytest.fixture(scope="module")
def server(backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manifests")
    (folder / "low.json").write_text(expecting("scan", "result.risk == 'low'", "low"))
    (folder / "high.json").write_text(expecting("scan", "result.risk == 'high'", "high"))
    # As the manual asks for inline manifests with expressions.
    for number, case in enumerate(CASES):
        has_expressions = any(f'"{key}":' in json.dumps(case["manifest"]) for key in ("expect", "key", "value"))
        if has_expressions and case["expect"].get("reason") != "manifest_invalid":
            twin = {"deadline": "60s", **case["manifest"], "name": f"case {number}"}
            (folder / f"{number}.json").write_text(json.dumps(twin))
    with Server("--manifest", folder, OTEL_EXPORTER_OTLP_ENDPOINT=backend.url) as server:
        yield server


def test_every_worked_case_gives_the_verdict_of_check_in_any_order(server):
    chance, parts, expected = random.Random(1), [], {}
    for case in CASES:
        data = otlp(record(case)[1])
        parts += data["resourceSpans"]
        expected |= {run["span_id"]: (case["case"], run) for run in check(data)["runs"]}
    parts += chance.sample(parts, len(parts) // 4)
    chance.shuffle(parts)
    for first in range(0, len(parts), 100):
        data = {"resourceSpans": parts[first : first + 100]}
        answer = server.post(json.dumps(data)) if first % 200 else server.post(protobuf(data), PROTOBUF)
        assert answer.status == 200
    server.settle()
    listed = {run["span_id"]: run for run in server.runs()}
    assert len(expected) >= len(CASES)
    for id, (name, run) in expected.items():
        keys = ("state", "reason", "overlap", "branches")
        assert (name, [listed[id][key] for key in keys]) == (name, [run[key] for key in keys])


def test_a_skipped_tool_gives_a_verdict_span_a_placeholder_a_log_event_and_a_count(server, backend):
    trace = Trace()
    spans = [trace.tool("docs"), trace.parent(inline("docs", "tests", name="skipping"))]
    server.send(*spans)
    (verdict,) = backend.verdicts(trace, 1)
    assert (verdict["fanout.state"], verdict["fanout.required.covered"]) == ("false_complete", 1)
    (placeholder,) = eventually(lambda: backend.spans(trace, "missing: tests"))
    assert (placeholder.status.code, placeholder.start_time_unix_nano) == (2, trace.origin)
    assert {span.parent_span_id.hex() for span in backend.spans(trace)} == {f"{1:016x}"}
    (log,) = eventually(lambda: backend.logs(trace))
    assert attributes_of(log)["fanout.summary"] == verdict["fanout.summary"] == log.body.string_value
    assert server.metric("fanout_runs_total", fanout_manifest="skipping", fanout_state="false_complete") == 1

    # A Collector may send them back, and a backend's download has them.
    own = ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": backend.spans(trace)}]}])
    assert server.post(own.SerializeToString(), PROTOBUF).status == 200
    server.settle()
    assert [run["state"] for run in server.runs_of(trace)] == ["false_complete"]
    assert server.metric("fanout_runs_total", fanout_manifest="skipping") == 1
    download = [trace.span(span.name, _plain(span), at=(10, 10)) for span in backend.spans(trace)]
    assert check(document(*spans, *download))["runs"] == check(document(*spans))["runs"]


def _plain(span):
    return {key: value for key, value in attributes_of(span).items() if isinstance(value, str | int | float)}


def test_a_late_span_gives_one_correction(server, backend):
    trace = Trace()
    first = trace.tool("a")
    server.send(first, trace.parent(inline("a", "b")))
    assert not server.expect(trace, "false_complete", "required_missing")["corrected"]
    server.send(trace.tool("b"))
    assert server.expect(trace, "complete", "covered")["corrected"]
    server.send(first, trace.span("unrelated"))
    server.settle()
    assert [(it["fanout.state"], it.get("fanout.run.corrected")) for it in backend.verdicts(trace, 2)] == [
        ("false_complete", None),
        ("complete", True),
    ]


def test_a_suspended_run_resumes_by_id_in_another_trace(server):
    first, job = Trace(), inline("a", "b", name="resumed")
    server.send(first.tool("a"), first.parent(job, "resumed-1", "suspended"))
    server.expect(first, "waiting", "required_missing")
    assert server.metric("fanout_open_runs", fanout_manifest="resumed") == 1
    second = Trace()
    server.send(second.tool("b"), second.parent(job, "resumed-1"))
    server.expect(second, "complete", "covered")
    assert (server.runs_of(first), server.metric("fanout_open_runs", fanout_manifest="resumed")) == ([], 0)
    third = Trace()
    server.send(third.parent(job, "resumed-1"))
    server.expect(third, "uncertain", "run_finalized")


def test_a_suspended_run_is_reported_at_its_deadline(server, backend):
    trace = Trace()
    server.send(trace.tool("a"), trace.parent(inline("a", "b", deadline="400ms"), "expiring-1", "suspended"))
    assert not server.expect(trace, "incomplete", "deadline_expired")["corrected"]
    eventually(lambda: backend.verdicts(trace, 1)[-1]["fanout.reason"] == "deadline_expired")


def test_a_trace_that_is_still_going_on_raises_no_alarm(server):
    trace, job = Trace(), inline("a")
    server.send(trace.tool("a", above=100), trace.parent(job, above=1, id=100))
    server.expect(trace, "complete", "covered")
    server.send(trace.tool("a", above=200, at=(21, 22)))
    server.settle()
    assert [run["state"] for run in server.runs_of(trace)] == ["complete"]
    server.send(trace.parent(job, at=(20, 30), above=1, id=200))
    server.settle()
    assert [(run["state"], run["corrected"]) for run in server.runs_of(trace)] == [("complete", False)] * 2


def test_a_hole_in_a_finished_trace_is_reported_at_once(server):
    trace = Trace()
    server.send(trace.tool("a"), trace.tool("a", above=99, failed=True), trace.parent(inline("a")))
    server.expect(trace, "uncertain", "trace_broken")


def test_a_call_that_failed_without_its_context_counts_as_in_a_file(server):
    trace, stray = Trace(), Trace()
    stray.origin = trace.origin
    server.send(stray.tool("lost", above=None, failed=True))
    server.settle()
    server.send(trace.tool("lost"), trace.parent(inline("lost")))
    server.expect(trace, "uncertain", "context_lost")


def test_a_run_that_a_processor_judged_is_listed_and_not_exported(server, backend, make_app):
    app = make_app(manifest("a", "b", name="unknown here"))
    for given in ("unknown here", manifest("a", "b")):
        with app.parent(given):
            finish("a")
    assert server.post(json.dumps(otlp(app.spans))).status == 200
    server.settle()
    ids = {verdict.run_id for verdict in app.verdicts}
    assert [run["state"] for run in server.runs() if run["run_id"] in ids] == ["false_complete"] * 2
    marker = Trace()
    server.send(marker.parent(inline("a")))
    backend.verdicts(marker, 1)
    assert not [id for id in ids if id.encode() in b"".join(backend.bodies["traces"] + backend.bodies["logs"])]


@pytest.mark.parametrize(
    ("name", "ending"), [("low", ("complete", "covered")), ("high", ("unverified", "check_failed"))]
)
def test_each_loaded_manifests_expressions_are_run_before_the_parent_comes(server, backend, name, ending):
    trace = Trace()
    server.send(trace.tool("scan", {RESULT: '{"risk": "low", "card": "SECRET-4111"}'}))
    server.send(trace.parent(name))
    server.expect(trace, *ending)
    backend.verdicts(trace, 1)
    shown = [server.ask("GET", path).body for path in ("/", "/api/runs", "/metrics")]
    assert b"SECRET" not in b"".join([*shown, *backend.bodies["traces"], *backend.bodies["logs"], server.log.encode()])


def test_an_inline_manifests_expressions_are_run_from_its_first_request_on(server):
    job, result = expecting("weigh", "result > 2"), {RESULT: "3"}
    early, together, later = Trace(), Trace(), Trace()
    server.send(early.tool("weigh", result))
    server.send(together.tool("weigh", result), together.parent(job), early.parent(job))
    server.send(later.tool("weigh", result))
    server.send(later.parent(job))
    assert "give `serve` a --manifest" in server.expect(early, "unverified", "content_unavailable")["summary"]
    server.expect(together, "complete", "covered")
    server.expect(later, "complete", "covered")


def test_an_inline_manifest_that_comes_last_still_selects_by_attributes(server):
    trace = Trace()
    server.send(trace.tool("a"), trace.span("query", {"db.operation": "DROP", "db.shard": 7}))
    server.send(trace.parent(inline("a", forbidden=[{"attributes": {"db.operation": "DROP", "db.shard": 7}}])))
    server.expect(trace, "false_complete", "forbidden_call")


def test_a_root_without_a_manifest_is_no_run(server):
    trace = Trace()
    server.send(trace.tool("scan"), trace.parent(None))
    server.settle()
    assert server.runs_of(trace) == []


@pytest.mark.parametrize("encoding", [JSON, PROTOBUF])
@pytest.mark.parametrize("fault", [{"spanId": "0102"}, {"endTimeUnixNano": "1"}])
def test_one_bad_span_costs_only_its_own_run(server, encoding, fault):
    good, bad = Trace(), Trace()
    spans = [good.tool("a"), bad.tool("a"), bad.tool("a") | fault, good.parent(inline("a")), bad.parent(inline("a"))]
    answer = server.post(json.dumps(document(*spans)) if encoding == JSON else protobuf(document(*spans)), encoding)
    assert (answer.status, answer.headers["Content-Type"]) == (200, encoding)
    if encoding == JSON:
        assert json.loads(answer.body)["partialSuccess"]["rejectedSpans"] == "1"
    else:
        assert ExportTraceServiceResponse.FromString(answer.body).partial_success.rejected_spans == 1
    server.expect(good, "complete", "covered")
    server.expect(bad, "uncertain", "trace_broken")


def test_spans_that_contradict_each_other_cost_only_their_own_run(server):
    good, twice, cycle = Trace(), Trace(), Trace()
    server.send(twice.tool("a", id=2), twice.parent(inline("a")))
    looped = [cycle.span("x", id=2, above=3), cycle.span("y", id=3, above=2), cycle.parent(inline("a"))]
    server.send(twice.tool("a", id=2, failed=True), *looped, good.tool("a"), good.parent(inline("a")))
    server.expect(good, "complete", "covered")
    server.expect(twice, "uncertain", "trace_broken")
    server.expect(cycle, "uncertain", "trace_broken")


@pytest.mark.parametrize("compression", ["NoCompression", "Gzip"])
def test_a_request_that_is_too_large_for_grpc_leaves_its_senders_runs_uncertain(compression):
    grpc = pytest.importorskip("grpc")
    with (
        Server("--grpc", "127.0.0.1:0") as server,
        grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        export, trace = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export"), Trace()
        refused = export.future(bytes(65 * 2**20), compression=grpc.Compression[compression])
        assert refused.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
        export(protobuf(document(trace.tool("a"), trace.parent(inline("a", forbidden=["wipe"])))))
        server.expect(trace, "uncertain", "trace_broken")


def test_an_exporters_own_messages_do_not_show_its_endpoints_secrets():
    with Backend() as gone:
        endpoint = f"{gone.url}/v1/traces?key=hunter2"
    with Server(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=endpoint, OTEL_EXPORTER_OTLP_TIMEOUT="2") as server:
        server.settle()
        eventually(lambda: "traces did not reach" in server.log, timeout=90)
        assert "hunter2" not in server.log


def test_the_answers_that_otlp_asks_for(server):
    trace = Trace()
    body = gzip.compress(protobuf(document(trace.tool("a"), trace.parent(inline("a")))))
    assert server.post(iter([body[:20], body[20:]]), PROTOBUF, Content_Encoding="gzip").status == 200
    server.expect(trace, "complete", "covered")
    for empty, encoding in ((b"", PROTOBUF), (b"{}", f"{JSON}; charset=utf-8")):
        assert server.post(empty, encoding)[::2] == (200, empty)
    answer = server.post(b"\xff\xff", PROTOBUF)
    assert (answer.status, answer.headers["Content-Type"]) == (400, PROTOBUF)
    assert "not a valid OTLP" in Status.FromString(answer.body).message
    for body in (b'{"resourceSpans": [', b'{"resourceSpans": 1}', b"[" * 100_000):
        answer = server.post(body)
        assert (answer.status, bool(json.loads(answer.body)["message"])) == (400, True)
    assert server.post(b'{"other": 1}').status == 200
    for path in ("/v1/logs", "/v1/metrics"):
        assert server.ask("POST", path, b"", {"Content-Type": PROTOBUF})[::2] == (200, b"")
        assert server.ask("POST", path, b"{}", {"Content-Type": JSON})[::2] == (200, b"{}")
    assert server.ask("GET", "/healthz").status == 200


@pytest.mark.parametrize(
    ("name", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstd.compress)]
)
def test_each_compression_and_what_a_later_protocol_may_add(server, name, compress):
    trace = Trace()
    call = trace.tool("a", events=[{"name": None}], status={"code": 7}, novelty={"a": 1})
    body = compress(json.dumps(document(call, trace.parent(inline("a")))).encode())
    assert server.post(body, Content_Encoding=name).status == 200
    server.expect(trace, "complete", "covered")
    for broken in (b"not compressed", body[:-9]):
        assert server.post(broken, Content_Encoding=name).status == 400


def test_runs_are_filtered_paged_shown_and_pruned(server, capsys):
    traces, job = [Trace() for _ in range(5)], inline("a", "b", name="paged")
    spans = [span for trace in traces for span in (trace.tool("a"), trace.parent(job))] + [traces[0].tool("b")]
    server.judge(document(*spans, resource={"service.name": "shop"}))

    def found(**filters):
        return [run["trace_id"] for run in server.runs(manifest="paged", limit=2, **filters)]

    newest_first = [trace.hex for trace in reversed(traces)]
    assert found() == found(service="shop", since="1h", status="pass,fail") == newest_first
    assert found(branch="b") == found(state="false_complete") == found(status="fail") == newest_first[:-1]
    assert found(until="1h") == found(since="2200-01-01T00:00:00+01:00") == found(service="other") == []
    for query in ("since=soon", "status=bad", "trace_id=1", "after=x", "limit=0", "colour=red", f"after={'9' * 30}-1"):
        assert server.ask("GET", f"/api/runs?{query}").status == 400
    place = f"{traces[1].hex}/{1:016x}"
    assert [server.ask("GET", f"/runs/{it}").status for it in (place, f"{traces[1].hex}/{2:016x}")] == [200, 404]

    def say(*arguments, code=0):
        assert main([*arguments, "--ledger", server.ledger]) == code
        return capsys.readouterr().out

    listed = json.loads(say("runs", "--manifest", "paged@1", "--state", "false_complete", "--format", "json"))
    assert (len(listed), place in {run["run_id"] for run in listed}) == (4, True)
    assert "'b' never started" in say("show", place, code=1)
    assert "complete" in say("show", traces[0].hex)
    assert say("prune", "--older-than", "1h") == "deleted 0 runs\n"
    assert say("prune", "--older-than", "0s", "--dry-run") == f"would {say('prune', '--older-than', '0s')}".replace(
        "ed", "e"
    )
    assert found() == []


def test_a_web_page_can_neither_post_nor_read(server):
    for origin in ("http://site.example", "null", server.url):
        assert server.post(b"{}", Origin=origin).status == 403
    assert server.post(b"{}", "text/plain").status == 415
    for headers in ({"Origin": "http://site.example"}, {"Host": "site.example"}, {"Host": "localhost.site.example"}):
        assert {server.ask("GET", path, headers=headers).status for path in ("/", "/api/runs", "/metrics")} == {403}
    answer = server.ask("OPTIONS", "/v1/traces", headers={"Origin": "http://site.example"})
    assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (403, None)
    assert server.ask("GET", "/", headers={"Host": "localhost:4318"}).status == 200


def test_inline_manifests_add_a_bounded_number_of_labels(server):
    traces = [Trace() for _ in range(120)]
    server.send(*(trace.parent(inline(f"branch {trace.id}", name=f"job {trace.id}")) for trace in traces))
    server.settle()
    text = server.ask("GET", "/metrics").body.decode()
    assert len({trace.id for trace in traces if f'"job {trace.id}"' in text}) <= 50
    assert ('fanout_manifest="(other)"' in text, "branch " in text) == (True, False)


def test_a_ledger_that_cannot_be_used_gives_one_line(tmp_path):
    (tmp_path / "other.db").write_text("not a database, though long enough to be taken for one" * 10)
    assert "the folder does not exist" in refusal("--ledger", f"sqlite:///{tmp_path}/none/runs.db")
    assert "not a database" in refusal("--ledger", f"sqlite:///{tmp_path}/other.db")


def test_it_refuses_to_export_to_itself(server):
    endpoint = server.url.replace("127.0.0.1", "localhost")
    assert "to itself" in refusal("--listen", server.address, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint)
