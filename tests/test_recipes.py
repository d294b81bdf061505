"""The manual quotes tested examples, and its CI recipe runs. The examples' tests are in the integration suites."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from otel_fanout import install
from otel_fanout.testing import Recorder, check
from tests.manual import ROOT, page, snippets, table

MANIFEST, WORKFLOW = snippets("testing.md", "yaml")
ACTION = YAML(typ="safe").load(ROOT / "action.yml")
# The application that the recipe tests. Its tools return what the variable RESULTS says.
APPLICATION = """
import json, os
from opentelemetry import trace

def span(kind, operation, name, **more):
    attributes = {"gen_ai.operation.name": operation, f"gen_ai.{kind}.name": name, **more}
    return tracer.start_as_current_span(f"{operation} {name}", attributes=attributes)

tracer = trace.get_tracer("app")

class agent:
    def run(question):
        with span("agent", "invoke_agent", "releaser"):
            for tool, result in json.loads(os.environ["RESULTS"]).items():
                with span("tool", "execute_tool", tool, **{"gen_ai.tool.call.result": json.dumps(result)}):
                    pass
"""
GOOD = {"tests": {"failed": 0}, "review": {"approved": True}}
REJECTED = GOOD | {"review": {"approved": False}}


def lines_of(code):
    """Without indentation and comments."""
    return "\n".join(line.partition("  # ")[0].strip() for line in code.splitlines())


@pytest.mark.parametrize(("name", "whole_programs"), [("recipes.md", 0), ("plans.md", 0), ("gates.md", 1)])
def test_each_python_snippet_is_from_the_example_that_it_links_to(name, whole_programs):
    quotes = re.findall(r"\[example]\(\.\./([^)]+)\).*?```python\n(.*?)```", page(name), re.DOTALL)
    assert [snippet for _, snippet in quotes] == snippets(name, "python")[whole_programs:] != []
    for path, snippet in quotes:
        assert lines_of(snippet) in lines_of((ROOT / path).read_text(encoding="utf-8")), path


@pytest.fixture
def project(tmp_path):
    (tmp_path / "manifests").mkdir()
    (tmp_path / "manifests/release.yaml").write_text(MANIFEST)
    return tmp_path


def shell(folder, script, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | variables
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, encoding="utf-8")


@pytest.mark.parametrize(("results", "code", "said"), [(GOOD, 0, "1 passed"), (REJECTED, 1, "check_failed")])
def test_the_ci_recipe_judges_expect_in_the_test_and_in_its_saved_spans(project, results, code, said):
    test, _, conftest, _ = snippets("testing.md", "python")
    for name, text in {"app.py": APPLICATION, "test_release.py": test, "conftest.py": conftest}.items():
        (project / name).write_text(text)
    tested = shell(project, "python -m pytest", RESULTS=json.dumps(results))
    assert (tested.returncode, said in tested.stdout) == (code, True), tested.stdout

    # The page says that the saved spans need not hold the results.
    (saved,) = (project / "traces").iterdir()
    saved.write_text(saved.read_text().replace("gen_ai.tool.call.result", "removed"))
    assert shell(project, *snippets("testing.md", "sh")).returncode == code
    assert f'tests="1" failures="{code}" errors="0"' in (project / "fanout.xml").read_text()


@pytest.mark.parametrize(
    ("results", "installed", "reason"),
    [(GOOD, True, "covered"), (REJECTED, True, "check_failed"), (GOOD, False, "content_unavailable")],
)
def test_a_recorder_needs_the_processor_for_expect(project, monkeypatch, results, installed, reason):
    recorder, application = Recorder(), {}
    if installed:
        install(project / "manifests", tracer_provider=recorder.provider)
    monkeypatch.setenv("RESULTS", json.dumps(results))
    exec(APPLICATION, application)
    application["tracer"] = recorder.tracer
    application["agent"].run("Ready?")
    recorder.provider.shutdown()
    assert [run["reason"] for run in check(recorder.trace(), manifests=project / "manifests")["runs"]] == [reason]


def test_the_page_lists_the_inputs_of_the_action():
    assert [row[0] for row in table("testing.md", "Check the spans in the CI job")] == list(ACTION["inputs"])


@pytest.mark.parametrize(
    ("capture", "code", "shown"),
    [
        ("async", 0, ["PASS", "Nothing is worse", "| `docs` |"]),
        ("blocking", 0, ["PASS", "Worse than in the baseline"]),
        ("skip", 1, ["FAIL", "'tests' is missing in 1 of 1 run", "What to change"]),
    ],
)
def test_the_ci_step_writes_a_summary_and_fails_only_for_a_bad_run(tmp_path, capture, code, shown):
    for folder in ("traces", "baseline", "manifests", "otel-fanout"):
        (tmp_path / folder).mkdir()
    shutil.copy(ROOT / f"tests/data/captures/pydantic_ai-builtin-{capture}.json", tmp_path / "traces")
    shutil.copy(ROOT / "tests/data/captures/pydantic_ai-builtin-async.json", tmp_path / "baseline")
    (tmp_path / "manifests/m.yaml").write_text("{name: m, deadline: 1m, proof: status, required: [docs, code, tests]}")
    # This stands for the action's first step, which the packaging suite runs.
    (tmp_path / "otel-fanout/bin").symlink_to(Path(sys.executable).parent)
    (step,) = YAML(typ="safe").load(WORKFLOW)
    inputs = {name.upper(): value for name, value in step["with"].items()}
    places = {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": "summary.md", "GITHUB_OUTPUT": "output"}
    assert shell(tmp_path, ACTION["runs"]["steps"][-1]["run"], **inputs, **places).returncode == code
    summary = (tmp_path / "summary.md").read_text(encoding="utf-8")
    assert [text for text in shown if text not in summary] == [], summary
