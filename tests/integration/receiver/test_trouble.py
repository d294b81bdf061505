"""The receiver at its limits, with a backend in trouble, and with bad input."""

import gzip
import json
import random
import resource
import socket
import zlib

import pytest

from otel_fanout._receiver.decoding import zstd
from tests.receiver.serving import JSON, PROTOBUF, Server, Trace, inline, protobuf, refusal
from tests.support import document, eventually

TOKEN = "correct-horse"
JOB = inline("a")


def healthy(server):
    trace = Trace()
    server.send(trace.tool("a"), trace.parent(JOB))
    server.expect(trace, "complete", "covered")
    return trace


def test_a_trace_whose_parent_never_comes_is_given_up(tmp_path, backend):
    (tmp_path / "job.json").write_text(JOB)
    with Server("--manifest", tmp_path, "--give-up", "500ms", OTEL_EXPORTER_OTLP_ENDPOINT=backend.url) as server:
        other, fitting = Trace(), Trace()
        server.send(other.tool("unrelated"), fitting.tool("a", failed=True))
        assert "parent span is missing" in server.expect(fitting, "uncertain", "trace_broken")["summary"]
        assert backend.verdicts(fitting, 1)[0]["fanout.reason"] == "trace_broken"
        assert server.runs_of(other) == []


def test_prompts_and_results_are_not_kept():
    with Server(settle="1h") as server:
        before = server.peak_mib()
        for number in range(300):
            trace, text = Trace(), f"{number} " + "x" * 2**19
            chat = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": text}
            server.send(trace.span("chat", chat), trace.tool("a", {"gen_ai.tool.call.result": text}))
        assert server.peak_mib() - before < 30


def field(number, content):
    size, length = len(content), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def test_a_body_past_the_limits_is_refused_under_a_cap_on_memory():
    with Server() as server:
        going_on, before = Trace(), server.peak_mib()
        healthy(server)
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (2**29, 2**29))
        compressors = {"gzip": gzip.compress, "zstd": zstd.compress}
        for name, compress in compressors.items():
            assert server.post(compress(bytes(2**24)) * 1000, PROTOBUF, Content_Encoding=name).status == 413
        assert server.post(zlib.compress(bytes(2**27), 1), PROTOBUF, Content_Encoding="deflate").status == 413
        assert server.post(bytes(2**26 + 1), PROTOBUF).status == 413
        assert server.post((bytes(2**20) for _ in range(65)), JSON).status == 413
        assert server.post(b'{"resourceSpans": [%b{}]}' % (b"{}," * 2**23)).status == 413
        # Each of these is under the limit in bytes, and would take gigabytes if it were decoded at once.
        events = field(11, b"\x20\x01") * 15_000_000
        for body in (b"\x0a\x00" * 30_000_000, field(1, field(2, field(2, events)))):
            assert server.post(body, PROTOBUF).status in (413, 503)
        eventually(lambda: server.post(b"{}").status == 200, timeout=60)
        assert server.peak_mib() - before < 250
        server.send(going_on.tool("a"), going_on.parent(JOB))
        server.expect(going_on, "uncertain", "trace_broken")
        healthy(server)


def test_a_large_request_of_ordinary_spans_is_taken_whole():
    with Server() as server:
        traces, text = [Trace() for _ in range(4000)], {"gen_ai.tool.call.result": "x" * 10_000}
        body = protobuf(document(*(span for it in traces for span in (it.tool("a", text), it.parent(JOB)))))
        assert server.post(body, PROTOBUF).status == 200
        eventually(lambda: server.metric("fanout_runs_total", fanout_state="complete") == 4000, timeout=60)
        assert server.peak_mib() < 300


def test_mutated_requests_get_200_or_400_and_break_nothing():
    chance = random.Random(1)
    values = ["", "{", "[]", "null", -1, 2**63, 1.5, True, ["a", 1], [[]], "\u0000", "auto", JOB, "x" * 3000]
    keys = ["fanout.manifest", "fanout.run.id", "fanout.state", "fanout.reason", "fanout.proof", "fanout.branch.id"]
    keys += ["fanout.merged.digests", "fanout.parent.outcome", "gen_ai.operation.name", "gen_ai.output.messages"]
    keys += [
        f"fanout.replay.{it}" for it in ("frozen_at", "judged_at", "manifests", "running", "outcomes", "fingerprints")
    ]
    job = inline({"id": "a", "key": "args.id", "attributes": {"k": 1}}, requested_calls=True)
    with Server("--auto", "--give-up", "300ms") as server:
        for _ in range(1500):
            trace = Trace()
            odd = [{key: chance.choice(values) for key in chance.sample(keys, chance.randrange(3))} for _ in range(2)]
            spans = [trace.tool("a", odd[0]), trace.span("parent", {"fanout.manifest": job} | odd[1], (0, 9), None, 1)]
            as_json = chance.random() < 0.5 or 2**63 in [*odd[0].values(), *odd[1].values()]
            body = bytearray(json.dumps(document(*spans)).encode() if as_json else protobuf(document(*spans)))
            for _ in range(chance.choice([0, 0, 1, 3])):
                at = chance.randrange(len(body))
                body[at : at + chance.randrange(3)] = chance.choice([b"9", b"-", b'"', chance.randbytes(1)])
            zipped = {"Content_Encoding": "gzip"} if chance.random() < 0.1 else {}
            body = gzip.compress(body)[: chance.choice([-5, None])] if zipped else body
            assert server.post(bytes(body), JSON if as_json else PROTOBUF, **zipped).status in (200, 400)
        healthy(server)
        assert {server.ask("GET", path).status for path in ("/", "/api/runs", "/metrics")} == {200}
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_a_backend_that_hangs_never_stalls_judging_and_gets_everything_later(backend):
    backend.open.clear()
    with Server(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{backend.url}/v1/traces") as server:
        traces = [Trace() for _ in range(600)]
        server.send(*(trace.parent(JOB) for trace in traces))
        healthy(server)
        assert server.stored("outbox") == 601
        backend.open.set()
        eventually(lambda: server.stored("outbox") == 0, timeout=60)
        assert backend.spans(traces[0])
        assert backend.spans(traces[-1])


def test_sigterm_flushes_the_metrics(backend):
    with Server(OTEL_EXPORTER_OTLP_ENDPOINT=backend.url) as server:
        healthy(server)
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert "fanout.runs" in backend.metric_names()


def test_a_token_guards_all_but_liveness_and_is_never_logged():
    with Server(listen="0.0.0.0:0", OTEL_FANOUT_TOKEN=TOKEN) as server:
        for given in ("", "Bearer wrong", TOKEN, "Basic !", f"Bearer {TOKEN}x", "Bearer \xe9"):
            paths = ("/", "/api/runs", "/metrics", "/other", "/healthz")
            assert [server.ask("GET", it, headers={"Authorization": given}).status for it in paths] == [401] * 4 + [200]
            assert server.post(b"{}", Authorization=given).status == 401
        with socket.create_connection(("127.0.0.1", int(server.address.rpartition(":")[2]))) as connection:
            connection.sendall(f"GET / HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\x01\r\n\r\n".encode())
            assert b" 400 " in connection.recv(100)
        healthy(server)
        assert TOKEN not in server.log


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["--listen", "0.0.0.0:4318"], {}, "set OTEL_FANOUT_TOKEN"),
        (["--grpc", "[::]:4317"], {"OTEL_FANOUT_TOKEN": " "}, "set OTEL_FANOUT_TOKEN"),
        ([], {"OTEL_TRACES_EXPORTER": "otlp"}, "to itself"),
        (["--grpc", "127.0.0.1:4317"], {"OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": "localhost:4317"}, "logs to itself"),
        (["--listen", "4318"], {}, "is no address"),
        (["--settle", "soon"], {}, "is no duration"),
    ],
)
def test_it_refuses_to_start(arguments, settings, message):
    assert message in refusal(*arguments, **settings)


def test_a_port_that_is_taken_gives_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in refusal("--listen", f"127.0.0.1:{taken.getsockname()[1]}")
