"""Ways in which telemetry could hang or break the process that it watches."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.ledger.processes import ROOT
from tests.support import finish, manifest

HANG_UPS = """
import contextvars, gc, logging
from otel_fanout import branch
from tests.support import App, eventually, manifest

logging.disable()
app, given = App(), manifest("a")

class Response:
    def __init__(self):
        self.body = self.stream()

    def stream(self):
        with app.fan_out(given), branch("a"):
            yield "token"

for count in range(0, 700, 3):
    gc.collect(0)
    contextvars.copy_context().run(next, Response().body)
    ballast = [[] for _ in range(count)]  # moves the next collection through each point of the export
    app.reader.get_metrics_data()
    del ballast
eventually(lambda: (gc.collect(), len(app.verdicts) == 234)[1])
"""


def test_the_collector_may_close_a_run_while_its_thread_holds_a_metrics_lock():
    subprocess.run([sys.executable, "-c", HANG_UPS], cwd=ROOT, check=True, timeout=60)


def test_open_runs_are_counted_while_threads_open_and_end_them(app, caplog):
    stop = threading.Event()

    def serve(name):
        while not stop.is_set():
            with app.fan_out(manifest("a", name=name)):
                finish("a")

    with app.fan_out(manifest("a", name="steady")), ThreadPoolExecutor(4) as pool:
        serving = [pool.submit(serve, f"job{number}") for number in range(4)]
        try:
            seen = [app.counts("fanout.open_runs", "fanout.manifest").get("steady") for _ in range(100)]
        finally:
            stop.set()
    assert [each.result() for each in serving] == [None] * 4
    assert (seen, caplog.text) == ([1] * 100, "")
