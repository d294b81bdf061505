"""The example's Celery application, with more tasks. Run as a script, it prints the verdict of each chord."""

import os
import signal
import sys
from pathlib import Path

from celery import chord
from opentelemetry import trace
from opentelemetry.instrumentation.celery import CeleryInstrumentor

from examples.celery_chord import CRAWL, REGIONS, app, crawl, publish, run
from otel_fanout import Manifest, attest, branch, current_verdict, fan_out, verify

if os.environ["SPAN_LINKS"]:
    # Each task's span then begins a trace of its own.
    CeleryInstrumentor().uninstrument()
    CeleryInstrumentor().instrument(use_span_links=True)


@app.task(name="lookup")
def lookup(region):
    """Celery's own span is the attempt. It ends only after the result has been stored."""
    trace.get_current_span().set_attribute("region", region)
    attest(region, verified=True)


@app.task(name="gate")
def gate(results):
    return current_verdict().state.value


@app.task(name="rejects")
def rejects(region):
    verify(region, False)


@app.task(name="dies_once", bind=True, acks_late=True, reject_on_worker_lost=True)
def dies_once(task, region, folder):
    pages, marker = {"region": region, "pages": 1}, Path(folder, task.request.id)
    first = not marker.exists()
    marker.touch()
    with branch(region, attempt=task.request.id):
        attest(pages, verified=True)
        if first and region == "eu":
            os.kill(os.getpid(), signal.SIGKILL)
    if first and region == "us":
        os.kill(os.getpid(), signal.SIGKILL)
    return pages


def with_celerys_spans():
    branches = [{"id": region, "span": "run/lookup", "attributes": {"region": region}} for region in REGIONS]
    with fan_out(Manifest(name="lookups", deadline="5m", required=branches)) as lookups:
        state = chord(lookup.s(region) for region in REGIONS)(gate.s()).get(timeout=60)
    assert state == "ready_to_finalize", state
    return lookups.verdict()


def with_workers_that_die():
    with fan_out(CRAWL) as crawling:
        chord(dies_once.s(region, os.environ["MARKERS"]) for region in REGIONS)(publish.s()).get(timeout=120)
    return crawling.verdict()


def with_a_failed_check():
    with fan_out(CRAWL) as crawling:
        chord(crawl.s(region) for region in REGIONS)(publish.s()).get(timeout=60)
        rejects.delay("eu").get(timeout=60)
    return crawling.verdict()


CHORDS = {
    "rejected": with_a_failed_check,
    "healthy": lambda: run(REGIONS),
    "celery-spans": with_celerys_spans,
    "redelivered": with_workers_that_die,
}

if __name__ == "__main__":
    for _ in range(int(sys.argv[2])):
        print(CHORDS[sys.argv[1]]().state)
