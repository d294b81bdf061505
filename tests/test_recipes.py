"""docs/recipes.md quotes tested examples, and its CI step runs. The examples' tests are in the integration suites."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.manual import ROOT, page, snippets

PAGE = "recipes.md"


def lines_of(code):
    """Without indentation and comments."""
    return "\n".join(line.partition("  # ")[0].strip() for line in code.splitlines())


def test_each_python_snippet_is_from_the_example_that_it_links_to():
    quotes = re.findall(r"\[example]\(\.\./([^)]+)\).*?```python\n(.*?)```", page(PAGE), re.DOTALL)
    assert [snippet for _, snippet in quotes] == snippets(PAGE, "python") != []
    for path, snippet in quotes:
        assert lines_of(snippet) in lines_of((ROOT / path).read_text(encoding="utf-8")), path


@pytest.mark.parametrize(
    ("capture", "code", "shown"),
    [
        ("async", 0, ["PASS", "Nothing is worse", "| `docs` |"]),
        ("blocking", 0, ["PASS", "Worse than in the baseline"]),
        ("skip", 1, ["FAIL", "'tests' is missing in 1 of 1 run", "What to change"]),
    ],
)
def test_the_ci_step_writes_a_summary_and_fails_only_for_a_bad_run(tmp_path, capture, code, shown):
    for folder in ("traces", "baseline", "manifests"):
        (tmp_path / folder).mkdir()
    shutil.copy(ROOT / f"tests/data/captures/pydantic_ai-builtin-{capture}.json", tmp_path / "traces")
    shutil.copy(ROOT / "tests/data/captures/pydantic_ai-builtin-async.json", tmp_path / "baseline")
    (tmp_path / "manifests/m.yaml").write_text("{name: m, deadline: 1m, proof: status, required: [docs, code, tests]}")
    (step,) = YAML(typ="safe").load(*snippets(PAGE, "yaml"))
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GITHUB_STEP_SUMMARY": "summary.md",
    }
    assert subprocess.run(["sh", "-ec", step["run"]], cwd=tmp_path, env=environment).returncode == code
    summary = (tmp_path / "summary.md").read_text(encoding="utf-8")
    assert [text for text in shown if text not in summary] == [], summary
