"""The last commit installs into a clean environment, without extras, and works from there."""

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


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs(source, tmp_path):
    uv, requirement = os.environ["UV"], f"otel-fanout @ git+{ROOT.as_uri()}"
    if source == "wheel":
        run(uv, "build", "--out-dir", tmp_path, cwd=ROOT)  # by way of the source distribution
        (requirement,) = tmp_path.glob("*.whl")
    run(uv, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(uv, "pip", "install", "--python", "env", requirement, cwd=tmp_path)
    command = tmp_path / "env/bin/otel-fanout"

    assert list(tmp_path.glob("env/lib/*/site-packages/otel_fanout/py.typed"))
    assert "false_complete" in run(command, "demo", cwd=tmp_path)
    run(command, "init", CAPTURE, "--output", "m.yaml", cwd=tmp_path)
    assert "PASS" in run(command, "check", CAPTURE, "--manifest", "m.yaml", cwd=tmp_path)
    assert list(tmp_path.glob("env/lib/*/site-packages/otel_fanout/_reports/page/report.js"))
    assert "otel-fanout[cli]" in run(command, "check", CAPTURE, "--format", "html", cwd=tmp_path, code=2)
    (tmp_path / "trace.pb").write_bytes(b"\n\x02\x12\x00")
    assert "otel-fanout[cli]" in run(command, "check", "trace.pb", cwd=tmp_path, code=2)
    assert "otel-fanout[postgres]" in run(command, "runs", "--ledger", "postgresql://127.0.0.1/x", cwd=tmp_path, code=2)
