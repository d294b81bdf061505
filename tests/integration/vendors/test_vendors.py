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
STATES = {"healthy@1": "complete", "skipping@1": "false_complete", "selected@1": "unverified"}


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
    assert said["verdicts"] == [list(pair) for pair in STATES.items()]

    by_id = {span.id: span for span in sink.spans}
    parents = {text(it.attributes["fanout.run.manifest"]): it for it in sink.spans if "fanout.state" in it.attributes}
    assert {name: text(span.attributes["fanout.state"]) for name, span in parents.items()} == STATES

    def below(parent):
        return sorted(span.name.removesuffix(".tool") for span in by_id.values() if span.parent == parent.id)

    assert below(parents["healthy@1"]) == ["branch review", "search"]
    assert below(next(span for span in sink.spans if span.name == "branch review")) == ["read"]
    skipping = parents["skipping@1"]
    assert below(skipping) == ["missing: check_auth", "search"]
    assert by_id[skipping.parent].name.startswith("request")
    assert "check_auth" in skipping.attributes["fanout.summary"]
    assert skipping.attributes["fanout.branches.missing"] == ["check_auth"]

    if vendor == "langfuse":
        assert {name: it.attributes["langfuse.observation.metadata.fanout_state"] for name, it in parents.items()} == STATES
        assert skipping.attributes["langfuse.trace.metadata.fanout_state"] == "false_complete"
        assert "langfuse.trace.metadata.fanout_state" not in parents["healthy@1"].attributes
        roots = [span.name for span in sink.spans if span.attributes.get("langfuse.internal.is_app_root")]
        assert roots == ["warm_up"] * (order == "after") + ["fan_out healthy", "request", "researcher"]
