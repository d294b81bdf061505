"""`install()` on the SDK's own providers. The vendors' are in tests/integration/vendors."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.trace import NoOpTracerProvider

from otel_fanout import FanoutProcessor, LedgerError, ManifestError, fan_out, install
from tests.manual import snippets
from tests.support import finish, manifest, outcome

COMPLETE = ("complete", "covered")


@pytest.fixture
def provider():
    provider = TracerProvider(shutdown_on_exit=False)
    yield provider
    provider.shutdown()


def test_a_second_call_adds_its_manifests_and_callback_and_nothing_is_judged_twice(provider):
    first, second = [], []
    install(manifest("a", name="one"), tracer_provider=provider, on_verdict=first.append)
    install(manifest("a", name="one"), tracer_provider=provider, on_verdict=first.append)
    install(manifest("a", name="two"), tracer_provider=provider, on_verdict=second.append)
    for name in ("one", "two"):
        with fan_out(name):
            finish("a")
    assert list(map(outcome, first)) == list(map(outcome, second)) == [COMPLETE] * 2


def test_it_joins_a_processor_that_was_added_by_hand_and_may_bring_a_ledger(provider, tmp_path, make_app):
    ledger, verdicts = f"sqlite:///{tmp_path}/runs.db", []
    provider.add_span_processor(FanoutProcessor(on_verdict=verdicts.append))
    for _ in range(2):
        install(tracer_provider=provider, ledger=ledger)
    with fan_out(manifest("a", "b"), "id") as run:
        finish("a")
        run.suspend()
    provider.force_flush()
    later = make_app(ledger=ledger)
    with later.fan_out(manifest("a", "b"), "id"):
        finish("b")
    assert ([verdict.state for verdict in verdicts], later.last) == (["waiting"], COMPLETE)


def test_wrong_arguments_raise(provider, tmp_path):
    with pytest.raises(TypeError, match="NoOpTracerProvider; pass an opentelemetry"):
        install(tracer_provider=NoOpTracerProvider())
    with pytest.raises(ManifestError, match="absent"):
        install(tmp_path / "absent.yaml", tracer_provider=provider)
    with pytest.raises(LedgerError):
        install(tracer_provider=provider, ledger="nonsense://")


def recording_sampler():
    names = {}
    exec(snippets("backends.md", "python")[1], names)
    return names["provider"].sampler


@pytest.mark.parametrize(
    ("sampler", "warns"),
    [
        (sampling.DEFAULT_ON, False),
        (sampling.TraceIdRatioBased(1), False),
        (recording_sampler(), False),
        (sampling.ParentBasedTraceIdRatio(0.999), True),
        (sampling.ALWAYS_OFF, True),
    ],
)
def test_it_warns_of_a_sampler_that_drops_runs(caplog, sampler, warns):
    provider = TracerProvider(sampler, shutdown_on_exit=False)
    install(tracer_provider=provider)
    provider.shutdown()
    assert ["AlwaysRecordSampler" in message for message in caplog.messages] == [True] * warns


START = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from otel_fanout import *
from otel_fanout._live.setup.auto import FanoutInstrumentor

def agent(provider):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "lead"}
    with provider.get_tracer("app").start_as_current_span("lead", attributes=attributes) as span:
        pass
    print(span.attributes.get("fanout.run.manifest"))
"""


def run(program, **variables):
    command = [sys.executable, "-c", START + dedent(program)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
    return done.stdout.split(), done.stderr


def test_before_there_is_a_provider_it_says_what_to_do_and_leaves_a_librarys_own_provider_alone():
    printed, logged = run("""
        try:
            install(ledger="nonsense://")
        except LedgerError:
            print("refused")
        install(Manifest.auto())
        trace.set_tracer_provider(TracerProvider())
        agent(trace.get_tracer_provider())
        agent(TracerProvider())
    """)
    assert printed == ["refused", "auto@1", "None"]
    (line,) = logged.splitlines()
    assert "Call install() after your vendor's set-up" in line


@pytest.mark.parametrize(("variables", "judged"), [({"OTEL_FANOUT_AUTO": "true"}, "auto@1"), ({}, "None")])
def test_no_code_mode_reaches_every_provider_once_a_variable_asks_for_it(variables, judged):
    program = """
        trace.set_tracer_provider(TracerProvider())
        FanoutInstrumentor().instrument()
        agent(trace.get_tracer_provider())
        agent(TracerProvider())
    """
    assert run(program, **variables) == ([judged] * 2, "")
