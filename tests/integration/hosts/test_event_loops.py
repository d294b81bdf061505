"""An event loop never waits for a ledger.

PostgreSQL answers 20 ms late here, and only after the loop has turned. So a call that held the loop while it waited
would get no answer, and the ledger would be logged as unavailable.
"""

import asyncio
import logging
import time
from contextlib import contextmanager

import psycopg
import pytest
from opentelemetry import context, propagate

from otel_fanout import acurrent_verdict, attest, branch
from otel_fanout._cli.main import main
from tests.integration.ledgers.servers import relay
from tests.ledger.processes import foreign_carrier
from tests.ledger.suite import COMPLETE
from tests.support import finish, manifest, outcome


class Pulse:
    turns = None

    def hold_answer(self):
        seen = self.turns
        time.sleep(0.02)
        while seen is not None and self.turns == seen:
            time.sleep(0.001)

    def run(self, *coroutines):
        async def beat():
            work, self.turns = asyncio.gather(*coroutines), 0
            try:
                while not work.done():
                    await asyncio.sleep(0.001)
                    self.turns += 1
                return work.result()
            finally:
                self.turns = None

        return asyncio.run(beat())


@pytest.fixture
def pulse():
    return Pulse()


@pytest.fixture
def direct(postgres):
    return postgres.new_database()


@pytest.fixture
def slow(postgres, direct, pulse, caplog):
    with relay(postgres, before_answer=pulse.hold_answer) as port:
        yield direct.replace(f":{postgres.port}/", f":{port}/")
    assert not [record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.WARNING]


async def call(id):
    with branch(id):
        await asyncio.sleep(0.2)
        attest(id, verified=True)


@contextmanager
def received(headers):
    token = context.attach(propagate.extract(headers, context.Context()))
    try:
        yield
    finally:
        context.detach(token)


def stored(url):
    with psycopg.connect(url) as connection:
        return "".join(body for (body,) in connection.execute("SELECT body FROM fanout_facts"))


def test_twenty_requests_with_gates_pass_their_overlap_check(slow, make_app, pulse):
    app, given = make_app(ledger=slow), manifest(*"abc", overlap=[{"name": "all", "min_peak": 3}])

    async def request():
        async with app.fan_out(given) as run:
            assert (await run.averdict()).missing == tuple("abc")
            await asyncio.gather(*map(call, "abc"))
            assert (await acurrent_verdict()).state == "ready_to_finalize"
        return run.verdict().status

    assert pulse.run(*(request() for _ in range(20))) == ["pass"] * 20


def test_a_run_is_suspended_and_resumed(slow, make_app, pulse):
    async def turn(app, id, last):
        async with app.fan_out(manifest("a", "b"), "id") as run:
            await call(id)
            if not last:
                run.suspend()
        return run.verdict()

    assert pulse.run(turn(make_app(ledger=slow), "a", False))[0].state == "waiting"
    assert outcome(pulse.run(turn(make_app(ledger=slow), "b", True))[0]) == COMPLETE


def test_a_request_that_is_cancelled_still_gets_its_verdict(slow, make_app, pulse):
    app = make_app(ledger=slow)

    async def request():
        async with app.fan_out(manifest("a")):
            asyncio.current_task().cancel()
            await call("a")

    async def serve():
        await asyncio.wait([asyncio.create_task(request())])

    pulse.run(serve())
    assert [verdict.state for verdict in app.verdicts] == ["incomplete"]


def test_a_worker_serves_branches_and_a_gate(slow, direct, make_app, pulse):
    parent, worker = make_app(ledger=direct), make_app(ledger=slow)

    async def handle(headers):
        with received(headers), worker.span("task"):
            await asyncio.gather(call("a"), call("b"))
            return (await acurrent_verdict()).state

    with parent.fan_out(manifest("a", "b")):
        assert pulse.run(handle(foreign_carrier())) == ["ready_to_finalize"]
    assert parent.last == COMPLETE


def test_a_flush_stores_the_receipt_of_a_span_that_ended_before_the_manifest_came(slow, direct, make_app, pulse):
    parent, worker = make_app(ledger=direct), make_app(ledger=slow)

    async def handle(headers):
        with received(headers), worker.span("GET /users/secret"):
            finish("a")
        assert await asyncio.to_thread(worker.processor.force_flush)
        return stored(direct)

    with parent.fan_out(manifest("a")):
        (bodies,) = pulse.run(handle(foreign_carrier()))
    assert "sha256:" in bodies
    assert "secret" not in bodies
    assert parent.last == COMPLETE


def test_what_a_worker_stored_for_an_unknown_run_is_pruned(slow, direct, make_app, pulse):
    worker = make_app(ledger=slow)

    async def handle():
        headers = {"traceparent": f"00-{1:032x}-{1:016x}-01", "tracestate": f"fanout={1:032x}.1"}
        with received(headers), worker.span("task"):
            await asyncio.to_thread(worker.processor.force_flush)
            await call("a")

    pulse.run(handle())
    assert worker.processor.force_flush()
    assert "sha256:" not in stored(direct)
    assert main(["prune", "--older-than", "1d", "--ledger", direct]) == 0
    assert stored(direct) == ""


def test_a_parent_waits_for_a_worker_that_has_answered_before_it_has_the_manifest(slow, direct, make_app, pulse):
    parent, worker = make_app(ledger=direct), make_app(ledger=slow)

    async def handle(headers, answered):
        with received(headers), worker.span("task"), branch("a"):
            attest("a", verified=True)
            await asyncio.to_thread(worker.processor.force_flush)
            answered.set()
            await asyncio.sleep(0.2)

    async def request():
        answered = asyncio.Event()
        async with parent.fan_out(manifest("a")):
            handling = asyncio.create_task(handle(foreign_carrier(), answered))
            await answered.wait()
        await handling

    pulse.run(request())
    assert parent.last == COMPLETE
