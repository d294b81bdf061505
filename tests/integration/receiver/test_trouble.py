"""The receiver at its limits, with a backend in trouble, across restarts, and with bad input."""

import gzip
import json
import random
import socket

import pytest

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
        eventually(lambda: server.metric("fanout_receiver_held_bytes") == 0)
        assert server.runs_of(other) == []
        # Without the failure that was given up, these two would be complete.
        server.send(fitting.tool("a", at=(3, 4)), fitting.parent("job"))
        eventually(lambda: "raise --give-up" in server.runs_of(fitting)[0]["summary"])


def test_a_run_that_is_resumed_after_it_was_forgotten_is_uncertain():
    with Server("--give-up", "100ms") as server:
        first, job = Trace(), inline("a", "b", deadline="300ms")
        server.send(first.tool("a"), first.parent(job, "slow", "suspended"))
        server.expect(first, "incomplete", "deadline_expired")
        eventually(lambda: server.metric("fanout_receiver_held_bytes") == 0)
        second = Trace()
        server.send(second.tool("a"), second.tool("b"), second.parent(job, "slow"))
        server.expect(second, "uncertain", "trace_broken")


def test_at_its_memory_limit_it_refuses_and_evicts_and_no_run_that_lost_a_span_is_complete():
    with Server("--memory", 1) as server:
        suspended, traces = Trace(), []
        server.send(suspended.tool("a"), suspended.parent(inline("a", "b"), "paused", "suspended"))
        answers = []
        while [answer.status for answer in answers].count(503) < 3:
            assert len(answers) < 2000
            traces += (batch := [Trace() for _ in range(40)])
            answers.append(server.post(json.dumps(document(*(trace.tool("a", failed=True) for trace in batch)))))
            assert server.metric("fanout_receiver_held_bytes") <= 2**20
        assert {(it.status, it.headers["Retry-After"]) for it in answers} == {(200, None), (503, "2")}
        assert server.metric("fanout_receiver_spans_total", fate="refused") == 120
        eventually(lambda: server.metric("fanout_receiver_spans_total", fate="evicted"))
        for trace in (evicted := traces[0], refused := traces[-1]):
            body = json.dumps(document(trace.tool("a", at=(3, 4)), trace.parent(JOB)))
            eventually(lambda body=body: server.post(body).status == 200)
        server.expect(evicted, "uncertain", "limit_exceeded")
        server.expect(refused, "uncertain", "limit_exceeded")
        server.expect(suspended, "waiting", "required_missing")
        healthy(server)


def test_prompts_and_results_are_not_kept():
    with Server(settle="1h") as server:
        before = server.peak_mib()
        for number in range(300):
            trace, text = Trace(), f"{number} " + "x" * 2**19
            chat = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": text}
            server.send(trace.span("chat", chat), trace.tool("a", {"gen_ai.tool.call.result": text}))
        assert server.peak_mib() - before < 30


def test_a_body_past_the_limit_is_refused_under_a_cap_on_memory():
    with Server() as server:
        going_on, before = Trace(), server.peak_mib()
        gigabytes = gzip.compress(bytes(2**24)) * 1000
        assert server.post(gigabytes, PROTOBUF, Content_Encoding="gzip").status == 413
        assert server.post(bytes(2**26 + 1), PROTOBUF).status == 413
        assert server.post((bytes(2**20) for _ in range(65)), JSON).status == 413
        assert server.post(b"\x0a\x00" * 2**24, PROTOBUF).status == 413
        assert server.post(b'{"resourceSpans": [%b{}]}' % (b"{}," * 2**23)).status == 413
        assert server.peak_mib() - before < 200
        server.send(going_on.tool("a"), going_on.parent(JOB))
        server.expect(going_on, "uncertain", "limit_exceeded")
        healthy(server)


def test_mutated_requests_get_200_or_400_and_break_nothing():
    chance = random.Random(1)
    values = ["", "{", "[]", "null", -1, 2**63, 1.5, True, ["a", 1], [[]], "\u0000", "auto", JOB, "x" * 3000]
    keys = ["fanout.manifest", "fanout.run.id", "fanout.state", "fanout.reason", "fanout.proof", "fanout.branch.id"]
    keys += ["fanout.merged.digests", "fanout.parent.outcome", "gen_ai.operation.name", "gen_ai.output.messages"]
    keys += [f"fanout.replay.{it}" for it in ("frozen_at", "judged_at", "manifests", "running", "outcomes", "hashes")]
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


def test_a_backend_that_hangs_or_fails_never_stalls_intake_and_its_losses_are_counted(backend):
    backend.open.clear()
    with Server(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{backend.url}/v1/traces") as server:
        # Each run gives a verdict span and twenty placeholders.
        job = inline(*map(str, range(20)))
        server.send(*(Trace().parent(job) for _ in range(600)))
        healthy(server)
        assert server.metric("fanout_receiver_dropped_total", signal="traces") >= 600 * 21 - 10_000 - 512
        backend.status = 400
        backend.open.set()
        eventually(lambda: server.metric("fanout_receiver_dropped_total", signal="traces") == 600 * 21 + 1, timeout=60)


def test_sigterm_reports_the_open_runs_and_flushes(backend):
    with Server(settle="1h", OTEL_EXPORTER_OTLP_ENDPOINT=backend.url) as server:
        ended, going_on = Trace(), Trace()
        server.send(ended.parent(JOB), going_on.span("step", {"fanout.branch.id": "a"}))
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert [span.name for span in backend.spans(ended)] == ["fanout.verdict", "missing: a"]
    assert backend.verdicts(going_on, 1)[0]["fanout.state"] == "uncertain"
    assert (len(backend.logs(ended)), "fanout.runs" in backend.metric_names()) == (1, True)


def test_a_run_that_straddles_a_kill_is_uncertain():
    with Server() as killed:
        trace = Trace()
        killed.send(trace.tool("a", failed=True))
    with Server(listen=killed.address) as server:
        server.send(trace.tool("a", at=(3, 4)), trace.parent(JOB))
        assert "before the receiver" in server.expect(trace, "uncertain", "trace_broken")["summary"]
        healthy(server)


def test_the_last_ten_thousand_runs_are_listed():
    with Server() as server:
        traces = [Trace() for _ in range(10_050)]
        server.send(*(trace.parent(JOB) for trace in traces))
        eventually(lambda: server.metric("fanout_runs_total") == len(traces), timeout=60)
        assert [run["trace_id"] for run in server.runs()] == [trace.hex for trace in traces[:49:-1]]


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
