"""docs/tutorial.md, step by step. suite.mk has run its `pip install` in Phoenix's environment."""

import os
import subprocess

from tests.integration.backends import servers
from tests.integration.backends.servers import PHOENIX, documented_query, eventually, get
from tests.manual import ROOT, snippets

PAGE = "tutorial.md"
PYTHON = ROOT / ".venv/backends/phoenix/bin/python"


def run_agent(folder, program, *additions):
    *start, last_line = program.splitlines(keepends=True)
    (folder / "agent.py").write_text("".join([*start, *additions, last_line]))
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    done = subprocess.run([PYTHON, "agent.py"], cwd=folder, env=environment, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def steps_of_the_run(state):
    """The status of each span below the one agent that has this state."""
    spans = f"{PHOENIX}/v1/projects/default/spans"
    (parent,) = eventually(lambda: get(spans, attribute=f"fanout.state:{state}")["data"])
    below = [span for span in get(spans)["data"] if span["parent_id"] == parent["context"]["span_id"]]
    return {span["name"]: span["status_code"] for span in below if not span["name"].startswith("chat")}


def test_the_tutorial_catches_the_skipped_review_and_mends_it(tmp_path):
    program, tracing, validator = snippets(PAGE, "python")
    untraced, caught, span_filter, mended = snippets(PAGE, "text")
    (tmp_path / "release.yaml").write_text(*snippets(PAGE, "yaml"))
    assert snippets(PAGE, "sh")[1] == "PHOENIX_HOST=127.0.0.1 phoenix serve\n"  # as servers.phoenix starts it
    assert span_filter.strip() == documented_query("Phoenix", "Span filter", "false_complete")  # see test_traces.py

    assert run_agent(tmp_path, program) == untraced
    with servers.phoenix(tmp_path):
        assert run_agent(tmp_path, program, tracing) == caught
        assert steps_of_the_run("false_complete") == {"execute_tool tests": "UNSET", "missing: review": "ERROR"}
        assert run_agent(tmp_path, program, tracing, validator) == mended
        assert steps_of_the_run("complete") == {"execute_tool tests": "UNSET", "execute_tool review": "UNSET"}
