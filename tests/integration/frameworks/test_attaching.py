"""When integrations attach, and what happens if they cannot. Each case is a process of its own."""

import json
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from .test_examples import ROOT, output_of

pytestmark = pytest.mark.only("pydantic_ai", "openai_agents")

START = """
import asyncio, json, logging
from importlib import import_module
from opentelemetry import trace
from opentelemetry.sdk.trace import ConcurrentMultiSpanProcessor, TracerProvider
from otel_fanout import FanoutProcessor, Manifest, fan_out
from tests.integration.frameworks.bodies import Bodies
from tests.integration.frameworks.script import Script

bodies, logged, handler = Bodies(), [], logging.Handler()
handler.emit = lambda record: logged.append(record.getMessage())
logging.getLogger("otel_fanout").addHandler(handler)
logging.getLogger("otel_fanout").propagate = False

def add_processor(multi=None, **options):
    provider = TracerProvider(active_span_processor=multi, shutdown_on_exit=False)
    provider.add_span_processor(FanoutProcessor(**options))
    trace.set_tracer_provider(provider)

def build(**options):
    global lead
    adapter = import_module("tests.integration.frameworks.adapters." + framework)
    adapter.instrument(instrumentation)
    tools = [bodies.tool(name, proof=None) for name in ("docs", "code")]
    lead = adapter.Lead(Script("lead", tools, [["docs", "code"]], guarded="code", reworded=True, **options))
"""
END = """
with fan_out(Manifest(name="m", deadline="1m", required=["docs", "code"], proof="status")) as run:
    asyncio.run(lead.run())
    verdict = run.verdict()
assert bodies.succeeded == ["docs"]
print(json.dumps({"failed": verdict.failed, "unverified": verdict.unverified, "reason": verdict.reason, "log": logged}))
"""
SEEN = {"failed": ["code"], "unverified": [], "reason": "required_failed", "log": []}


@pytest.fixture
def play(pytestconfig):
    """What a program reports in which a guard answers for the tool `code`, and a hook hides that."""
    framework, _, instrumentation = pytestconfig.getoption("setup").partition("-")

    def play(steps, launcher=(), **variables):
        program = f"framework, instrumentation = {framework!r}, {instrumentation!r}{START}{dedent(steps)}\n{END}"
        return json.loads(output_of(*launcher, sys.executable, "-c", program, cwd=ROOT, **variables))

    return play


@pytest.mark.parametrize(
    "steps",
    ["add_processor(); build()", "build(); add_processor()", "add_processor(ConcurrentMultiSpanProcessor()); build()"],
)
def test_a_hidden_ending_is_seen_however_the_program_is_set_up(play, steps):
    assert play(steps) == SEEN


@pytest.mark.only("pydantic_ai")
def test_it_is_seen_under_opentelemetry_instrument(play):
    exporters = {f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")}
    launcher = [Path(sys.executable).with_name("opentelemetry-instrument")]
    assert play("build()", launcher, OTEL_FANOUT_MANIFESTS="examples/no_code/manifests", **exporters) == SEEN


def test_the_variable_auto_judges_an_agent_by_its_models_requests(play):
    steps = """
        verdicts = []
        add_processor(on_verdict=verdicts.append); build(content=False)
        asyncio.run(lead.run())
        print(json.dumps([[verdict.reason, verdict.failed] for verdict in verdicts]))
        raise SystemExit
    """
    assert play(steps, OTEL_FANOUT_AUTO="true") == [["required_failed", ["code"]]]


@pytest.mark.parametrize(
    ("options", "variables"), [("integrations=False", {}), ("", {"OTEL_FANOUT_INTEGRATIONS": "false"})]
)
def test_integrations_can_be_switched_off(play, options, variables):
    steps = f"""
        add_processor({options}); build()
        import sys
        assert "otel_fanout.integrations." + framework not in sys.modules
    """
    report = play(steps, **variables)
    assert (report["failed"], report["log"]) == ([], [])


OLD_VERSION = """
    from importlib import metadata
    build()
    metadata.version = lambda name: "0.1.0"
    add_processor()
"""
MOVED_NAME = """
    build()
    if framework == "pydantic_ai":
        del import_module("pydantic_ai.capabilities").Instrumentation
    else:
        del import_module("agents.run_internal.tool_actions").with_tool_function_span
    add_processor()
"""


@pytest.mark.parametrize(
    ("steps", "cause"), [(OLD_VERSION, "0.1.0 is older"), (MOVED_NAME, "Error")], ids=["old", "new"]
)
def test_one_that_cannot_attach_logs_once_and_fails_closed(play, steps, cause):
    report = play(steps)
    assert (report["reason"], report["unverified"]) == ("ending_unseen", ["docs", "code"])
    [line] = report["log"]
    assert "cannot attach" in line
    assert cause in line


def test_a_fault_of_its_own_spares_the_application_and_fails_closed(play):
    steps = """
        add_processor(); build()
        import_module("otel_fanout.integrations." + framework).ToolCall = None
    """
    report = play(steps)
    assert (report["reason"], report["unverified"]) == ("ending_unseen", ["docs", "code"])
    [line] = report["log"]
    assert line.startswith("otel-fanout failed while following")


@pytest.mark.only("pydantic_ai")
def test_a_hook_whose_context_cannot_be_found_spares_the_application_and_fails_closed(play):
    steps = """
        add_processor(); build()
        import_module("otel_fanout.integrations.pydantic_ai")._context_in = lambda args, kwargs: None
    """
    report = play(steps)
    assert (report["reason"], report["unverified"]) == ("ending_unseen", ["docs", "code"])
