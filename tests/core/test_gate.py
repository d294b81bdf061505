"""A gate leaves most of a long run's spans out, and must answer as the judge does with all of them."""

from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from otel_fanout._judge import narrowing, prerequisites
from otel_fanout._judge.order import permission
from otel_fanout._judge.tally import Tally
from otel_fanout._model.record import NO_EVIDENCE
from otel_fanout._runs.assembly import Assembly
from otel_fanout._runs.gate import Gate
from tests.core.long_runs import LONG_RUNS, random_run
from tests.support import lines_run


def questions(manifest, records, delay=lambda record: 0):
    """Play a run. At each start of a span, yield the assembly, that span and all open spans.

    A span with a delay is another process's: it is not seen to run, and its record comes so much later.
    """
    assembly, running, events = Assembly("id", [manifest], 0), {}, []
    for record in records:
        if not (late := delay(record)):
            events.append((record.start, 0, record.id, record))
        if record.end is not None:
            events.append((record.end + late, 1, record.id, record))
    for _, has_ended, id, record in sorted(events):
        if has_ended:
            assembly.add(record)
            running.pop(id, None)
        else:
            running[id] = replace(record, end=None, failed=False, paused=False, refused=False, evidence=NO_EVIDENCE)
            yield assembly, running[id], list(running.values())


@settings(max_examples=settings().max_examples // 5)
@given(st.integers(), st.sampled_from([None, None, 7, 23]))
def test_a_gate_answers_as_the_judge_does_with_all_spans(seed, period):
    manifest, records = random_run(seed)
    gate = None
    for assembly, call, running in questions(manifest, records, lambda it: 9 if period and it.id % period == 0 else 0):
        gate, now = gate or Gate(assembly), call.start
        imagined = replace(call, id=-1, parent_id=None, branch="b", attempt=None, check=None)
        with patch.object(narrowing, "FEW_SPANS", 0), patch.object(prerequisites, "FEW_CALLS", 0):
            answers = gate.ask_inside([call], running, now), gate.ask_before(imagined, running, now)
        snapshot = assembly.snapshot("open", now, running=running)
        assert answers == (
            permission(Tally(snapshot), {call.id}),
            permission(Tally(snapshot, assumed=[imagined]), {-1}),
        )


@pytest.mark.parametrize("shape", LONG_RUNS)
def test_a_gate_in_each_of_four_times_the_calls_takes_four_times_the_work(shape):
    def work(count):
        manifest, records = LONG_RUNS[shape](count)

        def job():
            gate = None
            for assembly, call, running in questions(manifest, records):
                gate = gate or Gate(assembly)
                assert call.tool != "b" or gate.ask_inside([call], running, call.start)

        return lines_run(job)

    assert work(160) < 4.6 * work(40)
