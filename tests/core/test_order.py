"""`after` and the gates look at few of a run's calls, and must answer as if they had looked at all."""

from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_fanout._judge import prerequisites
from otel_fanout._judge.attempts import as_of, with_checks
from otel_fanout._judge.authority import assess
from otel_fanout._judge.keys import assess_branch, by_key
from otel_fanout._judge.order import broken_rules
from otel_fanout._judge.tally import Tally
from otel_fanout._runs.assembly import Assembly
from tests.core.long_runs import LONG_RUNS, random_run
from tests.support import lines_run


def tally_of(manifest, records):
    assembly = Assembly("id", [manifest], 0)
    for record in records:
        assembly.add(record)
    return Tally(assembly.snapshot("success", 10**9))


def status_from_all_calls(tally, branch, moment, key):
    terms, then = tally.manifest.terms[branch], []
    for call in tally.attempts.get(branch, ()):
        checks = [check for check in tally.checks.get(call.id, ()) if check.ended_by(moment)]
        then += filter(None, [as_of(with_checks(tally.unchecked.get(call.id, call), checks), moment)])
    if key is None:
        return assess_branch(then, terms, tally.window)
    return assess(by_key(then, terms).get(key, ()), terms, tally.window)


@given(st.integers())
def test_a_prerequisites_status_at_each_moment_is_that_of_all_its_calls(seed):
    manifest, records = random_run(seed)
    tally = tally_of(manifest, records)
    keys = {None, *by_key(tally.attempts.get("a", ()), manifest.terms["a"])}
    with patch.object(prerequisites, "FEW_CALLS", 0):
        first = prerequisites.Prerequisite(tally, "a", None)
        for moment in sorted({record.start for record in records}):
            for key in keys:
                found, expected = first.status_at(moment, key), status_from_all_calls(tally, "a", moment, key)
                assert found.gap == expected.gap
                assert found.gap == "missing" or set(found.codes) == set(expected.codes)


@pytest.mark.parametrize("shape", LONG_RUNS)
def test_after_takes_four_times_the_work_for_four_times_the_calls(shape):
    def work(count):
        tally = tally_of(*LONG_RUNS[shape](count))
        findings = []
        lines = lines_run(lambda: findings.extend(broken_rules(tally)))
        assert findings == []
        return lines

    assert work(200) < 4.5 * work(50)
