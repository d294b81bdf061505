"""`otel-fanout serve` against Phoenix, which also stores its spans in SQLite: spans for each CPU-second."""

import socket
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.receiver import BLOCK, cpu_seconds, ours, post_all, requests, scaled, show
from tests.integration.backends import servers


def stored(folder):
    with closing(sqlite3.connect(f"file:{folder}/phoenix.db?mode=ro", uri=True, timeout=60)) as connection:
        return connection.execute("SELECT count(*) FROM spans").fetchone()[0]


def phoenix(blocks):
    with tempfile.TemporaryDirectory() as folder, servers.phoenix(Path(folder)) as process:
        bodies, before = list(requests(blocks, 512)), cpu_seconds(process)
        post_all(servers.PHOENIX.removeprefix("http://"), bodies)
        while stored(folder) < blocks * BLOCK:
            time.sleep(0.5)
        return blocks * BLOCK / (cpu_seconds(process) - before)


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "needs a network namespace: use `make bench-phoenix`"
    baseline, rate = phoenix(scaled(2)), ours(scaled(40))
    show("Phoenix, 512 spans a request", baseline)
    show("512 spans a request, every span in a run", rate, f"{rate / baseline:6.1f}x  target 50x")
