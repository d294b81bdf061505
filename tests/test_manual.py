"""The README and the manual's examples run, and its tables say what the code does."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import otel_fanout
from otel_fanout import Manifest, State
from otel_fanout._judge.states import RULES
from otel_fanout._model import limits
from otel_fanout._model.schema import ManifestKeys, read_contract
from otel_fanout.testing import check
from tests.fleet import fleet
from tests.manual import ROOT, page, snippets, table

README = "../README.md"
# What the README's first example takes for granted: a provider, and an agent whose model calls only one tool.
APPLICATION = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
trace.set_tracer_provider(TracerProvider())
def span(kind, operation, name):
    attributes = {"gen_ai.operation.name": operation, f"gen_ai.{kind}.name": name}
    return trace.get_tracer("app").start_as_current_span(f"{operation} {name}", attributes=attributes)
class agent:
    def run(question):
        with span("agent", "invoke_agent", "releaser"), span("tool", "execute_tool", "tests"):
            pass
"""


@pytest.fixture
def run(tmp_path):
    for folder in ("manifests", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONUTF8": "1",
    }

    def run(*command, code=0):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")
        assert (done.returncode, done.stderr) == (code, ""), done.stdout
        return done.stdout

    return run


@pytest.mark.parametrize(
    ("name", "prelude"),
    [(README, APPLICATION), ("api.md", ""), ("durability.md", ""), ("calls.md", ""), ("gates.md", "")],
    ids=["README", "api", "durability", "calls", "gates"],
)
def test_a_pages_program_prints_what_it_shows(run, name, prelude):
    assert run(sys.executable, "-c", prelude + snippets(name, "python")[0]) == snippets(name, "text")[0]


def test_the_readmes_report_is_that_of_its_picture(run, tmp_path):
    on_a_backend, on_a_file, _ = snippets(README, "sh")
    install, command = on_a_backend.splitlines()
    assert install.startswith('pip install ".[cli]"')
    assert command in snippets("sources.md", "sh")[0].splitlines()  # The backends' suite runs that one.
    run("sh", "-c", on_a_file, code=1)
    assert "85.5 s" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert json.loads(gzip.decompress((ROOT / "examples/traces.json.gz").read_bytes())) == fleet(200)


def test_the_page_on_calls(run, tmp_path):
    for command in snippets("calls.md", "sh"):
        assert "false_complete" in run("sh", "-c", command, code=1)
    (tmp_path / "m.yaml").write_text(snippets("calls.md", "yaml")[0])
    assert Manifest.load(tmp_path / "m.yaml").required == ("lookup", "refund")


def test_operating_the_ledger(run):
    run(sys.executable, "-c", snippets("durability.md", "python")[0])
    printed = run("sh", "-ec", snippets("durability.md", "sh")[0])
    assert re.search(r"complete +covered +release@2 +release-2.4.*removed 'scan'.*deleted 0 runs", printed, re.DOTALL)


def test_the_commands_that_check_a_folder(run, tmp_path):
    (tmp_path / "traces").mkdir()
    shutil.copy(ROOT / "examples/traces.json.gz", tmp_path / "traces")
    (tmp_path / "manifests/s.yaml").write_text("{name: s, deadline: 1m, parent: {agent: support}, required: [review]}")
    (tmp_path / "manifests/refund.yaml").unlink()  # It has the same parent.
    auto, with_manifests = snippets("command-line.md", "sh")[0].splitlines()
    assert "request_dropped" in run("sh", "-c", auto, code=1)
    assert "review" in run("sh", "-c", with_manifests, code=1)


def test_writing_a_trace_file(run, tmp_path):
    agent = APPLICATION.replace("trace.set_tracer_provider(TracerProvider())", "")
    run(sys.executable, "-c", snippets("command-line.md", "python")[0] + agent + "agent.run('Ready?')")
    (tmp_path / "m.yaml").write_text("{name: m, deadline: 1m, proof: status, required: [tests]}")
    assert run("otel-fanout", "check", "traces.json", "--manifest", "m.yaml").startswith("complete")


def test_the_options_of_check_are_all_listed(run):
    listed = " ".join(row[0] for row in table("command-line.md", "check"))
    offered = run("otel-fanout", "check", "--help")
    assert set(re.findall(r"--[a-z-]+", listed)) == set(re.findall(r"--[a-z-]+", offered)) - {"--help"}


def test_the_testing_page(run, tmp_path):
    _, fixture, _, recorder = snippets("testing.md", "python")
    (tmp_path / "test_it.py").write_text(fixture)
    assert "1 passed" in run(sys.executable, "-m", "pytest", "test_it.py")
    assert run(sys.executable, "-c", recorder) == ""


def test_the_process_pool_example(run):
    assert run(sys.executable, ROOT / "examples/process_pool.py").startswith("complete (covered): count@1")


def test_the_manifest_and_the_contract(tmp_path):
    (tmp_path / "m.yaml").write_text(snippets("manifests.md", "yaml")[0])
    assert Manifest.load(tmp_path / "m.yaml").required == ("notify_customer",)
    contract = json.loads(snippets("command-line.md", "json")[0])
    assert read_contract(contract) == read_contract({key: contract[key] for key in ("version", "groups")})


def test_the_parts_of_manifests(tmp_path):
    _, *parts = snippets("manifests.md", "yaml")
    loaded = []
    for part in parts:
        branches = "" if part.startswith("required") else "required: [docs, code]\n"
        (tmp_path / "m.yaml").write_text(f"name: m\ndeadline: 1m\n{branches}{part}")
        loaded.append(Manifest.load(tmp_path / "m.yaml").required)
    assert loaded == [("docs", "research"), ("crawl_eu", "find_user", "upload"), ("docs", "code")]


def test_the_tables_of_keys_states_reasons_and_sizes():
    assert [row[0] for row in table("manifests.md", "Keys")] == list(ManifestKeys.__struct_fields__)
    assert {row[0] for row in table(README, "In your backend")} == set(State)
    assert [tuple(row[:2]) for row in table("states.md", "Reasons")] == [
        (row.state, reason) for row in RULES for reason in row.reasons
    ]
    assert [row[1] for row in table("limits.md", "Sizes")] == [
        f"{value:,}" for key, value in vars(limits).items() if key.isupper()
    ]


def test_the_keys_of_the_json_report():
    trace = json.loads((ROOT / "tests/data/captures/pydantic_ai-builtin-skip.json").read_text())
    report = check(trace, manifests=ROOT / "manifests/research.yaml")
    (found,) = report["runs"]
    rows = re.findall(r"^\| (?:The report|A run|`overlap`|A finding) \|(.*)", page("reports.md"), re.MULTILINE)
    assert [set(re.findall(r"\w+", row)) for row in rows] == list(
        map(set, (report, found, found["findings"][0], found["overlap"]))
    )


def test_every_public_name_is_in_the_api_page():
    assert [name for name in otel_fanout.__all__ if not re.search(rf"[`#] ?{name}\b", page("api.md"))] == []


def anchor_of(heading):
    """The anchor that GitHub gives a heading."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def test_every_link_leads_somewhere():
    for file in (*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", file.read_text(encoding="utf-8")):
            target = file.parent / path if path else file
            assert target.exists(), (file.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in map(anchor_of, headings), (file.name, anchor)


def test_the_planner_example_and_its_explanation(run, tmp_path):
    assert run("sh", "-ec", snippets("plans.md", "sh")[0]) == snippets("plans.md", "text")[0]
    (shown,) = (it for it in snippets("command-line.md", "console") if it.startswith("$ otel-fanout explain"))
    command, *lines = shown.splitlines()
    printed = run("sh", "-ec", command.removeprefix("$ "))
    for line in lines:
        assert re.split(r"\.\.\.|  at \d", line)[0] in printed


def test_the_manifests_of_plans_and_expressions(tmp_path):
    loaded = []
    for text in (*snippets("plans.md", "yaml"), *snippets("expressions.md", "yaml")):
        (tmp_path / "m.yaml").write_text(text)
        loaded.append(Manifest.load(tmp_path / "m.yaml"))
    assert [each.has_plans for each in loaded] == [True, True, False]
    assert loaded[0].terms["task"].plans == Manifest.load(ROOT / "manifests/planner.yaml").terms["task"].plans
