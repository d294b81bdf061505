"""The last commit installs into a clean environment, without extras and with each, and works from there."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
CAPTURE = ROOT / "tests/data/captures/pydantic_ai-builtin-async.json"


def run(*command, cwd, code=0):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module", params=["wheel", "git"])
def source(request, tmp_path_factory):
    if request.param == "git":
        return f"git+{ROOT.as_uri()}"
    folder = tmp_path_factory.mktemp("dist")
    run(os.environ["UV"], "build", "--out-dir", folder, cwd=ROOT)  # by way of the source distribution
    return next(folder.glob("*.whl")).as_uri()


def installed(requirement, folder):
    run(os.environ["UV"], "venv", "--python", sys.executable, "env", cwd=folder)
    run(os.environ["UV"], "pip", "install", "--python", "env", requirement, cwd=folder)
    return folder / "env/bin/otel-fanout"


def serves(command, *options, cwd):
    arguments = [command, "serve", "--auto", "--listen", "127.0.0.1:0", *options]
    with subprocess.Popen(arguments, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        first_line = server.stdout.readline()
        server.terminate()
        return "127.0.0.1" in first_line + server.stdout.read() and server.wait() == 0


@pytest.mark.parametrize("extra", ["cel", "serve", "grpc", "postgres", "cli"])
def test_each_extra_brings_what_it_needs(source, extra, tmp_path):
    command = installed(f"otel-fanout[{extra}] @ {source}", tmp_path)
    if extra in ("cel", "cli"):
        assert "is valid" in run(command, "validate", ROOT / "manifests/refund.yaml", cwd=tmp_path)
    if extra in ("serve", "grpc", "cli"):
        assert serves(command, *["--grpc", "127.0.0.1:0"] * (extra == "grpc"), cwd=tmp_path)
    if extra == "postgres":
        said = run(command, "runs", "--ledger", f"postgresql:///x?host={tmp_path}", cwd=tmp_path, code=2)
        assert "connection" in said
    if extra == "cli":
        # The capture lacks a model's output, so its run is inconclusive.
        report = run(command, "check", CAPTURE, "--auto", "--format", "html", cwd=tmp_path, code=2)
        assert "<html" in report
        assert "content_unavailable" in report


def test_without_extras_it_runs_and_names_those_that_it_lacks(source, tmp_path):
    command = installed(f"otel-fanout @ {source}", tmp_path)
    assert "otel-fanout[cel]" in run(command, "validate", ROOT / "manifests/refund.yaml", cwd=tmp_path, code=2)
    assert "otel-fanout[serve]" in run(command, "serve", "--auto", cwd=tmp_path, code=2)
    assert list(tmp_path.glob("env/lib/*/site-packages/otel_fanout/py.typed"))
    assert "false_complete" in run(command, "demo", cwd=tmp_path)
    run(command, "init", CAPTURE, "--output", "m.yaml", cwd=tmp_path)
    assert "PASS" in run(command, "check", CAPTURE, "--manifest", "m.yaml", cwd=tmp_path)
    assert list(tmp_path.glob("env/lib/*/site-packages/otel_fanout/_reports/page/report.js"))
    assert "otel-fanout[cli]" in run(command, "check", CAPTURE, "--format", "html", cwd=tmp_path, code=2)
    (tmp_path / "trace.pb").write_bytes(b"\n\x02\x12\x00")
    assert "otel-fanout[cli]" in run(command, "check", "trace.pb", cwd=tmp_path, code=2)
    assert "otel-fanout[postgres]" in run(command, "runs", "--ledger", "postgresql://127.0.0.1/x", cwd=tmp_path, code=2)
