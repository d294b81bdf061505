"""Parents and workers for other processes to run: `python -m tests.ledger.processes ROLE JSON`."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from opentelemetry import context, propagate
from opentelemetry.sdk.trace import SpanProcessor

from otel_fanout import Manifest, attest, branch, current_verdict
from tests.support import App, finish, otlp

ROOT = Path(__file__).parents[2]


class AppendTo(SpanProcessor):
    """Exports each span at once, as one line."""

    def __init__(self, path):
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def on_end(self, span):
        os.write(self._file, json.dumps(otlp([span])).encode() + b"\n")


def start(role, **given):
    command = [sys.executable, "-m", __name__, role, json.dumps(given)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def run(role, **given):
    return start(role, **given).communicate(timeout=60)[0].split()


def carrier():
    propagate.inject(headers := {})
    return headers


def foreign_carrier():
    """From a span that this process never saw, so that a second processor in it must go through the ledger."""
    headers = carrier()
    version, trace_id, _, flags = headers["traceparent"].split("-")
    return headers | {"traceparent": f"{version}-{trace_id}-{os.urandom(8).hex()}-{flags}"}


def parent_that_dies(app, manifest, id, ids, unfinished=None):
    with app.fan_out(Manifest.from_json(manifest), id), app.span("turn"):
        finish(*ids)
        with branch(unfinished) if unfinished else app.span("thinking"):
            os.kill(os.getpid(), signal.SIGKILL)


def worker(app, headers, id, linger=0.0, wrapped=False, gate=False):
    context.attach(propagate.extract(headers))
    with app.span("task"), app.tool(id) if wrapped else app.span("plain"), app.span("between"), branch(id):
        with app.span("SELECT secret FROM payloads"):
            attest([id, "ok"], verified=True)
        print("result", flush=True)
        time.sleep(linger)
    if gate:
        print(current_verdict().state)


def worker_that_names_its_branch_late(app, headers, id, linger):
    with app.span("task", context=propagate.extract(headers)) as span:
        span.set_attribute("fanout.branch.id", id)
        attest(id, verified=True)
        print("result", flush=True)
        time.sleep(linger)


def worker_with_content(app, headers, calls):
    context.attach(propagate.extract(headers))
    for tool, arguments, result in calls:
        with app.tool(tool) as span:
            span.set_attribute("gen_ai.tool.call.arguments", json.dumps(arguments))
            span.set_attribute("gen_ai.tool.call.result", json.dumps(result))


def service_that_checks(app, headers, passed):
    with app.span("serve", context=propagate.extract(headers)):
        attest("seen", verified=passed)


if __name__ == "__main__":
    given = json.loads(sys.argv[2])
    if ahead := given.pop("clock_ahead", 0):
        import opentelemetry.sdk.trace

        real = time.time_ns
        time.time_ns = opentelemetry.sdk.trace.time_ns = lambda: real() + ahead * 10**9
    app = App(ledger=given.pop("url"))
    if file := given.pop("file", None):
        app.provider.add_span_processor(AppendTo(file))
    globals()[sys.argv[1]](app, **given)
    app.provider.shutdown()
