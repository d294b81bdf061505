"""A real `otel-fanout serve` on loopback, a backend for it to export to, and spans to send it."""

import http.client
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import namedtuple
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_fanout._ledger.connection import Connection
from tests.support import document, eventually, raw_span, tool_attributes, with_base64_ids

JSON, PROTOBUF = "application/json", "application/x-protobuf"
MS = 10**6
Answer = namedtuple("Answer", "status headers body")
_ids = itertools.count(1)


def environment(**settings):
    ours = {name: value for name, value in os.environ.items() if not name.upper().endswith("_PROXY")}
    return {name: value for name, value in ours.items() if not name.startswith("OTEL_")} | settings


def command(*arguments):
    return [sys.executable, "-m", "otel_fanout", *map(str, arguments)]


def refusal(*arguments, **settings):
    """What `serve` says when it does not start."""
    settings.setdefault("OTEL_FANOUT_LEDGER", "memory")
    options = {"env": environment(**settings), "capture_output": True, "text": True, "timeout": 60}
    done = subprocess.run(command("serve", *arguments), **options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    return done.stderr


def protobuf(data):
    return json_format.ParseDict(with_base64_ids(data), ExportTraceServiceRequest()).SerializeToString()


class Server:
    def __init__(self, *arguments, listen="127.0.0.1:0", settle="100ms", **settings):
        self.token = settings.get("OTEL_FANOUT_TOKEN")
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        self.ledger = settings.setdefault("OTEL_FANOUT_LEDGER", f"sqlite:///{self._folder.name}/runs.db")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command("serve", "--listen", listen, "--settle", settle, *arguments),
                env=environment(**settings),
                stdout=log,
                stderr=log,
            )
        eventually(lambda: "See runs at" in self.log or self.process.poll() is not None, timeout=60)
        assert self.process.poll() is None, self.log
        self.address = re.search(r"http://(\S+)/v1/traces", self.log)[1]
        self.url = f"http://{self.address}"
        self.grpc = "".join(re.findall(r"gRPC to (\S+)", self.log))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        log = self.log
        self._folder.cleanup()
        assert "otel-fanout failed" not in log, log

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def ask(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection(self.address, timeout=60)
        own = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        try:
            connection.request(method, path, body, {k: v for k, v in (own | (headers or {})).items() if v})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def post(self, body, content_type=JSON, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.ask("POST", "/v1/traces", body, {"Content-Type": content_type, **headers})

    def send(self, *spans):
        answer = self.post(json.dumps(document(*spans)))
        assert (answer.status, answer.body) == (200, b"{}")

    def runs(self, **filters):
        """Every page of /api/runs, the newest run first."""
        runs, path = [], f"/api/runs?{urlencode(filters)}"
        while path:
            page = json.loads(self.ask("GET", path).body)
            runs, path = runs + page["runs"], page["next"]
        return runs

    def runs_of(self, *traces):
        return [run for trace in traces for run in self.runs(trace_id=trace.hex)]

    def judge(self, *documents):
        """Sends OTLP/JSON documents, and returns all listed runs once those in the documents have settled."""
        for data in documents:
            assert self.post(json.dumps(data)).status == 200
        self.settle()
        return self.runs()

    def stored(self, table):
        """The number of rows in one of the ledger's tables."""
        with closing(Connection(self.ledger, "command")) as connection:
            return connection.select(f"SELECT count(*) FROM fanout_{table}")[0][0]

    def expect(self, trace, state, reason):
        """Waits until the trace's one run stands so, and returns it."""
        give_up = time.monotonic() + 30
        while (found := [(it["state"], it["reason"]) for it in self.runs_of(trace)]) != [(state, reason)]:
            assert time.monotonic() < give_up, found
            time.sleep(0.02)
        return self.runs_of(trace)[0]

    def settle(self):
        """Returns once all that was sent before has been judged, since traces are judged in their order."""
        for _ in range(2):  # A trace that came in several requests is looked at twice.
            marker = Trace()
            self.send(marker.tool("a"), marker.parent(inline("a", name="marker")))
            eventually(partial(self.runs_of, marker), timeout=60)

    def metric(self, name, **labels):
        lines = [
            line for line in self.ask("GET", "/metrics").body.decode().splitlines() if re.match(name + r"\W", line)
        ]
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(float(line.split()[-1]) for line in lines if all(label in line for label in wanted))

    def peak_mib(self):
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024


def inline(*required, **keys):
    return json.dumps({"name": "job", "deadline": "1h", "proof": "status", "required": required, **keys})


class Trace:
    """Makes OTLP/JSON spans. Times are milliseconds from now, and the parent has the id 1."""

    def __init__(self):
        self.id, self.origin, self._ids = next(_ids), time.time_ns(), itertools.count(2)
        self.hex = f"{self.id:032x}"

    def span(self, name, attributes=None, at=(1, 2), above=1, id=None, failed=False, **more):
        start, end = (self.origin + each * MS for each in at)
        status = {"status": {"code": 2}} if failed else {}
        return raw_span(id or next(self._ids), above, name, start, end, attributes, self.id, **status, **more)

    def tool(self, name, attributes=None, **options):
        return self.span(f"execute_tool {name}", tool_attributes(name) | (attributes or {}), **options)

    def parent(self, manifest, run_id=None, outcome=None, at=(0, 10), above=None, id=1):
        attributes = {"fanout.manifest": manifest, "fanout.run.id": run_id, "fanout.parent.outcome": outcome}
        return self.span("parent", {key: value for key, value in attributes.items() if value}, at, above, id)


class Backend:
    """Takes OTLP over HTTP. While `open` is cleared, it does not answer."""

    def __init__(self):
        self.bodies = {"traces": [], "logs": [], "metrics": []}
        self.open, self.status = threading.Event(), 200
        self.open.set()
        backend = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                backend.open.wait(60)
                if backend.status == 200:
                    backend.bodies[self.path.removeprefix("/v1/")].append(body)
                self.send_response(backend.status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()

    def spans(self, trace, name=""):
        request = ExportTraceServiceRequest.FromString(b"".join(self.bodies["traces"]))
        spans = [span for part in request.resource_spans for scoped in part.scope_spans for span in scoped.spans]
        return [span for span in spans if span.trace_id.hex() == trace.hex and span.name.startswith(name)]

    def verdicts(self, trace, count):
        """The attributes of the trace's verdict spans, once there are so many."""
        eventually(lambda: len(self.spans(trace, "fanout.verdict")) >= count, timeout=30)
        return [attributes_of(span) for span in self.spans(trace, "fanout.verdict")]

    def logs(self, trace):
        """Those with a body."""
        request = ExportLogsServiceRequest.FromString(b"".join(self.bodies["logs"]))
        logs = [log for part in request.resource_logs for scoped in part.scope_logs for log in scoped.log_records]
        return [log for log in logs if log.trace_id.hex() == trace.hex and log.body.string_value]

    def metric_names(self):
        request = ExportMetricsServiceRequest.FromString(b"".join(self.bodies["metrics"]))
        return {it.name for part in request.resource_metrics for scoped in part.scope_metrics for it in scoped.metrics}


def attributes_of(message):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in message.attributes}
