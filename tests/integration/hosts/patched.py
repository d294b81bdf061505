"""A host that is patched at some point of its life: `python patched.py LIBRARY URL STEP...`."""

import json
import os
import sys
import threading
import time

LIBRARY, URL, *STEPS = sys.argv[1:]
verdicts = []


def patch():
    if LIBRARY == "gevent":
        from gevent import monkey

        monkey.patch_all()
    else:
        import eventlet

        eventlet.monkey_patch()


def load():
    global otel_fanout
    import psycopg  # noqa: F401 (it chooses how to wait when it is imported)

    import otel_fanout


def start():
    global provider
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    provider = TracerProvider()
    provider.add_span_processor(otel_fanout.FanoutProcessor(ledger=URL, on_verdict=verdicts.append))
    trace.set_tracer_provider(provider)


def be_forked(in_parent=lambda: None):
    """The child takes the steps that follow."""
    if child := os.fork():
        in_parent()
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def fork():
    be_forked(serve)


def manifest(deadline="1m"):
    return otel_fanout.Manifest(name="job", deadline=deadline, required=["a"])


def request():
    with otel_fanout.fan_out(manifest()) as run:
        with otel_fanout.branch("a"):
            time.sleep(0.005)
            otel_fanout.attest(1, verified=True)
        assert run.verdict().ok


def together(job, count):
    threads = [threading.Thread(target=job) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def serve():
    verdicts.clear()
    together(request, 10)
    assert [verdict.state for verdict in verdicts] == ["complete"] * 10, verdicts


def overdue(meanwhile=lambda: None):
    verdicts.clear()
    with otel_fanout.fan_out(manifest("200ms")):
        meanwhile()
        while not verdicts:
            time.sleep(0.01)
    assert verdicts[0].reason == "deadline_expired", verdicts


def patch_in_a_run():
    overdue(patch)


def work_for_another():
    """Serves a branch of a run whose parent is elsewhere, which this process reviews in the background."""
    from opentelemetry import propagate, trace

    with trace.get_tracer("app").start_as_current_span("task", propagate.extract(json.loads(os.environ["HEADERS"]))):
        otel_fanout.verify("a", False)


def idle():
    """Long enough for the timer to poll the ledger before any request comes."""
    time.sleep(1.2)


def overdue_on_a_real_thread():
    if LIBRARY == "gevent":
        import gevent

        gevent.get_hub().threadpool.apply(overdue)
    else:
        from eventlet import tpool

        tpool.execute(overdue)


def stuck_ledger():
    """Only another greenlet can free the ledger, so the request completes only if it lets others run."""
    if URL.startswith("sqlite"):
        import sqlite3

        other = sqlite3.connect(URL.removeprefix("sqlite:///"), isolation_level=None)
        other.execute("BEGIN IMMEDIATE")
    else:
        import psycopg

        other = psycopg.connect(URL)
        other.execute("LOCK fanout_facts")

    def free():
        # Were the ledger to hold the others up for its 0.1 s at a time, this would outlast the request's patience.
        for _ in range(100):
            time.sleep(0.002)
        other.rollback()

    threading.Thread(target=free).start()
    serve()


for step in STEPS:
    globals()[step]()
provider.shutdown()
