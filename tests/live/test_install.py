"""`install()` on the SDK's own providers. The vendors' are in tests/integration/vendors."""

import os
import subprocess
import sys
from itertools import count
from pathlib import Path
from textwrap import dedent

import opentelemetry.attributes
import pytest
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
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


def by_install(provider, *manifests, **options):
    install(list(manifests), tracer_provider=provider, **options)


def by_hand(provider, *manifests, **options):
    provider.add_span_processor(FanoutProcessor(list(manifests), **options))


@pytest.mark.parametrize("first", [by_install, by_hand])
@pytest.mark.parametrize("second", [by_install, by_hand])
def test_a_second_set_up_cannot_replace_a_manifest_and_changes_nothing_by_trying(provider, first, second):
    verdicts, unheard = [], []
    first(provider, manifest("tests", "review"), on_verdict=verdicts.append)
    with pytest.raises(ManifestError, match="a different job@1 is already installed"):
        second(provider, manifest("a", name="other"), manifest("tests"), on_verdict=unheard.append)
    for name in ("job", "other"):
        with fan_out(name):
            finish("tests")
    assert ([verdict.reason for verdict in verdicts], unheard) == (["required_missing", "manifest_invalid"], [])


def test_a_second_call_may_bring_a_higher_version(provider):
    by_install(provider, manifest("a"))
    by_install(provider, manifest("a", "b", version=2))
    with fan_out("job") as latest, fan_out("job@1") as first:
        pass
    assert (latest.verdict().manifest, first.verdict().manifest) == ("job@2", "job@1")


def test_a_second_ledger_is_not_used_and_the_log_says_so(provider, tmp_path, caplog):
    for name in ("first", "first", "second"):
        by_install(provider, ledger=f"sqlite:///{tmp_path}/{name}.db")
    assert caplog.messages == ["otel-fanout was given a second ledger for one provider, and keeps using the first"]


@pytest.mark.parametrize("add", [by_install, by_hand])
def test_a_processor_that_was_shut_down_gives_way_to_a_new_one(provider, add):
    old, new = [], []
    provider.add_span_processor(processor := FanoutProcessor(manifest("a"), on_verdict=old.append))
    processor.shutdown()
    add(provider, manifest("b"), on_verdict=new.append)
    with fan_out("job"):
        finish("b")
    assert (old, list(map(outcome, new))) == ([], [COMPLETE])


def test_branches_and_placeholders_get_their_ids_from_the_providers_generator(make_app):
    class Counting(RandomIdGenerator):
        generate_span_id = count(1).__next__

    app = make_app(provider=TracerProvider(id_generator=Counting(), shutdown_on_exit=False))
    with app.parent(manifest("a", "b")):
        finish("a")
    assert {span.name: span.context.span_id for span in app.spans} == {"parent": 1, "branch a": 2, "missing: b": 3}


def test_the_applications_sampler_is_asked_about_real_spans_only():
    asked = []

    class Budget(sampling.ParentBasedTraceIdRatio):
        def should_sample(self, context, trace_id, name, *rest, **options):
            asked.append(name)
            return super().should_sample(context, trace_id, name, *rest, **options)

    install(tracer_provider=(provider := TracerProvider(Budget(1), shutdown_on_exit=False)))
    provider.get_tracer("app").start_span("real").end()
    provider.shutdown()
    assert asked == ["real"]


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
        (sampling.TraceIdRatioBased(1e-7), True),
        (sampling.ALWAYS_OFF, True),
        (sampling.DEFAULT_OFF, True),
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


def test_conflicting_manifests_raise_before_there_is_a_provider():
    printed, _ = run("""
        install(Manifest(name="m", deadline=60, required=["tests", "review"]))
        try:
            install(Manifest(name="m", deadline=60, required=["tests"]))
        except ManifestError:
            print("refused")
    """)
    assert printed == ["refused"]


@pytest.mark.parametrize(
    ("private", "renamed"),
    [("._dict", "._data"), ("._dq", "._queue"), ("_Span(", "_Real("), ("_active_span_processor", "_processors")],
)
def test_an_sdk_that_renames_a_private_part_costs_one_log_line_and_shuts_the_gates(tmp_path, private, renamed):
    sdk = tmp_path / "opentelemetry"
    for name in ("attributes", "sdk/trace", "sdk/util", "sdk/resources"):
        for source in (installed := Path(opentelemetry.attributes.__file__).parents[1]).glob(f"{name}/**/*.py"):
            (copy := sdk / source.relative_to(installed)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(source.read_text().replace(private, renamed))
    program = """
        trace.set_tracer_provider(provider := TracerProvider())
        install(Manifest.auto())
        provider.add_span_processor(FanoutProcessor())
        agent(provider)
        with fan_out(Manifest(name="m", deadline=60, required=["a"])) as run, branch("a") as span:
            attest("result", verified=True)
            verify("a", True)
            print(span.is_recording(), bool(allows("a")), current_verdict().reason)
        print(run.verdict().state)
    """
    printed, logged = run(program, PYTHONPATH=str(tmp_path))
    assert printed == ["None", "True", "False", "not_recording", "uncertain"]
    (line,) = logged.splitlines()
    assert line.startswith("otel-fanout is off and its gates stay shut")


@pytest.mark.parametrize(("variables", "judged"), [({"OTEL_FANOUT_AUTO": "true"}, "auto@1"), ({}, "None")])
def test_no_code_mode_reaches_every_provider_once_a_variable_asks_for_it(variables, judged):
    program = """
        trace.set_tracer_provider(TracerProvider())
        FanoutInstrumentor().instrument()
        agent(trace.get_tracer_provider())
        agent(TracerProvider())
    """
    assert run(program, **variables) == ([judged] * 2, "")


class TestAParentSelectorThatFitsNothing:
    @pytest.fixture
    def app(self, make_app):
        return make_app([manifest("a", name=name, parent={"agent": name}) for name in ("lead", "reseacher")])

    def agents(self, app, *names):
        for name in names:
            with app.span("agent", {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}):
                pass

    def test_it_is_logged_at_shutdown_with_the_agents_that_were_seen(self, app, caplog):
        self.agents(app, "lead", "researcher")
        assert caplog.messages == []
        app.processor.shutdown()
        assert caplog.messages == [
            "otel-fanout has judged no run of 'reseacher', because no span has fitted the `parent` selector so far. "
            "The agents that it saw were 'researcher'."
        ]

    def test_a_server_hears_of_it_once_while_it_runs(self, app, caplog):
        self.agents(app, "lead", *["researcher"] * 50)
        assert len(caplog.messages) == 1
        app.processor.shutdown()
        assert len(caplog.messages) == 1

    def test_without_any_agent_span_the_log_asks_about_tracing(self, app, caplog):
        app.tracer.start_span("GET /").end()
        app.processor.shutdown()
        assert caplog.messages[0].endswith("Is the framework's tracing switched on?")

    @pytest.mark.parametrize("names", [(), ("other", "lead", "reseacher")])
    def test_nothing_is_logged_if_there_was_no_span_or_each_selector_fitted(self, app, caplog, names):
        self.agents(app, *names)
        app.processor.shutdown()
        assert caplog.messages == []
