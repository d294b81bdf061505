from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from otel_fanout import Manifest
from otel_fanout._judge.attempts import attempts_of
from otel_fanout._judge.authority import Window, assess, is_plainly_covered
from otel_fanout._judge.judge import Situation, judge
from otel_fanout._judge.overlap import judge_group, measure
from otel_fanout._judge.tally import Tally
from otel_fanout._model.manifest import Terms
from otel_fanout._model.record import SpanRecord
from otel_fanout._model.schema import Group, NamedAttempt
from otel_fanout._testing.recorder import traces_of
from tests.conformance.player import record
from tests.strategies import cases
from tests.support import otlp

intervals = st.lists(
    st.tuples(st.integers(0, 12), st.integers(0, 8)).map(lambda it: (it[0], sum(it))), min_size=1, max_size=6
)


def steps_of(case):
    parent, spans = record(case)
    (trace,) = traces_of(otlp(span for span in spans if span is not parent)).by_id.values() or [{}]
    manifest = Manifest.from_json(parent.attributes["fanout.manifest"])
    return manifest, parent, [span.step() for span in trace.values()]


def verdict_of(manifest, parent, steps):
    return judge(Tally([manifest], parent.start_time, steps), Situation("id", "success", parent.end_time))


def essence(verdict):
    return verdict.state, verdict.reason, verdict.coverage, verdict.findings, verdict.overlap


@given(cases(), st.randoms())
def test_the_order_of_arrival_never_changes_a_verdict(case, random):
    manifest, parent, steps = steps_of(case)
    shuffled = random.sample(steps, len(steps))
    assert essence(verdict_of(manifest, parent, shuffled)) == essence(verdict_of(manifest, parent, steps))


@given(cases(), st.randoms())
def test_asking_after_every_step_gives_the_verdict_of_asking_once(case, random):
    manifest, parent, steps = steps_of(case)
    begun = [SpanRecord(step.id, step.parent_id, step.name, step.start, None, tool=step.tool) for step in steps]
    tally, situation = Tally([manifest], parent.start_time, begun), Situation("id", "success", parent.end_time)
    early = judge(tally, situation, lazy=True)
    for step in random.sample(steps, len(steps)):
        tally.log.append(step)
        judge(tally, situation, lazy=True)
    assert essence(judge(tally, situation)) == essence(verdict_of(manifest, parent, steps))
    assert essence(early) == essence(verdict_of(manifest, parent, begun[: len(steps)]))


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


@given(
    st.builds(
        SpanRecord,
        *map(st.just, (1, None, "a")),
        st.integers(0, 3),
        st.sampled_from([None, 2, 5, 6]),
        failed=st.booleans(),
        paused=st.booleans(),
        digest=st.sampled_from([None, "d"]),
        verified=st.sampled_from([None, True, False]),
        observed=st.sampled_from([None, -1, 1, 99]),
        offset=st.sampled_from([0, 9]),
    ),
    st.builds(
        Terms,
        st.just(True),
        st.sampled_from(["unique", "each", "last_attempt", "first_success", NamedAttempt(attempt="x")]),
        st.sampled_from(["verified", "status"]),
        st.integers(1, 2),
    ),
)
def test_the_short_cut_never_covers_what_the_rules_would_not(attempt, terms):
    standing = assess([attempt], terms, Window(0, 5, 3))
    assert not is_plainly_covered(attempt, terms, 5) or (standing.gap is None and not standing.clock_untrusted)


@given(intervals, intervals)
def test_a_named_span_takes_the_tightest_tool_around_it(tools, named):
    spans = [
        SpanRecord(n, None, "", *times, tool="a", attempt=str(times[1] - times[0])) for n, times in enumerate(tools)
    ]
    spans += [SpanRecord(100 + n, None, "", *times, branch="a") for n, times in enumerate(named)]
    found = {attempt.id: attempt.attempt for attempt in attempts_of(spans, {span.id: span for span in spans})}
    for number, (start, end) in enumerate(named):
        around = [last - first for first, last in tools if first <= start and end <= last]
        assert found[100 + number] == (str(min(around)) if around else None)


def calls(spans, hosts=()):
    return [
        SpanRecord(number, None, "", start, end, host=hosts[number] if hosts else None)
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
    return judge_group(Group(name="g", **limit), members, members, skew).status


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
