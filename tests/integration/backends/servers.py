"""Starts the real servers, and talks to them. `make test-backends` puts them on the PATH, in a network namespace."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from tests.manual import ROOT, table

JAEGER, ZIPKIN_RECEIVER = "http://127.0.0.1:16686", "http://127.0.0.1:9411/api/v2/spans"
PHOENIX, PHOENIX_GRPC = "http://127.0.0.1:6006", "http://127.0.0.1:4317"
JAEGER_COLLECTOR = "http://127.0.0.1:14268/api/traces"
MLFLOW = "http://127.0.0.1:5000"
PROMETHEUS = "http://127.0.0.1:9090"

T = TypeVar("T")


def documented_query(backend: str, where: str, state: str | None = None) -> str:
    """The manual's query for failed runs, or the same query for the runs in one state."""
    (query,) = (row[2] for row in table("backends.md", "Find bad runs") if row[:2] == [backend, where])
    return query.replace("status", "state").replace("fail", state) if state else query


def get(url: str, body: object = None, /, **query: object) -> Any:
    data = json.dumps(body).encode() if body else None
    request = Request(f"{url}?{urlencode(query)}", data, {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request, timeout=20) as answer:
        return json.load(answer) if "json" in answer.headers.get("content-type", "") else answer.read()


def eventually(ask: Callable[[], T], good: Callable[[T], object] = bool, seconds: float = 30) -> T:
    """Every backend takes data in at its own pace."""
    give_up, answer = time.monotonic() + seconds, "no connection"
    while time.monotonic() < give_up:
        with suppress(OSError):
            if good(answer := ask()):
                return answer
        time.sleep(0.2)
    raise AssertionError(f"after {seconds} s, the answer is still: {answer}")


def _environment(settings: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name in ("PATH", "LANG")} | settings


@contextmanager
def _server(command: list[str], probe: str, folder: Path, **settings: str) -> Iterator[subprocess.Popen]:
    # Phoenix's gRPC port cannot be bound to loopback, and all ports here are the well-known ones.
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "needs a network namespace: use `make test-backends`"
    log = folder / "server.log"
    with log.open("w") as output:
        environment = _environment({"HOME": str(folder), **settings})
        # MLflow's server is a child of its command, so the whole group is ended.
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output, start_new_session=True
        )

    def answers() -> bool:
        assert process.poll() is None, f"{command[0]} has stopped:\n{log.read_text()[-3000:]}"
        return get(probe) is not None

    try:
        eventually(answers, seconds=150)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def jaeger(folder: Path):
    ports = {
        "admin.http.host-port": 14269,
        "collector.grpc-server.host-port": 14250,
        "collector.http-server.host-port": 14268,
        "collector.zipkin.host-port": 9411,
        "http-server.host-port": 5778,
        "processor.jaeger-binary.server-host-port": 6832,
        "processor.jaeger-compact.server-host-port": 6831,
        "processor.zipkin-compact.server-host-port": 5775,
        "query.grpc-server.host-port": 16685,
        "query.http-server.host-port": 16686,
    }
    flags = [f"--{flag}=127.0.0.1:{port}" for flag, port in ports.items()]
    return _server(["jaeger-all-in-one", *flags], f"{JAEGER}/api/services", folder)


def phoenix(folder: Path):
    return _server(
        ["phoenix", "serve"],
        f"{PHOENIX}/healthz",
        folder,
        PHOENIX_HOST="127.0.0.1",
        PHOENIX_WORKING_DIR=str(folder),
        PHOENIX_TELEMETRY_ENABLED="false",
        PHOENIX_ALLOW_EXTERNAL_RESOURCES="false",
    )


def mlflow(folder: Path):
    flags = ["--host=127.0.0.1", "--port=5000", "--workers=1", "--backend-store-uri=sqlite:///mlflow.db"]
    return _server(
        ["mlflow", "server", *flags],
        f"{MLFLOW}/health",
        folder,
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_MODEL_CATALOG_URI="",
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    )


def prometheus(folder: Path, target: str):
    """Scrapes `target`, and evaluates the example's alerts."""
    configuration = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ROOT / "examples/prometheus/alerts.yaml")],
        "scrape_configs": [{"job_name": "demo", "static_configs": [{"targets": [target]}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(configuration))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:9090"]
    return _server(["prometheus", *flags], f"{PROMETHEUS}/-/ready", folder)


@contextmanager
def closed_port() -> Iterator[str]:
    """An endpoint that is ours, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def run_demo(**settings: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "otel_fanout", "demo"]
    return subprocess.run(command, env=_environment(settings), capture_output=True, text=True, timeout=60)


def demo(**settings: str) -> tuple[str, str]:
    """Returns the suffix of its run ids, and what it said about the export."""
    done = run_demo(**settings)
    assert done.returncode == 0, done.stderr
    return re.findall(r"Run ids end in (-\w+)", done.stderr)[0], done.stderr


def demo_into_jaeger() -> str:
    """Jaeger 1.31 predates OTLP."""
    return demo(OTEL_TRACES_EXPORTER="zipkin_json", OTEL_EXPORTER_ZIPKIN_ENDPOINT=ZIPKIN_RECEIVER)[0]


def jaeger_traces(tags: dict[str, str]) -> list[dict[str, Any]]:
    return get(f"{JAEGER}/api/traces", service="otel-fanout-demo", tags=json.dumps(tags), limit=100)["data"]
