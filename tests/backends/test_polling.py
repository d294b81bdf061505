"""The poller over hours of simulated time, against a backend that lists traces by their start, as Phoenix does."""

from contextlib import contextmanager, suppress
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_fanout._ledger.base import LedgerError
from otel_fanout._ledger.connection import Connection
from otel_fanout._model.span import Span
from otel_fanout._model.text import SECOND
from otel_fanout._receiver.polling import Poller, sweep_distances
from otel_fanout._receiver.settings import Settings
from otel_fanout._sources.backends.address import BackendError, parse_address
from otel_fanout._sources.backends.base import Backend, SearchPage
from otel_fanout._sources.traces import TraceError

START = 1_800_000_000
DEFAULTS = Settings(10 * SECOND, 600 * SECOND, 30 * 86_400 * SECOND)


class World(Backend):
    """The backend, the clock and the receiver. Times are seconds from the start."""

    batch_size = 50

    def __init__(self):
        self.address, self.ledger = parse_address("phoenix+http://127.0.0.1/default"), Connection("memory", "receiver")
        self.time, self.broken, self.unreadable = 0, None, set()
        self.arrivals, self.fed, self.searches = {}, {}, 0

    def add(self, trace, start, end, delay=0, id=1):
        times = ((START + each) * SECOND for each in (start, end))
        span = Span(trace, id, None if id == 1 else 1, "span", "", *times, False, {})
        self.arrivals.setdefault(trace, []).append((end + delay, span))

    def now(self):
        return (START + self.time) * SECOND

    def _arrived(self, trace):
        return [span for at, span in self.arrivals[trace] if at <= self.time]

    def search(self, search):
        self.searches += 1
        starts = {trace: self.start_of(spans) for trace in self.arrivals if (spans := self._arrived(trace))}
        return SearchPage([f"{trace:032x}" for trace, start in starts.items() if search.window.includes(start)])

    def fetch(self, ids):
        if self.broken == "backend":
            raise BackendError("it is down")
        if self.unreadable & {int(id, 16) for id in ids}:
            raise TraceError("a span has no start")
        return [span for id in ids for span in self._arrived(int(id, 16))]

    def feed(self, spans):
        if self.broken == "ledger":
            raise LedgerError("it is down")
        for span in spans:
            self.fed.setdefault(span.trace, {}).setdefault(span.id, self.time)

    def poll_until(self, end, step=10):
        """Each poll is that of a new process."""
        while self.time < end:
            self.time += step
            with suppress(BackendError, LedgerError):
                Poller(self, START * SECOND, DEFAULTS, self.feed, lambda: self.ledger).poll()


@contextmanager
def simulation():
    world = World()
    with mock.patch("time.time_ns", world.now):
        yield world
    world.ledger.close()


@pytest.fixture
def world():
    with simulation() as world:
        yield world


@settings(max_examples=15)
@given(
    runs=st.lists(
        st.tuples(st.integers(0, 3000), st.integers(1, 8), st.integers(1, 500), st.integers(0, 9)), max_size=6
    ),
    trouble=st.lists(
        st.tuples(st.sampled_from([None, "backend", "ledger", "stopped"]), st.integers(1, 2000)), max_size=5
    ),
)
def test_every_trace_is_fed_and_only_once_it_is_whole(runs, trouble):
    with simulation() as world:
        for trace, (start, calls, each, delay) in enumerate(runs, 1):
            for call in range(calls):
                world.add(trace, start + call * each, start + (call + 1) * each, delay, id=call + 2)
            world.add(trace, start, start + calls * each)
        for world.broken, seconds in trouble:
            world.poll_until(world.time + seconds, step=seconds if world.broken == "stopped" else 97)
        world.broken = None
        world.poll_until(max(world.time, 7000) + 4000, step=197)
    assert {trace: len(spans) for trace, spans in world.fed.items()} == {n: run[1] + 1 for n, run in enumerate(runs, 1)}
    assert all(len(set(spans.values())) == 1 for spans in world.fed.values())


@pytest.mark.parametrize(("lasts", "delay", "within"), [(1, 25, 50), (1, 400, 540), (1800, 45, 80)])
def test_a_late_span_is_fed_while_it_can_still_correct(world, lasts, delay, within):
    world.add(1, 0, lasts)
    world.add(1, 0, lasts, delay, id=2)
    for second in range(0, lasts, 60):
        world.add(1, second, second, id=3 + second)
    world.poll_until(lasts + 600)
    assert world.fed[1][2] <= max(lasts + within, world.fed[1][1])


def test_a_trace_that_takes_long_to_appear_is_found(world):
    world.add(1, 0, 3000)
    world.poll_until(4200, step=60)
    assert list(world.fed) == [1]


def test_a_trace_without_its_outermost_span_is_fed_after_give_up(world):
    world.add(1, 0, 1, id=2)
    world.poll_until(800)
    assert 601 <= world.fed[1][2] <= 700


def test_an_unreadable_trace_holds_up_no_other(world, caplog):
    for trace in range(1, 6):
        world.add(trace, 0, -1 if trace == 4 else 1)
    world.unreadable = {2}
    world.poll_until(30)
    assert sorted(world.fed) == [1, 3, 5]
    assert "a trace is left out" in caplog.text


def test_a_day_that_was_missed_is_read_once(world):
    world.add(1, 5, 6)
    with mock.patch.object(world, "fetch", wraps=world.fetch) as fetch:
        world.poll_until(86_400, step=86_400)
    assert (list(world.fed), fetch.call_count) == ([1], 1)


def test_receivers_take_turns(world):
    world.poll_until(100, step=100)
    searches = world.searches
    world.poll_until(105, step=1)
    assert world.searches == searches


def test_the_manual_gives_the_distances_of_the_sweeps():
    assert [each // SECOND for each in sweep_distances(DEFAULTS)] == [3600, 450, 40, 10]
