"""`install()` under each vendor's real package: what the gates say, and what arrives at the vendor's server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

VENDORS = ("phoenix", "langfuse", "mlflow", "logfire", "traceloop", "sentry")
NO_UPLOADS = {
    "LANGFUSE_MEDIA_UPLOAD_ENABLED": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "TRACELOOP_METRICS_ENABLED": "false",
    "TRACELOOP_TELEMETRY": "false",
}
VERDICTS = [
    ["healthy@1", "complete"],
    ["skipping@1", "false_complete"],
    ["selected@1", "unverified"],
    ["selected@1", "false_complete"],
    ["quitting@1", "incomplete"],
]


@pytest.fixture
def run(tmp_path):
    """The last line that a command prints, as JSON. It sees no key or setting of the machine's."""

    def run(*command, **variables):
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **NO_UPLOADS, **variables}
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=100)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


def text(value):
    """MLflow sends text as JSON."""
    return value.strip('"')


@pytest.mark.parametrize(
    ("vendor", "order"),
    [
        *((vendor, order) for vendor in VENDORS for order in ("after", "before")),
        ("mlflow", "set_up_again"),
        ("logfire", "set_up_again"),
    ],
)
def test_verdicts_and_placeholders_arrive(run, sink, vendor, order):
    said = run(sys.executable, Path(__file__).with_name("program.py"), vendor, order, sink.url)

    assert ["there is none yet" in line for line in said["logged"]] == ([True] if order == "before" else []), said
    assert said["gates"] == [False, True, "ready_to_finalize", "waiting"]
    assert said["verdicts"] == VERDICTS

    spans = sorted({span.id: span for span in sink.spans}.values(), key=lambda span: span.start)
    parents = [span for span in spans if "fanout.state" in span.attributes]
    assert [[text(it.attributes[key]) for key in ("fanout.run.manifest", "fanout.state")] for it in parents] == VERDICTS

    def below(parent):
        return sorted(span.name.removesuffix(".tool") for span in spans if span.parent == parent.id)

    healthy, skipping, _, idle, quitting = parents
    assert below(healthy) == ["branch review", "search"]
    assert below(next(span for span in spans if span.name == "branch review")) == ["read"]
    assert below(skipping) == ["missing: check_auth", "search"]
    assert below(idle) == ["missing: search"]
    assert below(next(span for span in spans if span.name.startswith("request"))) == ["fan_out skipping"]
    assert "check_auth" in skipping.attributes["fanout.summary"]
    assert skipping.attributes["fanout.branches.missing"] == ["check_auth"]
    assert ("hunter2" in str(quitting.attributes)) == (vendor != "logfire")

    if vendor == "langfuse":
        states = [state for _, state in VERDICTS]
        assert [it.attributes["langfuse.observation.metadata.fanout_state"] for it in parents] == states
        assert [it.attributes.get("langfuse.trace.metadata.fanout_state") for it in parents] == [None, *states[1:]]
        roots = [span for span in spans if span.attributes.get("langfuse.internal.is_app_root")]
        assert roots == [span for span in spans if not span.parent]


NO_CODE = """
import json, sys
from opentelemetry import trace
import program

vendor = getattr(program, sys.argv[1])(sys.argv[2])

@vendor.agent
def researcher():
    pass

researcher()
vendor.flush()
print(json.dumps(None))
"""


@pytest.mark.parametrize("vendor", ["phoenix", "langfuse", "mlflow"])
def test_no_code_mode_needs_only_the_switch_for_auto(run, sink, vendor):
    launcher = Path(sys.executable).with_name("opentelemetry-instrument")
    variables = {
        "OTEL_FANOUT_AUTO": "true",
        "OTEL_PYTHON_CONFIGURATOR": "none",  # the vendor makes the provider
        "PYTHONPATH": str(Path(__file__).parent),
    }
    run(launcher, sys.executable, "-c", NO_CODE, vendor, sink.url, **variables)
    assert {(span.name, text(span.attributes["fanout.run.manifest"])) for span in sink.spans} == {
        ("researcher", "auto@1")
    }


def test_mlflow_keeps_its_traces_beside_a_global_provider(run, sink):
    program = """
import json, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
import otel_fanout, program

trace.set_tracer_provider(TracerProvider())
vendor = program.mlflow(sys.argv[1])
otel_fanout.install()
with otel_fanout.fan_out(otel_fanout.Manifest(name="job", deadline="1m", required=["a"])) as run:
    with otel_fanout.branch("a"):
        vendor.tool(program.warm_up)()
        otel_fanout.attest("a", verified=True)
vendor.flush()
print(json.dumps(run.verdict().state))
"""
    assert run(sys.executable, "-c", program, sink.url, PYTHONPATH=str(Path(__file__).parent)) == "complete"
    assert {(span.name, span.parent) for span in sink.spans} == {("warm_up", b"")}
