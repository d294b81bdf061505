"""Fills a ledger with the verdicts of made-up runs, as a month of several services would."""

import time
from contextlib import closing

from msgspec.structs import replace

from otel_fanout._files import load_catalog
from otel_fanout._ledger.connection import Connection
from otel_fanout._ledger.verdicts import HOUR, StoredVerdict, replace_verdicts
from otel_fanout._runs.replay import judge_runs
from otel_fanout._testing.recorder import traces_of
from tests.fleet import release_run, support_run
from tests.runs import blind
from tests.support import document

SERVICES = ("shop", "billing", "helpdesk", "search")


def fill(url, count, hours, now=None):
    """Of every 31 runs, 5 fail and 1 is inconclusive. `fraud_check` is dropped only in the last quarter of the time."""
    now = now or time.time_ns()
    spans = [*map(support_run, range(1, 21)), *map(release_run, range(1, 11)), blind()]
    kinds = [judge_runs(traces_of(document(*each)), load_catalog(None, auto=True))[0] for each in spans]

    def made(number):
        run = kinds[number % len(kinds)]
        if "fraud_check" in run.verdict.missing and number < 0.75 * count:
            run = kinds[0]
        if run.verdict.run_id:
            run = replace(run, verdict=replace(run.verdict, run_id=f"release-{number}"))
        started_at = now - (count - number) * hours * HOUR // count
        trace_id = (number + 1) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128
        return StoredVerdict(replace(run, trace_id=trace_id, started_at=started_at, service=SERVICES[number % 4]))

    with closing(Connection(url, "receiver")) as connection:
        for first in range(0, count, 2000):
            with connection.transaction() as transaction:
                replace_verdicts(transaction, [], list(map(made, range(first, min(first + 2000, count)))))
