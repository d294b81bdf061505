"""Three receivers on one PostgreSQL take 20,000 runs in turn, while they are killed and the database crashes."""

import http.client
import itertools
import json
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.integration.ledgers.servers import Postgres
from tests.receiver.serving import Server, Trace, attributes_of, inline
from tests.support import document, eventually

SEED = int(os.environ.get("CHAOS_SEED", "1"))
ROUNDS, RUNS_PER_ROUND, SPANS_PER_REQUEST = 10, 2000, 100
JOB = inline("a", "b", forbidden=["wipe"])
# If any one span of these runs were lost, the run would have another reason.
KINDS = {"covered": ["a", "b"], "required_missing": ["a"], "forbidden_call": ["a", "b", "wipe"]}


class Fleet:
    """Hands each request to the next receiver, and tries again until one answers 200, as a Collector would."""

    def __init__(self, stack, **settings):
        self._start = lambda listen: stack.enter_context(Server(listen=listen, settle="1s", **settings))
        self.servers = [self._start("127.0.0.1:0") for _ in range(3)]
        self._turns = itertools.count()
        self.retries, self.longest_wait = 0, 0

    def send(self, body):
        began = time.monotonic()
        while True:
            with suppress(OSError, http.client.HTTPException):
                status = self.servers[next(self._turns) % 3].post(body).status
                assert status in (200, 503)
                if status == 200:
                    break
            assert time.monotonic() < began + 120
            self.retries += 1
            time.sleep(0.05)
        self.longest_wait = max(self.longest_wait, time.monotonic() - began)

    def replace(self, place, *, kill):
        process = self.servers[place].process
        process.kill() if kill else process.terminate()
        process.wait()
        self.servers[place] = self._start(self.servers[place].address)


def requests_of_a_round(chance, expected):
    """The spans of a run are spread over several requests, and so over the receivers."""
    spans = []
    for _ in range(RUNS_PER_ROUND):
        trace, reason = Trace(), chance.choice(list(KINDS))
        expected[trace.hex] = reason
        spans += [*map(trace.tool, KINDS[reason]), trace.parent(JOB)]
    order = sorted(range(len(spans)), key=lambda place: place + chance.uniform(0, 1000))
    starts = range(0, len(spans), SPANS_PER_REQUEST)
    return [json.dumps(document(*(spans[it] for it in order[at : at + SPANS_PER_REQUEST]))) for at in starts]


def states_at(backend):
    request = ExportTraceServiceRequest.FromString(b"".join(backend.bodies["traces"]))
    spans = (span for part in request.resource_spans for scoped in part.scope_spans for span in scoped.spans)
    return {(it.trace_id.hex(), attributes_of(it)["fanout.state"]) for it in spans if it.name == "fanout.verdict"}


def test_every_accepted_run_has_its_verdict_once_in_the_listing_and_at_the_backend(backend):
    chance, expected = random.Random(SEED), {}
    troubles = chance.sample(["kill"] * 6 + ["stop"] + ["crash"] * 3, ROUNDS)
    with Postgres() as postgres, ExitStack() as stack, ThreadPoolExecutor(4) as senders:
        traces_url = f"{backend.url}/v1/traces"
        fleet = Fleet(stack, OTEL_FANOUT_LEDGER=postgres.new_database(), OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=traces_url)
        for trouble in troubles:
            sent = [senders.submit(fleet.send, body) for body in requests_of_a_round(chance, expected)]
            chance.choice(sent[:-10]).result()
            if trouble == "crash":
                postgres.stop()
                postgres.start()
            else:
                fleet.replace(chance.randrange(3), kill=trouble == "kill")
            for request in sent:
                request.result()

        server = fleet.servers[0]
        eventually(lambda: server.stored("traces WHERE finished = 0") == 0 or time.sleep(0.5), timeout=180)
        eventually(lambda: server.stored("outbox") == 0 or time.sleep(0.5), timeout=180)
        listed = server.runs()
        counted = server.stored("counts WHERE runs < 0")
        assert "deadlock detected" not in postgres.log

    assert (sorted(run["trace_id"] for run in listed), counted) == (sorted(expected), 0)
    wrong = [run for run in listed if run["reason"] != expected[run["trace_id"]]]
    # On a machine so slow that no receiver could commit for ten seconds, it is right that they cannot tell.
    assert [run for run in wrong if fleet.longest_wait < 8 or "over 10 s" not in run["summary"]] == []
    # A late span that changes only the reason is no correction, and so is not exported.
    assert {(run["trace_id"], run["state"]) for run in listed} <= states_at(backend)
    assert fleet.retries > 0
