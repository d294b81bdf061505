"""Head sampling, set up by the very snippets of docs/backends.md."""

import pytest
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from otel_fanout import attest, current_verdict, fan_out
from tests.manual import snippets
from tests.support import SDK, finish, logs, manifest, outcome

THE_SDKS_OWN, FOR_ANY_SDK = snippets("backends.md", "python")
JOB = manifest("a", "b")
RUNS, KEPT = 40, 4


class EvenlySpread(RandomIdGenerator):
    """A ratio of a tenth keeps exactly the first tenth of these traces."""

    def __init__(self):
        self.made = 0

    def generate_trace_id(self):
        self.made += 1
        return (2 * self.made - 1) * 2**64 // (2 * RUNS)


def provider_of(snippet):
    names = {}
    exec(snippet, names)
    names["provider"].id_generator = EvenlySpread()
    return names["provider"]


def release(app, complete):
    """One branch is found by attributes given at its span's start, which a sampler can lose, and one by a helper."""
    with app.parent("job"):
        with app.tool("a"):
            attest("a", verified=True)
        if complete:
            finish("b")
        return current_verdict().state


@pytest.fixture(params=[FOR_ANY_SDK, THE_SDKS_OWN], ids=["for any SDK", "AlwaysRecordSampler"])
def sampled(request, make_app):
    """An application after its runs, of which every other one skipped a branch; its gates' answers; its log events."""
    if request.param is THE_SDKS_OWN and SDK < (1, 46):
        pytest.skip("the manual gives this for later SDKs only")
    logger_provider, records = logs()
    app = make_app(JOB, provider_of(request.param), logger_provider=logger_provider)
    return app, [release(app, complete=index % 2 == 0) for index in range(RUNS)], records


def parents(app):
    return {(span.context.trace_id, span.context.span_id) for span in app.spans if span.name == "parent"}


def test_metrics_log_events_and_gates_cover_every_run(sampled):
    app, gates, records = sampled
    assert gates == ["ready_to_finalize", "waiting"] * (RUNS // 2)
    assert [record.attributes["fanout.state"] for record in records] == ["complete", "false_complete"] * (RUNS // 2)
    assert app.counts("fanout.runs", "fanout.state") == {"complete": RUNS // 2, "false_complete": RUNS // 2}
    assert [point.count for point in app.points("fanout.overlap.peak")] == [RUNS]


def test_only_sampled_traces_are_exported_and_those_whole(sampled):
    app, _, _ = sampled
    names = [span.name for span in app.spans]
    assert names == ["execute_tool a", "branch b", "parent", "execute_tool a", "missing: b", "parent"] * (KEPT // 2)


def test_a_log_event_tells_whether_its_trace_was_exported(sampled):
    app, _, records = sampled
    assert {(record.trace_id, record.span_id) for record in records if record.trace_flags.sampled} == parents(app)


@pytest.mark.parametrize(
    "metric",
    [
        "fanout.runs",
        "fanout.branch.gaps",
        *(f"fanout.overlap.{figure}" for figure in ("peak", "ratio", "duration", "launch_skew", "group_duration")),
    ],
)
def test_exemplars_lead_to_parents_that_were_exported(sampled, metric):
    app, _, _ = sampled
    exemplars = {(each.trace_id, each.span_id) for point in app.points(metric) for each in point.exemplars}
    assert exemplars
    assert exemplars <= parents(app)


def test_an_exemplar_leads_to_the_parent_and_not_to_the_span_that_is_current_at_its_end(app):
    with app.span("request"), app.parent(JOB):
        finish("a", "b")
    (point,) = app.points("fanout.overlap.peak")
    assert {(each.trace_id, each.span_id) for each in point.exemplars} == parents(app)


def test_a_run_that_the_sampler_drops_is_not_counted_and_its_gate_stays_shut(make_app):
    app = make_app(JOB, TracerProvider(sampling.ALWAYS_OFF))
    with fan_out("job", tracer_provider=app.provider):
        finish("a", "b")
        assert outcome(current_verdict()) == ("uncertain", "not_recording")
    assert app.points("fanout.runs") == []


@pytest.mark.skipif(SDK != (1, 45), reason="the manual warns of this SDK only")
def test_the_sdks_own_sampler_loses_unsampled_runs_on_1_45(make_app):
    app = make_app(JOB, provider_of(THE_SDKS_OWN))
    gates = [release(app, complete=True) for _ in range(RUNS)]
    assert gates == ["ready_to_finalize"] * KEPT + ["uncertain"] * (RUNS - KEPT)
