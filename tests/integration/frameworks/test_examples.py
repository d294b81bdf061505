"""The examples, each in a process of its own, and the page that quotes them."""

import json
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from textwrap import dedent

import pytest

from .conftest import FRAMEWORKS

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
EXAMPLES = ROOT / "examples"


def output_of(*command, cwd=None, **variables):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OTEL_")} | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout


def example(name, *arguments):
    return output_of(sys.executable, EXAMPLES / name, *arguments)


def outcomes(output):
    return re.findall(r"^(\w+) \((\w+)\): ", output, re.MULTILINE)


def test_the_frameworks_example_is_complete_and_passes(pytestconfig):
    framework, _, instrumentation = pytestconfig.getoption("setup").partition("-")
    output = example(f"frameworks/{framework}_research.py", instrumentation)
    assert outcomes(output) == [("complete", "covered")]
    assert "overlap pass: peak 2," in output


@pytest.mark.only("pydantic_ai")
def test_a_skipped_review_shows_on_the_exported_parent():
    _, skipped, reviewed = example("release_review.py").split("The model called")
    assert "span status = OK\n  fanout.state = false_complete\n  fanout.branches.missing = ('review',)" in skipped
    assert "span status = OK\n  fanout.state = complete\n  fanout.summary" in reviewed


@pytest.mark.only("pydantic_ai")
def test_a_frozen_plan_names_the_call_that_each_cannot_miss():
    output = example("frameworks/pydantic_ai_repeated_tool.py")
    assert outcomes(output) == [("complete", "covered"), ("false_complete", "required_missing")]
    assert "'security' never started" in output


@pytest.mark.only("pydantic_ai")
def test_a_gate_turns_an_early_refund_down_and_the_second_goes_through():
    gated, ungated = example("support/agent.py"), example("support/agent.py", "--no-gate")
    assert (outcomes(gated), gated.count("calls refund"), gated.count("turned down")) == (
        [("complete", "covered")],
        2,
        1,
    )
    assert "1 of 1 required and 3 of 3 optional branches finished with proof" in gated
    assert outcomes(ungated) == [("false_complete", "out_of_order")]


def instrumented(setup, name, *arguments):
    """A LangGraph example with an instrumentation switched on as well, which must not change its verdicts."""
    code = f"""
        import runpy
        from tests.integration.frameworks.adapters.langgraph import instrument
        instrument({setup.partition("-")[2]!r})
        runpy.run_path({str(EXAMPLES / name)!r})
    """
    return output_of(sys.executable, "-c", dedent(code), *arguments, cwd=ROOT)


@pytest.fixture(params=[pytest.param("bare", marks=pytest.mark.only("langgraph-otel")), "instrumented"])
def graph_example(request, pytestconfig):
    return example if request.param == "bare" else partial(instrumented, pytestconfig.getoption("setup"))


@pytest.mark.only("langgraph")
def test_a_join_on_uneven_paths_fires_early_unless_it_waits_for_both(graph_example):
    output = graph_example("frameworks/langgraph_early_join.py")
    assert outcomes(output) == [("false_complete", "joined_early"), ("complete", "covered")]
    assert "'code'" in output


@pytest.mark.only("langgraph")
def test_an_interrupt_is_suspended_in_one_process_and_resumed_in_another(graph_example, tmp_path):
    name = "frameworks/langgraph_approval.py"
    (tmp_path / "yes").mkdir()
    first = graph_example(name, tmp_path / "yes")
    assert (outcomes(first), "running the tests" in first) == ([("waiting", "required_missing")], True)
    shutil.copytree(tmp_path / "yes", tmp_path / "no")
    second = graph_example(name, tmp_path / "yes", "approve")
    assert (outcomes(second), "running the tests" in second) == ([("complete", "covered")], False)
    assert outcomes(graph_example(name, tmp_path / "no", "refuse")) == [("unverified", "check_failed")]


OWN_PROVIDER = """
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pydantic_ai import InstrumentationSettings
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
"""
GLOBAL_PROVIDER = """
from opentelemetry import trace
provider = trace.get_tracer_provider()
Agent.instrument_all()
"""
OWN_PROCESSOR = """
from otel_fanout import FanoutProcessor
provider.add_span_processor(FanoutProcessor("manifests/", on_verdict=lambda verdict: print('"called"')))
"""


def without_code(folder, set_up=None, **variables):
    """What the no-code example prints, as JSON values. `set_up` takes the place of its line on tracing."""
    app = shutil.copytree(EXAMPLES / "no_code", folder / "app") / "app.py"
    assert "otel_fanout" not in app.read_text()
    if set_up:
        app.write_text(app.read_text().replace("Agent.instrument_all()\n", set_up))
    exporters = {"OTEL_TRACES_EXPORTER": "console", "OTEL_METRICS_EXPORTER": "none", "OTEL_LOGS_EXPORTER": "none"}
    launcher = Path(sys.executable).with_name("opentelemetry-instrument")
    text, values = output_of(launcher, sys.executable, "app.py", cwd=app.parent, **exporters, **variables), []
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


@pytest.mark.only("pydantic_ai")
@pytest.mark.parametrize(
    "set_up",
    [None, OWN_PROVIDER, GLOBAL_PROVIDER + OWN_PROCESSOR, OWN_PROVIDER + OWN_PROCESSOR],
    ids=["distro", "own_provider", "distro_and_own_processor", "own_provider_and_processor"],
)
def test_the_variable_alone_gives_exactly_one_verdict(tmp_path, set_up):
    printed = without_code(tmp_path, set_up, OTEL_FANOUT_MANIFESTS="manifests/")
    spans = [each for each in printed if each != "called"]
    [parent] = [span for span in spans if "fanout.state" in span["attributes"]]
    assert (parent["name"], parent["attributes"]["fanout.state"]) == ("invoke_agent releaser", "false_complete")
    assert [event["name"] for event in parent["events"]] == ["fanout.completion"]
    assert [span["name"] for span in spans if span["name"].startswith("missing")] == ["missing: review"]
    assert printed.count("called") == (OWN_PROCESSOR in (set_up or ""))


@pytest.mark.only("pydantic_ai")
def test_without_the_variable_nothing_is_added(tmp_path):
    spans = without_code(tmp_path)
    assert "invoke_agent releaser" in [span["name"] for span in spans]
    assert not [key for span in spans for key in span["attributes"] if key.startswith("fanout.")]


@pytest.mark.only("pydantic_ai")
def test_every_snippet_of_the_page_is_from_an_example():
    sources = [" ".join(path.read_text().split()) for path in EXAMPLES.rglob("*") if path.suffix in (".py", ".yaml")]
    snippets = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/frameworks.md").read_text(), re.DOTALL)
    assert snippets
    for part in (part for snippet in snippets for part in snippet.split("\n\n")):
        assert part.startswith("make ") or any(" ".join(part.split()) in source for source in sources), part


@pytest.mark.only(*FRAMEWORKS)
def test_the_page_gives_the_versions_that_are_tested(pytestconfig):
    page = (ROOT / "docs/frameworks.md").read_text()
    wanted, locked = (
        (HERE / "requirements" / f"{pytestconfig.getoption('setup')}.{kind}").read_text().split()
        for kind in ("in", "txt")
    )
    for pin in (line for line in wanted if "==" in line):
        pin = re.sub(r"\[.*]", "", pin)
        assert pin in locked
        assert "`{}` {}".format(*pin.split("==")) in page
