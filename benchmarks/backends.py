"""`otel-fanout check` on a backend, by the clock, against downloading the same answers and checking a file."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import race, row
from otel_fanout._model import limits
from otel_fanout._model.text import SECOND, show_time
from tests.backends import stand_ins
from tests.fleet import EPOCH, support_run

TRACES = int(os.environ.get("BENCH_TRACES", 2000))
SECONDS_PER_REQUEST, SECONDS_PER_SPAN = 0.05, 0.0002
"""How long the stand-ins take to answer."""
DOWNLOAD = f"""
import json, sys
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener
opener = build_opener(ProxyHandler({{}}))
with ThreadPoolExecutor({limits.BACKEND_REQUESTS}) as pool:
    assert all(pool.map(lambda url: opener.open(url).read(), json.load(sys.stdin)))
"""


def replay_slowly(server):
    """Each answer is made once, so that the stand-in's own work takes no processor time from the command."""
    answers = {}

    def answer(request, handler):
        if handler.path not in answers:
            reply = server.answer(request)
            body = json.dumps(reply.body).encode()
            spans = body.count(b'"startTime')
            answers[handler.path] = reply._replace(body=body), SECONDS_PER_REQUEST + spans * SECONDS_PER_SPAN
        reply, seconds = answers[handler.path]
        time.sleep(seconds)
        return reply

    server.interfere = answer
    return answers


def measure(kind, spans, file):
    with kind() as server:
        server.add(*spans)
        answers = replay_slowly(server)
        window = ["--since", show_time(EPOCH), "--until", show_time(EPOCH + TRACES * 60 * SECOND)]
        environment = os.environ | dict(stand_ins.Langfuse.KEYS) | {"no_proxy": "127.0.0.1"}

        def check(*source):
            command = [sys.executable, "-m", "otel_fanout", "check", *source, "--auto"]
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert f"{TRACES:,} runs" in done.stdout, done.stderr

        def download():
            urls = json.dumps([server.url + path for path in asked])
            subprocess.run([sys.executable, "-c", DOWNLOAD], input=urls, text=True, check=True)

        from_backend = partial(check, server.address, *window)
        from_backend()
        asked = list(answers)
        ours, bare, judging = race(from_backend, download, partial(check, file), rounds=1, clock=time.perf_counter)
    row(f"{TRACES:,} traces from {kind.__name__}'s stand-in, {len(asked):,} requests", ours, bare, "downloading")
    row("  the same", ours, bare + judging, "downloading, and then checking them as a file")


def main():
    spans = [span for number in range(TRACES) for span in support_run(number)]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "traces.json")
        file.write_text(json.dumps(stand_ins.as_document(spans)))
        for kind in (stand_ins.Tempo, stand_ins.Langfuse, stand_ins.Jaeger):
            measure(kind, spans, file)
