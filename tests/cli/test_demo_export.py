"""The demo as a process, sending to an OTLP/HTTP receiver on loopback."""

import os
import re
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from otel_fanout import State
from tests.manual import snippets

STATES = {state.value for state in State}
PATHS = {"/v1/traces", "/v1/metrics", "/v1/logs"}
DEMO = "from otel_fanout._cli.main import main; raise SystemExit(main(['demo']))"


def demo(prelude="", **settings):
    inherited = {name: value for name, value in os.environ.items() if not re.match("(?i)OTEL_|.*_PROXY", name)}
    command = [sys.executable, "-c", f"{prelude}\n{DEMO}"]
    return subprocess.run(command, env=inherited | settings, capture_output=True, text=True, timeout=60)


def shown_states(done):
    return set(re.findall(r"^(\w+) .* run ", done.stdout, re.MULTILINE))


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.got[self.path] = self.headers, self.rfile.read(int(self.headers["Content-Length"]))
        if (status := self.server.answers.get(self.path, 200)) is None:
            self.server.over.wait()
            return
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def backend():
    """`answers` has a status for each path that is not to get 200, or None for silence."""
    pytest.importorskip("opentelemetry.exporter.otlp.proto.http")
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.got, server.answers, server.over = {}, {}, threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


def parents(backend):
    """The attributes of each parent span received, with those of its resource."""
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    (part,) = ExportTraceServiceRequest.FromString(backend.got["/v1/traces"][1]).resource_spans
    return [
        {pair.key: pair.value.string_value for pair in (*part.resource.attributes, *span.attributes)}
        for scope in part.scope_spans
        for span in scope.spans
        if not span.parent_span_id
    ]


def test_the_command_of_the_manual_sends_every_state_in_every_signal(backend):
    (snippet,) = snippets("backends.md", "sh")
    setting, *command = shlex.split(snippet)
    assert command == ["otel-fanout", "demo"]
    done = demo(**{setting.partition("=")[0]: backend.url})
    assert (done.returncode, done.stderr.splitlines()[0]) == (0, f"Sent traces, metrics and logs to {backend.url}.")
    assert {each["fanout.state"] for each in parents(backend)} == STATES
    assert {each["service.name"] for each in parents(backend)} == {"otel-fanout-demo"}
    for path in PATHS:
        assert {state for state in STATES if state.encode() in backend.got[path][1]} == STATES


def test_with_nothing_set_no_connection_is_opened():
    refuse = "import os, sys; sys.addaudithook(lambda event, _: event == 'socket.connect' and os._exit(9))"
    done = demo(refuse)
    assert (done.returncode, done.stderr, shown_states(done)) == (0, "", STATES)


def test_a_signal_has_its_own_endpoint_and_headers_or_is_switched_off(backend):
    demo(
        OTEL_EXPORTER_OTLP_ENDPOINT=backend.url,
        OTEL_EXPORTER_OTLP_HEADERS="x-team=all",
        OTEL_EXPORTER_OTLP_LOGS_ENDPOINT=f"{backend.url}/events",
        OTEL_EXPORTER_OTLP_LOGS_HEADERS="x-team=logs",
        OTEL_METRICS_EXPORTER="none",
        OTEL_SERVICE_NAME="mine",
    )
    assert {path: headers["x-team"] for path, (headers, _) in backend.got.items()} == {
        "/v1/traces": "all",
        "/events": "logs",
    }
    assert {each["service.name"] for each in parents(backend)} == {"mine"}


def test_an_endpoint_for_one_signal_sends_only_that_one(backend):
    done = demo(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{backend.url}/v1/traces")
    assert backend.got.keys() == {"/v1/traces"}
    assert "Could not" not in done.stderr


def test_two_demos_share_no_run_id_and_no_instance(backend):
    seen = []
    for _ in range(2):
        demo(OTEL_EXPORTER_OTLP_ENDPOINT=backend.url)
        seen.append({each[key] for each in parents(backend) for key in ("fanout.run.id", "service.instance.id")})
    assert seen[0].isdisjoint(seen[1])


def test_settings_meant_for_an_application_do_not_spoil_the_stories(backend, tmp_path):
    done = demo(
        OTEL_EXPORTER_OTLP_ENDPOINT=backend.url,
        OTEL_TRACES_SAMPLER="always_off",
        OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT="4",
        OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT="1",
        OTEL_FANOUT_MANIFESTS=str(tmp_path / "absent.yaml"),
        OTEL_FANOUT_LEDGER=f"sqlite:///{tmp_path}/ledger.db",
    )
    assert shown_states(done) == {each["fanout.state"] for each in parents(backend)} == STATES
    assert list(tmp_path.iterdir()) == []


def test_a_disabled_sdk_still_shows_the_stories_and_sends_nothing(backend):
    done = demo(OTEL_EXPORTER_OTLP_ENDPOINT=backend.url, OTEL_SDK_DISABLED="true")
    assert (done.returncode, shown_states(done), backend.got) == (0, STATES, {})
    assert done.stderr == "Nothing was sent, because OTEL_SDK_DISABLED is true.\n"


def test_a_backend_that_takes_only_traces_is_a_success_with_a_hint(backend):
    backend.answers = {"/v1/metrics": 404, "/v1/logs": 404}
    done = demo(OTEL_EXPORTER_OTLP_ENDPOINT=backend.url)
    *_, sent, refused, _ = done.stderr.splitlines()
    assert (done.returncode, sent) == (0, f"Sent traces to {backend.url}.")
    assert refused.endswith("; to leave them out, set OTEL_METRICS_EXPORTER=none OTEL_LOGS_EXPORTER=none")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (401, "401"),
        (404, "404"),
        (503, "Service Unavailable"),
        (None, "not accepted within 2 s"),
    ],
)
def test_a_backend_that_takes_nothing_is_reported_with_the_exporters_reason_and_without_the_password(
    backend, answer, cause
):
    backend.answers = dict.fromkeys(PATHS, answer)
    hurry = "from otel_fanout._cli import demo_export; demo_export.PATIENCE = 2"
    done = demo(hurry, OTEL_EXPORTER_OTLP_ENDPOINT=backend.url.replace("//", "//me:secret@"))
    assert f"Could not send traces, metrics and logs to {backend.url}: " in done.stderr
    assert cause in done.stderr
    assert "secret" not in done.stderr
    assert (done.returncode, shown_states(done)) == (2, STATES)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({}, "pip install 'otel-fanout[cli]'"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "pip install opentelemetry-exporter-otlp-proto-grpc"),
        ({"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/json"}, "use http/protobuf or grpc"),
        ({"OTEL_TRACES_EXPORTER": "pigeon"}, "install it, or use otlp or none"),
    ],
)
def test_an_exporter_that_is_not_there_says_what_to_install(settings, remedy):
    uninstall = "import sys; sys.modules['opentelemetry.exporter.otlp.proto'] = None"
    done = demo(uninstall, **{"OTEL_TRACES_EXPORTER": "otlp", **settings})
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.endswith(f"{remedy}\n")
