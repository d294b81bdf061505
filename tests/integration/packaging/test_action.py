"""The steps of action.yml, run as GitHub's runner runs a composite action."""

import os
import subprocess

import pytest
from ruamel.yaml import YAML

from tests.manual import ROOT

INSTALL, CHECK = YAML(typ="safe").load(ROOT / "action.yml")["runs"]["steps"]


def run_step(step, **variables):
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run(command, cwd=ROOT, env=environment, check=False).returncode


@pytest.fixture(scope="module")
def runner_temp(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runner")
    assert run_step(INSTALL, RUNNER_TEMP=folder, GITHUB_ACTION_PATH=ROOT) == 0
    return folder


@pytest.mark.parametrize(
    ("traces", "code", "status", "said"),
    [
        ("examples/traces.json.gz\n", 1, "fail", "fraud"),
        ("$(touch injected); no such file", 2, "inconclusive", "no such file"),
    ],
)
def test_it_writes_the_summary_and_the_status(runner_temp, tmp_path, traces, code, status, said):
    summary, output = tmp_path / "summary", tmp_path / "output"
    places = {"RUNNER_TEMP": runner_temp, "GITHUB_STEP_SUMMARY": summary, "GITHUB_OUTPUT": output}
    assert run_step(CHECK, TRACES=traces, MANIFESTS="", OPTIONS="", **places) == code
    assert output.read_text() == f"status={status}\n"
    assert said in summary.read_text()
    assert not (ROOT / "injected").exists()


def test_a_good_run_passes_its_manifest(runner_temp, tmp_path):
    manifest, output = tmp_path / "a manifest.yaml", tmp_path / "output"
    manifest.write_text("{name: research, deadline: 1m, proof: status, required: [docs, code, tests]}")
    places = {"RUNNER_TEMP": runner_temp, "GITHUB_STEP_SUMMARY": tmp_path / "summary", "GITHUB_OUTPUT": output}
    traces = "tests/data/captures/strands-builtin-async.json"
    assert run_step(CHECK, TRACES=traces, MANIFESTS=manifest, OPTIONS="--all", **places) == 0
    assert output.read_text() == "status=pass\n"
