"""A sink on loopback that stands in for every vendor's server."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

ANSWERS = {
    "/version": b"3.19.0",
    "/api/2.0/mlflow/experiments/get": b'{"experiment": {"experiment_id": "1", "lifecycle_stage": "active"}}',
}


def plain(value):
    kind = value.WhichOneof("value")
    return (
        [plain(each) for each in value.array_value.values] if kind == "array_value" else kind and getattr(value, kind)
    )


def spans_in(body):
    for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
        for span in (span for scope in resource.scope_spans for span in scope.spans):
            attributes = {pair.key: plain(pair.value) for pair in span.attributes}
            yield SimpleNamespace(
                name=span.name,
                id=span.span_id,
                parent=span.parent_span_id,
                start=span.start_time_unix_nano,
                attributes=attributes,
            )


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        if self.path.rstrip("/").endswith("/v1/traces"):
            self.server.spans += spans_in(body)
        # MLflow also expects each trace's summary back.
        answer = ANSWERS.get(self.path.partition("?")[0], body if body.startswith(b"{") else b"")
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


@pytest.fixture
def sink():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
