"""A receiver's intake and scheduler in this process, on a clock that the test moves."""

import json
import time
from unittest.mock import Mock

from otel_fanout._ledger.connection import Connection
from otel_fanout._ledger.verdicts import RunFilter, VerdictStore
from otel_fanout._model.manifest import FrozenManifest
from otel_fanout._model.text import SECOND
from otel_fanout._receiver.decoding import JSON, Payload, Refusal
from otel_fanout._receiver.intake import Intake
from otel_fanout._receiver.scheduler import Scheduler
from otel_fanout._receiver.settings import Settings
from otel_fanout._runs.catalog import Catalog
from tests.receiver.serving import Trace
from tests.support import document

SETTLE, GIVE_UP, KEEP = 2, 60, 600
"""Seconds."""


class _Connection(Connection):
    time = 0

    def now(self):
        return self.time


class Stepped:
    kind = "test"

    def __init__(self, *manifests, auto=False, url="memory"):
        self.connection = _Connection(url, "receiver")
        self.connection.time = time.time_ns()
        self.announced, self.telemetry = [], Mock()
        self.restart(*manifests, auto=auto)
        self.wait(1)

    def restart(self, *manifests, auto=False):
        catalog = Catalog([*map(FrozenManifest.from_json, manifests), *[FrozenManifest.auto()] * auto])
        settings = Settings(SETTLE * SECOND, GIVE_UP * SECOND, KEEP * SECOND)
        self.intake = Intake(Mock(submit=lambda job: job()), self.connection, catalog, settings, self.telemetry)
        self.scheduler = Scheduler(self.connection, catalog, settings, self.intake, self.telemetry, [self], list)
        self.scheduler.beat()

    def enqueue(self, transaction, announcements):
        self.announced += [each.run for each in announcements]

    def trace(self):
        """Its runs begin now."""
        trace = Trace()
        trace.origin = self.connection.time
        return trace

    def post(self, body, sender="app", signal="spans"):
        """Returns the HTTP status."""
        try:
            getattr(self.intake, f"submit_{signal}")(Payload(json.dumps(body).encode(), JSON), sender).result()
        except Refusal as refusal:
            return refusal.status
        return 200

    def send(self, *spans, sender="app", **options):
        assert self.post(document(*spans, **options), sender) == 200

    def wait(self, seconds):
        while seconds > 0:
            self.be_down(min(seconds, 9))
            self.scheduler.beat()
            self.scheduler.take_turn(60)
            seconds -= 9

    def be_down(self, seconds):
        self.connection.time += int(seconds * SECOND)

    def runs(self, trace=None):
        return VerdictStore(self.connection).page(RunFilter(trace_id=trace and trace.id), 1000).runs

    def reasons(self, trace=None):
        return [run.verdict.reason for run in self.runs(trace)]

    def settled(self, trace=None):
        self.wait(SETTLE)
        return self.reasons(trace)

    def stored(self, table):
        return self.connection.select(f"SELECT count(*) FROM fanout_{table}")[0][0]

    def count(self, fate):
        return sum(call.args[0] for call in self.telemetry.count_spans.call_args_list if call.args[1] == fate)
