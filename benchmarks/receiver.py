"""`otel-fanout serve`: spans for each second of its process's CPU time, commits and verdicts included."""

import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from benchmarks.harness import ids, tool
from tests.integration.ledgers.servers import Postgres, listens
from tests.receiver.serving import JSON, PROTOBUF, Backend, Server, environment, protobuf
from tests.support import document, eventually, raw_span

PEER = os.environ.get("BENCH_PEER_PYTHON")
"""A Python that has agentevals-cli."""
SCALE = float(os.environ.get("BENCH_SCALE", 1))
"""Multiplies the size of each trial."""
MANIFEST = {"name": "job", "deadline": "1h", "required": ids(6)}
TRACES = 256
BLOCK = 10 * TRACES
"""The spans that are encoded once, and then sent again and again with other ids."""
MARK = bytes.fromhex("f00dfeedfa")
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
CHAT = "chat", {"gen_ai.operation.name": "chat", "gen_ai.request.model": "scripted", "gen_ai.usage.input_tokens": 1200}
AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "lead"}
QUERY = "SELECT orders", {"db.system.name": "postgresql", "db.namespace": "shop", "server.port": 5432}


def trace_of(number, is_run):
    """Ten spans. A run has its parent, an agent, two chats and six tools; one in 32 skips a tool."""
    start = time.time_ns() + 3600 * 10**9
    mark = int.from_bytes(MARK, "big")
    first_id = mark << 24 | number << 8

    def span(id, above, *rest):
        return raw_span(first_id + id, above and first_id + above, *rest, trace_id=mark << 88 | number)

    calls = [CHAT, *map(tool, ids(6)), CHAT] if is_run else [QUERY] * 8
    if is_run and number % 32 == 0:
        calls[6] = CHAT
    return [
        *(span(3 + place, 2, name, start + 10 + place, start + 90, it) for place, (name, it) in enumerate(calls)),
        span(2, 1, "invoke_agent lead" if is_run else "handler", start + 1, start + 99, AGENT if is_run else {}),
        span(1, None, "POST /ask", start, start + 100, {"fanout.manifest": "job"} if is_run else {}),
    ]


def requests(blocks, size, encoding=PROTOBUF, one_run_in=1):
    spans = [span for number in range(TRACES) for span in trace_of(number, number % one_run_in == 0)]
    # agentevals-cli takes no more than 100 sessions, and makes one of each trace unless it is given a name.
    resource = {"agentevals.session_name": MARK.hex()}
    encode = protobuf if encoding == PROTOBUF else lambda data: json.dumps(data).encode()
    bodies = [encode(document(*spans[at : at + size], resource=resource)) for at in range(0, BLOCK, size)]
    for _ in range(blocks):
        own = os.urandom(len(MARK))
        yield from (body.replace(MARK, own).replace(MARK.hex().encode(), own.hex().encode()) for body in bodies)


def scaled(count):
    return max(round(count * SCALE), 1)


def cpu_seconds(process):
    """With that of its children, living or not."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    seconds = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    for child in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
        with suppress(OSError):
            seconds += cpu_seconds(SimpleNamespace(pid=child))
    return seconds


def post_all(address, bodies, encoding=PROTOBUF):
    with closing(http.client.HTTPConnection(address, timeout=120)) as connection:
        for body in bodies:
            connection.request("POST", "/v1/traces", body, {"Content-Type": encoding})
            answer = connection.getresponse()
            content = answer.read()
            assert answer.status == 200, content
            assert encoding == JSON or not ExportTraceServiceResponse.FromString(content).partial_success.rejected_spans


@contextmanager
def serving(*arguments, **settings):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.json").write_text(json.dumps(MANIFEST))
        with Server("--manifest", folder, "--give-up", "3s", *arguments, settle="1s", **settings) as server:
            yield server


def await_verdicts(server, runs):
    """Also waits for the exports, and for the spans to be deleted, which is a part of their cost."""
    while server.stored("traces") or server.stored("outbox"):
        time.sleep(0.5)
    assert server.metric("fanout_runs_total") == runs


def ours(blocks, size=512, encoding=PROTOBUF, one_run_in=1, over_grpc=False, exporting=False, **settings):
    with ExitStack() as stack:
        settings |= {"OTEL_EXPORTER_OTLP_ENDPOINT": stack.enter_context(Backend()).url} if exporting else {}
        server = stack.enter_context(serving(*["--grpc", "127.0.0.1:0"] * over_grpc, **settings))
        bodies, before = list(requests(blocks, size, encoding, one_run_in)), cpu_seconds(server.process)
        if over_grpc:
            channel = stack.enter_context(grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]))
            assert set(map(channel.unary_unary(EXPORT), bodies)) == {b""}
        else:
            post_all(server.address, bodies, encoding)
        await_verdicts(server, blocks * len(range(0, TRACES, one_run_in)))
        assert server.metric("fanout_runs_total", fanout_state="false_complete") > 0
        return blocks * BLOCK / (cpu_seconds(server.process) - before)


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def peer(blocks):
    """Its time includes what it does once a session is quiet, as ours includes the verdicts."""
    api, otlp, other = free_ports(3)
    ports = [f"--port={api}", f"--otlp-http-port={otlp}", f"--otlp-grpc-port={other}", "--api-grpc-port=0"]
    command = [Path(PEER).with_name("agentevals"), "serve", "--headless", "--host=127.0.0.1", *ports]
    process = subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        eventually(lambda: listens(api) and listens(otlp), timeout=90)
        bodies = list(requests(blocks, 512))
        before = cpu_seconds(process)
        post_all(f"127.0.0.1:{otlp}", bodies)
        time.sleep(3)
        used = 0
        while cpu_seconds(process) > used + 0.05:
            used = cpu_seconds(process)
            time.sleep(2)
        return blocks * BLOCK / (cpu_seconds(process) - before)
    finally:
        process.kill()
        process.wait()


def on_postgresql(blocks):
    """The spans for each CPU-second of the receiver, and for each of the database."""
    with Postgres() as postgres:
        url, before = postgres.new_database(), cpu_seconds(postgres)
        rate = ours(blocks, OTEL_FANOUT_LEDGER=url)
        return rate, blocks * BLOCK / (cpu_seconds(postgres) - before)


def show(name, rate, remark=""):
    print(f"  {name:64} {rate:9,.0f} spans/s {remark}", flush=True)


def main():
    baseline = peer(scaled(12))
    show("agentevals-cli serve, 512 spans a request", baseline)
    trials = {
        "512 spans a request, every span in a run": partial(ours, scaled(40)),
        "the same, exporting verdicts as spans, logs and metrics": partial(ours, scaled(20), exporting=True),
        "512 spans a request, one trace in eight a run": partial(ours, scaled(40), one_run_in=8),
        "8 spans a request": partial(ours, scaled(12), size=8),
        "512 spans a request, JSON": partial(ours, scaled(20), encoding=JSON),
        "512 spans a request, gRPC": partial(ours, scaled(20), over_grpc=True),
    }
    for number, (name, trial) in enumerate(trials.items()):
        rate = trial()
        show(name, rate, f"{rate / baseline:6.1f}x{'  target 2x' * (not number)}")
    rate, of_database = on_postgresql(scaled(60))
    show("the first on PostgreSQL: the receiver", rate, f"{rate / baseline:6.1f}x")
    show(
        "the first on PostgreSQL: the database", of_database, f"{of_database / rate:6.1f} busy receivers for each core"
    )
