"""Real senders, a real backend and a real browser."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import grpc
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.integration.backends import servers
from tests.integration.ledgers.servers import listens
from tests.manual import ROOT, snippets
from tests.receiver.serving import Server, Trace, command, environment, inline, protobuf
from tests.support import document, eventually

EXAMPLE = ROOT / "examples/vercel_ai"
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
TOKEN = "correct-horse"


def run_agent(*tools, **settings):
    options = {"cwd": EXAMPLE, "env": environment(**settings), "capture_output": True, "text": True, "timeout": 60}
    done = subprocess.run(["node", "agent.ts", *tools], **options)
    assert (done.returncode, done.stdout) == (0, "I checked the docs, the code and the tests.\n"), done.stderr


def demo(**settings):
    subprocess.run(command("demo"), env=environment(**settings), capture_output=True, check=True, timeout=60)


def states(server, count):
    eventually(lambda: len(server.runs()) >= count, timeout=30)
    server.settle()
    return sorted(run["state"] for run in server.runs() if run["manifest"] != "marker@1")


def test_the_manual_shows_the_example():
    assert snippets("receiver.md", "ts") == [(EXAMPLE / "telemetry.ts").read_text()]
    assert snippets("receiver.md", "yaml") == [(EXAMPLE / "research.yaml").read_text()]


def test_phoenix_shows_the_verdict_in_the_trace_of_a_vercel_ai_agent(tmp_path):
    def spans():
        return servers.get(f"{servers.PHOENIX}/v1/projects/default/spans", limit=100)["data"]

    traces = f"{servers.PHOENIX}/v1/traces"
    options = {"listen": "127.0.0.1:4318", "settle": "1s", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": traces}
    with servers.phoenix(tmp_path), Server("--manifest", EXAMPLE / "research.yaml", **options):
        run_agent(BACKEND_URL=traces)
        wanted = {"fanout.verdict", "missing: tests", "execute_tool docs"}
        found = servers.eventually(spans, lambda found: wanted <= {span["name"] for span in found})
    (agent,) = (span for span in found if span["name"].startswith("invoke_agent"))
    verdict, placeholder = ({span["name"]: span for span in found}[it] for it in ("fanout.verdict", "missing: tests"))
    assert {span["context"]["trace_id"] for span in found} == {agent["context"]["trace_id"]}
    assert verdict["parent_id"] == placeholder["parent_id"] == agent["context"]["span_id"]
    assert (verdict["attributes"]["fanout.state"], placeholder["status_code"]) == ("false_complete", "ERROR")


def test_auto_needs_no_manifest_for_a_vercel_ai_agent():
    with Server("--auto") as server:
        run_agent(RECEIVER_URL=f"{server.url}/v1/traces")
        run_agent("docs", "invented", RECEIVER_URL=f"{server.url}/v1/traces")
        assert states(server, 2) == ["complete", "unverified"]
        assert "'invented' that the model asked for returned an error" in server.runs(status="fail")[0]["summary"]


@contextmanager
def rotel(endpoint, protocol):
    home = ROOT / ".venv/receiver/rotel"
    (program,) = home.glob("lib/*/site-packages/rotel/rotel-agent")
    ask = "import sysconfig; print(sysconfig.get_config_var('LIBDIR'))"
    libraries = subprocess.check_output([home / "bin/python", "-c", ask], text=True).strip()
    settings = {
        "ROTEL_OTLP_HTTP_ENDPOINT": "127.0.0.1:5318",
        "ROTEL_OTLP_GRPC_ENDPOINT": "127.0.0.1:5317",
        "ROTEL_OTLP_EXPORTER_ENDPOINT": endpoint,
        "ROTEL_OTLP_EXPORTER_PROTOCOL": protocol,
        "ROTEL_OTLP_EXPORTER_CUSTOM_HEADERS": f"authorization=Bearer {TOKEN}",
    }
    process = subprocess.Popen([program, "start"], env=environment(LD_LIBRARY_PATH=libraries, **settings))
    try:
        eventually(lambda: listens(5318), timeout=30)
        yield "http://127.0.0.1:5318/v1/traces"
    finally:
        process.kill()
        process.wait()


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_runs_that_pass_through_rotel(protocol):
    arguments = "--manifest", EXAMPLE / "research.yaml", "--grpc", "127.0.0.1:0"
    with (
        Server(*arguments, OTEL_FANOUT_TOKEN=TOKEN) as server,
        rotel(server.url if protocol == "http" else f"http://{server.grpc}", protocol) as url,
    ):
        run_agent(RECEIVER_URL=url)
        run_agent("docs", "code", "tests", RECEIVER_URL=url)
        assert states(server, 2) == ["complete", "false_complete"]


def test_grpc_has_the_same_answers_and_the_token():
    with (
        Server("--grpc", "127.0.0.1:0", settle="1h", OTEL_FANOUT_TOKEN=TOKEN) as server,
        grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]) as channel,
    ):

        def code(body, token=TOKEN):
            call = channel.unary_unary(EXPORT).future(body, metadata=[("authorization", f"Bearer {token}")])
            return call.code().name

        assert [code(b""), code(b"", "wrong"), code(b"\xff")] == ["OK", "UNAUTHENTICATED", "INVALID_ARGUMENT"]
        assert code(protobuf(document(Trace().tool("a")))) == "OK"
        assert server.stored("spans") == 1
        for service in ("logs.v1.LogsService", "metrics.v1.MetricsService"):
            export = channel.unary_unary(f"/opentelemetry.proto.collector.{service}/Export")
            assert export(b"", metadata=[("authorization", f"Bearer {TOKEN}")]) == b""
        assert code(bytes(65 * 2**20)) == "RESOURCE_EXHAUSTED"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # As if the owner of that domain had pointed it at loopback.
        rebind = "--host-resolver-rules=MAP site.example 127.0.0.1"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server", rebind])


def test_the_demo_fills_the_page_over_http_and_grpc(browser):
    with Server("--auto", "--grpc", "127.0.0.1:0", OTEL_FANOUT_TOKEN=TOKEN) as server:
        assert "Nothing is exported" in server.log
        page = browser.new_page(http_credentials={"username": "anyone", "password": TOKEN})
        errors = []
        page.on("pageerror", errors.append)
        page.goto(server.url)
        expect(page.locator(".run")).to_have_count(0)
        headers = {"OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{TOKEN}"}
        demo(OTEL_EXPORTER_OTLP_ENDPOINT=server.url, **headers)
        demo(OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{server.grpc}", OTEL_EXPORTER_OTLP_PROTOCOL="grpc", **headers)
        found = states(server, 18)
        page.locator("#news").click()
        expect(page.locator("body")).to_contain_text("required branch 'review' never started")
        assert (errors, len(found), len(set(found))) == ([], 18, 7)


class OtherSite(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<p>another site")


def test_another_site_can_neither_post_spans_nor_read_runs(browser):
    attempts = """([url, body]) => Promise.all([
        fetch(url + '/v1/traces', {method: 'POST', body, headers: {'Content-Type': 'application/json'}}),
        fetch(url + '/v1/traces', {method: 'POST', body, mode: 'no-cors'}),
        fetch(url + '/api/runs'),
    ].map((answer) => answer.then((it) => it.text(), () => '')))"""
    with Server() as server, ThreadingHTTPServer(("127.0.0.1", 0), OtherSite) as site:
        Thread(target=site.serve_forever, daemon=True).start()
        page, trace = browser.new_page(), Trace()
        page.goto(f"http://127.0.0.1:{site.server_port}")
        assert page.evaluate(attempts, [server.url, json.dumps(document(trace.parent(inline("a"))))]) == [""] * 3
        assert page.goto(server.url.replace("127.0.0.1", "site.example")).status == 403
        server.settle()
        assert server.runs_of(trace) == []
        site.shutdown()
