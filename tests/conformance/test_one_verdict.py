"""The same spans give the same verdict from the processor, from `check` and from `serve`."""

import json
import random
from contextlib import contextmanager

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from otel_fanout import FanoutProcessor
from otel_fanout.testing import check
from tests.conformance.player import record
from tests.receiver.serving import Server
from tests.strategies import cases, cases_with_rules, scattered
from tests.support import otlp, run_of

any_case = scattered(st.one_of(cases(), cases_with_rules()))


def live(case):
    parent, spans = record(case, FanoutProcessor())
    keys = ("state", "reason", "status", "overlap.status")
    return tuple(parent.attributes.get(f"fanout.{key}") for key in keys), parent, spans


def listed(runs, parent):
    run = run_of(parent, runs)
    return run["state"], run["reason"], run["status"], run["overlap"]["status"]


def checked(parent, spans):
    return listed(check(otlp(spans))["runs"], parent)


def examples(strategy, count):
    """A receiver takes a moment for a verdict, so it gets all the examples at once."""
    found = []

    @settings(max_examples=count, phases=[Phase.generate])
    @given(strategy)
    def collect(example):
        found.append(example)

    collect()
    return found


@contextmanager
def receiver_that_agrees_with_check(cases):
    """Yields a receiver and the spans of each case. They are recorded after its start, so it can have missed none."""
    with Server() as server:
        recorded = [record(case) for case in cases]
        yield server, [spans for _, spans in recorded]
        server.settle()
        runs = server.runs()
    assert [listed(runs, parent) for parent, _ in recorded] == [checked(*each) for each in recorded]


@given(any_case)
def test_the_processor_and_check_agree(case):
    verdict, parent, spans = live(case)
    assert checked(parent, spans) == verdict
    # A span that ends after the parent may say only then what it is. The processor could not know that.
    if "'late': True" not in repr(case):
        assert checked(*record(case)) == verdict


def test_the_receiver_and_check_agree():
    with receiver_that_agrees_with_check(examples(any_case, 150)) as (server, traces):
        for spans in traces:
            server.post(json.dumps(otlp(spans)))


def test_the_receiver_comes_to_agree_when_spans_are_late():
    chance = random.Random(1)
    with receiver_that_agrees_with_check(examples(scattered(cases()), 150)) as (server, traces):
        is_late = {span: chance.random() < 0.4 for spans in traces for span in spans}
        for late in (False, True):
            for spans in traces:
                server.post(json.dumps(otlp([span for span in spans if is_late[span] == late])))
            server.settle()
