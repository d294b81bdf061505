"""Real receivers that are killed, stopped and doubled, on SQLite and on PostgreSQL."""

import json
import resource
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import grpc
import psycopg
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from tests.integration.ledgers.servers import PASSWORD, Postgres, free_port, pgbouncer
from tests.ledger.released import DATA, said_of_ledger
from tests.receiver.serving import Server, Trace, command, environment, inline, protobuf, refusal
from tests.support import document, eventually

JOB = inline("a", "b", forbidden=["wipe"])
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    is_sqlite = request.param == "sqlite"
    return f"sqlite:///{tmp_path}/runs.db" if is_sqlite else request.getfixturevalue("postgres").new_database()


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda url, *arguments, **options: stack.enter_context(
            Server(*arguments, OTEL_FANOUT_LEDGER=url, **options)
        )


def whole(trace, *tools):
    return [*map(trace.tool, tools), trace.parent(JOB)]


def test_spans_and_verdicts_outlive_a_kill(start, url):
    first = start(url)
    judged, good, bad = Trace(), Trace(), Trace()
    first.send(*whole(judged, "a"))
    first.expect(judged, "false_complete", "required_missing")
    first.send(good.tool("a"), bad.tool("wipe"))
    first.process.kill()
    second = start(url)
    second.send(*whole(good, "b"), *whole(bad, "a", "b"))
    second.expect(judged, "false_complete", "required_missing")
    second.expect(good, "complete", "covered")
    second.expect(bad, "false_complete", "forbidden_call")


def test_stopping_judges_nothing_early(start, url, backend, tmp_path):
    first = start(url, settle="1h", OTEL_EXPORTER_OTLP_ENDPOINT=backend.url)
    trace = Trace()
    first.send(*whole(trace, "a", "b"))
    first.process.terminate()
    assert (first.process.wait(60), list(tmp_path.glob("*-wal")), first.stored("verdicts")) == (0, [], 0)
    second = start(url, OTEL_EXPORTER_OTLP_ENDPOINT=backend.url)
    second.send(trace.tool("wipe"))
    assert [verdict["fanout.reason"] for verdict in backend.verdicts(trace, 1)] == ["forbidden_call"]


def test_two_receivers_share_runs_that_span_several_traces(start, url):
    one, other = start(url), start(url)
    runs = [(Trace(), Trace(), Trace()) for _ in range(100)]
    for number, (first, consumer, second) in enumerate(runs):
        second.origin += 20 * 10**6
        link = {"traceId": first.hex, "spanId": f"{1:016x}"}
        one.send(first.parent(JOB, f"run {number}", "suspended"))
        other.send(consumer.tool("a", above=None, links=[link]))
        (one, other)[number % 2].send(second.tool("b"), second.parent(JOB, f"run {number}"))
    expected = [(second.hex, "covered") for _, _, second in reversed(runs)]
    for server in (one, other):
        eventually(lambda server=server: [(it["trace_id"], it["reason"]) for it in server.runs()] == expected, 60)


def test_exports_wait_in_the_ledger_for_the_backend_and_for_another_receiver(start, url, backend):
    backend.status = 400
    first = start(url, OTEL_EXPORTER_OTLP_ENDPOINT=backend.url)
    trace = Trace()
    first.send(*whole(trace, "a"))
    eventually(lambda: "did not reach" in first.log)
    assert first.metric("fanout_receiver_lag_seconds", queue="outbox") > 0
    first.process.terminate()
    first.process.wait()
    backend.status = 200
    second = start(url, OTEL_EXPORTER_OTLP_ENDPOINT=backend.url)
    eventually(lambda: second.stored("outbox") == 0, timeout=60)
    assert ([span.name for span in backend.spans(trace)], len(backend.logs(trace))) == (
        ["fanout.verdict", "missing: b"],
        1,
    )


def test_a_ledger_of_schema_1_is_migrated_by_several_processes_at_once(start, url):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript((DATA / "sqlite.sql").read_text())
    else:
        subprocess.run(["psql", "--quiet", url, "--file", DATA / "postgresql.sql"], check=True, capture_output=True)
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(subprocess.run, command("runs", "--ledger", url), capture_output=True)
        server, *_ = pool.map(lambda _: start(url, "--keep", "10000d"), range(3))
    assert listing.result().returncode == 0, listing.result().stderr
    expected = json.loads((DATA / "ledger-verdicts.json").read_text())
    eventually(lambda: len(server.runs()) == len(expected["show"]))
    assert {run["run_id"]: [run["state"], run["reason"]] for run in server.runs()} == expected["show"]
    assert said_of_ledger(url) == expected


def test_it_works_behind_pgbouncer(start, postgres):
    with pgbouncer(postgres) as port:
        server = start(postgres.new_database().replace(str(postgres.port), str(port)))
        server.send(*whole(trace := Trace(), "a", "b"))
        server.expect(trace, "complete", "covered")


def test_a_locked_ledger_gives_503_and_unavailable_with_a_delay(start, url):
    server = start(url, "--grpc", "127.0.0.1:0")
    trace = Trace()
    spans = whole(trace, "a", "b")
    is_sqlite = url.startswith("sqlite")
    with (
        closing(sqlite3.connect(url.removeprefix("sqlite:///")) if is_sqlite else psycopg.connect(url)) as other,
        grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        other.execute("BEGIN IMMEDIATE" if is_sqlite else "LOCK TABLE fanout_spans")
        call = channel.unary_unary(EXPORT).future(protobuf(document(*spans)))
        answer = server.post(json.dumps(document(*spans)))
        assert (answer.status, answer.headers["Retry-After"], call.code().name) == (503, "2", "UNAVAILABLE")
        (detail,) = Status.FromString(dict(call.trailing_metadata())["grpc-status-details-bin"]).details
        assert RetryInfo.FromString(detail.value).retry_delay.seconds == 2
        assert server.ask("GET", "/api/runs").status == 200
    server.settle()
    server.send(*whole(after := Trace(), "a", "b"))
    server.expect(after, "complete", "covered")


def test_a_full_disk_gives_503_and_loses_nothing_that_was_accepted(start, tmp_path):
    server = start(f"sqlite:///{tmp_path}/runs.db")
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2**21, resource.RLIM_INFINITY))
    accepted, status = [], 200
    while status == 200:
        assert len(accepted) < 10_000
        traces = [Trace() for _ in range(20)]
        status = server.post(json.dumps(document(*(span for it in traces for span in whole(it, "wipe"))))).status
        accepted += traces if status == 200 else []
    assert (status, bool(accepted), "the ledger is unavailable" in server.log) == (503, True, True)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    expected = {trace.hex: "forbidden_call" for trace in accepted}
    eventually(lambda: {run["trace_id"]: run["reason"] for run in server.runs()} == expected, timeout=60)


def test_a_database_that_is_away_gives_503_or_one_line_at_the_start(start, postgres):
    server = start(url := postgres.new_database())
    postgres.stop()
    try:
        assert server.post(json.dumps(document(Trace().tool("a")))).status == 503
        assert [server.ask("GET", path).status for path in ("/api/runs", "/metrics", "/healthz")] == [503, 200, 200]
    finally:
        postgres.start()
    said = refusal("--ledger", url.replace(str(postgres.port), str(free_port())))
    assert ("Connection refused" in said, PASSWORD in said + server.log) == (True, False)
    eventually(lambda: server.post(json.dumps(document(Trace().tool("a")))).status == 200)


def test_a_read_only_folder_gives_one_line_and_memory_needs_none(tmp_path):
    tmp_path.chmod(0o555)
    as_a_user = ["setpriv", "--bounding-set=-dac_override", *command("serve", "--listen", "127.0.0.1:0")]
    options = {"cwd": tmp_path, "env": environment(), "text": True}
    done = subprocess.run(as_a_user, capture_output=True, timeout=60, **options)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert f"{tmp_path}/otel-fanout.db" in done.stderr
    assert "may write the file and its folder" in done.stderr
    with Server("--ledger", "memory") as server:
        server.send(*whole(trace := Trace(), "a", "b"))
        server.expect(trace, "complete", "covered")
