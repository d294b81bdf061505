from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from otel_fanout import Manifest
from otel_fanout._judge.attempts import attempts_of
from otel_fanout._judge.intervals import measure
from otel_fanout._judge.judge import judge
from otel_fanout._model.record import SpanRecord, Timing
from otel_fanout._runs.assembly import Assembly
from otel_fanout._runs.evaluation import record_of
from otel_fanout._testing.recorder import traces_of
from tests.conformance.player import record
from tests.strategies import cases, cases_with_rules
from tests.support import judged_group, otlp

intervals = st.lists(
    st.tuples(st.integers(0, 12), st.integers(0, 8)).map(lambda it: (it[0], sum(it))), min_size=1, max_size=6
)


def steps_of(case):
    parent, spans = record(case)
    (trace,) = traces_of(otlp(span for span in spans if span is not parent)).by_id.values() or [{}]
    manifest = Manifest.from_json(parent.attributes["fanout.manifest"])
    return manifest, parent, [record_of(span, manifest) for span in trace.values()]


def verdict_of(manifest, parent, steps):
    assembly = Assembly("id", [manifest], parent.start_time)
    for step in steps:
        assembly.add(step)
    return judge(assembly.snapshot("success", parent.end_time))


def essence(verdict):
    return verdict.state, verdict.reason, verdict.coverage, verdict.findings, verdict.overlap


@given(cases() | cases_with_rules(), st.randoms())
def test_the_order_of_arrival_never_changes_a_verdict(case, random):
    manifest, parent, steps = steps_of(case)
    shuffled = random.sample(steps, len(steps))
    assert essence(verdict_of(manifest, parent, shuffled)) == essence(verdict_of(manifest, parent, steps))


@given(cases() | cases_with_rules(), st.randoms())
def test_the_start_of_a_span_adds_nothing_to_its_end(case, random):
    manifest, parent, steps = steps_of(case)
    both = steps + [SpanRecord(step.id, step.parent_id, step.name, step.start, None, tool=step.tool) for step in steps]
    assert essence(verdict_of(manifest, parent, random.sample(both, len(both)))) == essence(
        verdict_of(manifest, parent, steps)
    )


@given(cases(), st.data())
def test_a_step_that_arrives_twice_changes_nothing(case, data):
    manifest, parent, steps = steps_of(case)
    again = [replace(step) for step in steps if data.draw(st.booleans())]
    assert essence(verdict_of(manifest, parent, steps + again)) == essence(verdict_of(manifest, parent, steps))


@given(cases(), st.data())
def test_a_duplicate_attempt_never_adds_coverage(case, data):
    # Flat, since a copy of a wrapper would be an attempt of its own.
    case["spans"] = [span | {"spans": []} for span in case["spans"] if "branch" not in span]
    manifest, parent, steps = steps_of(case)
    copies = [replace(step, id=step.id + 1) for step in steps if not step.paused and data.draw(st.booleans())]
    before, after = (verdict_of(manifest, parent, each).coverage for each in (steps, steps + copies))
    if not any(step.paused for step in steps):
        assert after == before
    assert after.required_covered + after.optional_covered <= len({step.tool for step in steps})


@given(cases_with_rules(), st.data())
def test_a_failure_never_makes_a_run_complete(case, data):
    before = verdict_of(*steps_of(case))
    failure = {
        "tool": data.draw(st.sampled_from("abc")),
        "error": True,
        "args": {"order": data.draw(st.integers(1, 2))},
    }
    case["spans"].append(failure | {"at": sorted(data.draw(st.lists(st.integers(1, 20), min_size=2, max_size=2)))})
    assert before.ok or not verdict_of(*steps_of(case)).ok


@given(cases_with_rules(), st.sampled_from([{}, {"error": True}]))
def test_a_run_with_a_broken_rule_is_never_complete(case, ending):
    case["spans"].append({"tool": "delete_all", "at": [3, 4], **ending})
    assert "forbidden_call" in [finding.code for finding in verdict_of(*steps_of(case)).findings]
    assert not verdict_of(*steps_of(case)).ok


@given(cases_with_rules())
def test_a_rule_never_makes_a_run_complete(case):
    with_rules = verdict_of(*steps_of(case))
    for branch in case["manifest"]["required"] + case["manifest"]["optional"]:
        branch.pop("after", None), branch.pop("max_calls", None)
    assert verdict_of(*steps_of(case)).ok or not with_rules.ok


@given(intervals, intervals)
def test_a_named_span_takes_the_tightest_tool_around_it(tools, named):
    spans = [
        SpanRecord(n, 999, "", *times, tool="a", attempt=str(times[1] - times[0])) for n, times in enumerate(tools)
    ]
    spans += [SpanRecord(100 + n, 999, "", *times, branch="a") for n, times in enumerate(named)]
    found = {attempt.id: attempt.attempt for attempt in attempts_of(spans, {span.id: span for span in spans})}
    for number, (start, end) in enumerate(named):
        around = [last - first for first, last in tools if first <= start and end <= last]
        assert found[100 + number] == (str(min(around)) if around else None)


def calls(spans, hosts=()):
    return [
        SpanRecord(number, None, "", start, end, timing=Timing(hosts[number] if hosts else None))
        for number, (start, end) in enumerate(spans)
    ]


@given(intervals)
def test_overlap_figures_equal_a_count_of_every_instant(spans):
    levels = [sum(start <= instant < end for start, end in spans) for instant in range(21)]
    measured = measure(calls(spans))
    assert measured.peak == max(levels)
    assert measured.together == levels.count(len(spans))
    assert measured.shortest == min(end - start for start, end in spans)
    assert measured.launch_skew == max(abs(one - other) for one, _ in spans for other, _ in spans)
    assert measured.length == max(end - start for start, _ in spans for _, end in spans)


limits = st.one_of(
    *(st.fixed_dictionaries({key: st.integers(1, 4)}) for key in ("min_peak", "max_peak")),
    *(
        st.fixed_dictionaries({key: st.integers(0, 12).map(lambda nanos: nanos / 10**6)})
        for key in ("min_overlap_ms", "max_launch_skew_ms", "max_group_ms")
    ),
    st.fixed_dictionaries({"min_overlap_ratio": st.sampled_from([0, 0.2, 0.5, 0.8, 1])}),
)


def status_of(steps, limit, skew):
    members = {str(step.id): [step] for step in steps}
    return judged_group(members, limit, skew).status


@given(intervals, st.sampled_from([0, 0.1, 0.2, 0.25, 0.6, 0.8, 1]))
def test_the_ratio_is_compared_exactly(spans, bound):
    measured = measure(calls(spans))
    ratio = Fraction(measured.together, measured.shortest) if measured.shortest else 0
    assert status_of(calls(spans), {"min_overlap_ratio": bound}, 0) == (
        "pass" if ratio >= Fraction(str(bound)) else "fail"
    )


@settings(max_examples=1000)
@given(intervals, limits, st.data())
def test_an_answer_across_hosts_holds_for_every_skew(spans, limit, data):
    hosts = [data.draw(st.sampled_from("xyz")) for _ in spans]
    answer = status_of(calls(spans, hosts), limit, 3)
    for _ in range(4):
        shifts = {host: data.draw(st.integers(0, 3)) for host in "xyz"}
        true = [(start + shifts[host], end + shifts[host]) for (start, end), host in zip(spans, hosts, strict=True)]
        assert answer in ("inconclusive", status_of(calls(true), limit, 0))
