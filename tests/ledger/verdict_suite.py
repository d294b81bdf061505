"""The verdict store and the outbox, on whichever database the fixture `url` names."""

import random
from collections import Counter

import pytest

from otel_fanout._ledger import outbox
from otel_fanout._ledger.connection import Connection
from otel_fanout._ledger.verdicts import (
    HOUR,
    MINUTE,
    RunFilter,
    StoredVerdict,
    VerdictStore,
    prune_verdicts,
    replace_verdicts,
)
from otel_fanout._model.faults import faults_of
from otel_fanout._model.verdict import Finding, State, Verdict
from otel_fanout._runs.replay import JudgedRun

ORIGIN = 400_000 * HOUR
FILTERS = [
    {},
    {"status": ("fail",)},
    {"state": ("complete", "waiting"), "service": "a\0b"},
    {"manifest": "job", "since": ORIGIN + 50 * MINUTE, "until": ORIGIN + 190 * MINUTE},
    {"branch": "x"},
    {"reason": "required_missing", "agent": "lead"},
    {"reason": "required_missing", "branch": "y", "service": "shop"},
    {"service": "nobody"},
]


def random_run(chance, number):
    state = chance.choice([State.COMPLETE, State.FALSE_COMPLETE, State.WAITING])
    branches = chance.sample("xyz", chance.randint(1, 2) if state is not State.COMPLETE else 0)
    verdict = Verdict(
        state=state,
        reason="required_missing" if branches else "covered",
        summary="x" * 200_000 * (number % 100 == 0),
        findings=tuple(Finding("required_missing", branch, "") for branch in branches),
        run_id=f"run {number}",
        outcome="success",
        manifest=chance.choice(["job@1", "other@2"]),
    )
    return JudgedRun(
        number // 2 + 1,
        number % 2 + 1,
        verdict,
        started_at=ORIGIN + chance.randrange(40) * 7 * MINUTE,
        service=chance.choice(["shop", "a\0b"]),
        agent=chance.choice(["lead", None]),
    )


def meets(run, since=0, until=2**63, status=(), state=(), reason=None, branch=None, **labels):
    verdict = run.verdict
    own = {"service": run.service, "agent": run.agent, "manifest": verdict.manifest.partition("@")[0]}
    faults = [fault for fault in faults_of(verdict) if reason in (None, fault[0]) and branch in (None, fault[1])]
    return (
        since <= run.started_at < until
        and verdict.status in (status or [verdict.status])
        and verdict.state in (state or [verdict.state])
        and (faults or not (reason or branch))
        and labels.items() <= own.items()
    )


class VerdictSuite:
    @pytest.fixture
    def connection(self, url):
        connection = Connection(url, "receiver")
        yield connection
        connection.close()

    def test_pages_counts_and_faults_agree_with_the_runs_after_corrections(self, connection):
        chance, store, runs = random.Random(1), VerdictStore(connection), {}
        for _ in range(4):
            new = {number: random_run(chance, number) for number in chance.sample(range(400), 150)}
            with connection.transaction() as transaction:
                replace_verdicts(transaction, new.values(), [*map(StoredVerdict, new.values())])
            runs |= new
        for conditions in FILTERS:
            wanted, expected = RunFilter(**conditions), [run for run in runs.values() if meets(run, **conditions)]
            pages = [store.page(wanted, 120)]
            while pages[-1].next:
                pages.append(store.page(wanted, 120, pages[-1].next))
            listed = [run for page in pages for run in page.runs]
            assert sorted(run.verdict.run_id for run in listed) == sorted(run.verdict.run_id for run in expected)
            assert [run.started_at for run in listed] == sorted((run.started_at for run in expected), reverse=True)
            assert [store.count_changes(wanted, 0, most) for most in (1000, 7)] == [
                len(expected),
                min(len(expected), 7),
            ]
            for step in (5 * MINUTE, HOUR):
                counts = Counter((run.started_at // step * step, run.verdict.status) for run in expected)
                assert store.counts(wanted, step) == sorted((*key, count) for key, count in counts.items())
        assert store.count_changes(RunFilter(), store.latest_change(), 10) == 0
        assert store.extent() == tuple(pick(run.started_at for run in runs.values()) for pick in (min, max))
        assert len(store.subjects(100)) == len({(it.service, it.verdict.manifest, it.agent) for it in runs.values()})
        in_x = [run for run in runs.values() if meets(run, branch="x")]
        faults = store.faults(RunFilter(branch="x"), 100)
        assert sum(fault.runs for fault in faults) == len(in_x)
        assert min(fault.first_seen for fault in faults) == min(run.started_at for run in in_x)
        one = next(iter(runs.values()))
        assert store.get(one.trace_id, one.span_id).verdict.findings == one.verdict.findings
        assert store.find(one.verdict.run_id).span_id == one.span_id
        assert {run.trace_id for run in store.page(RunFilter(trace_id=one.trace_id), 9).runs} == {one.trace_id}

        with connection.transaction() as transaction:
            assert prune_verdicts(transaction, transaction.now + 1) == len(runs)
        for table in ("verdicts", "faults", "counts"):
            assert connection.select(f"SELECT count(*) FROM fanout_{table}") == [(0,)]

    def test_a_message_comes_up_again_until_it_is_deleted(self, connection):
        def claim(lease):
            with connection.transaction() as transaction:
                return outbox.claim(transaction, "mail", 10, lease)

        with connection.transaction() as transaction:
            outbox.enqueue(transaction, "mail", ["one", "two"])
            outbox.enqueue(transaction, "mail", ["later"], transaction.now + HOUR)
            outbox.enqueue(transaction, "other", ["three"])
        first, _ = messages = claim(0)
        assert list(messages.values()) == ["one", "two"]
        with connection.transaction() as transaction:
            outbox.delete(transaction, [first])
        assert list(claim(HOUR).values()) == ["two"]
        assert claim(HOUR) == {}
