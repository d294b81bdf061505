"""The verdicts of the runs that processors keep in the ledger. A receiver copies them to where its page reads them."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from .._model.history import Fact, History, run_key
from .._model.schema import ManifestError
from .._model.verdict import Verdict
from .._runs.assembly import Assembly
from .._runs.recorded import recorded_verdict
from .._runs.replay import JudgedRun
from .connection import Transaction
from .state import read_state
from .store import DamagedFactError, facts_of
from .verdicts import StoredVerdict, replace_verdicts, verdicts_by_run_key

_RUNS_PER_COPY = 50


def judge_facts(facts: Iterable[Fact], now: int) -> tuple[History, Verdict | None]:
    """The verdict is None if the run was never frozen."""
    history = History()
    records = history.learn(facts)
    if not history.manifests:
        return history, None
    assembly = Assembly(history.first.run_id, history.manifests, history.first.at)
    for record in records:
        assembly.add(record)
    return history, recorded_verdict(history, assembly, now)


def copy_verdicts(transaction: Transaction) -> bool:
    """Copy some of the runs that have changed. Return False if there was none.

    A ledger does not know a run's spans. So the copy stands under the run's key and the span id 0, unless a receiver
    has also been sent the run's parent. It then takes the place of the verdict that the receiver gave.
    """
    changed = f"SELECT run, updated_at, state, due_at FROM fanout_runs WHERE copied = 0 LIMIT {_RUNS_PER_COPY}"
    if not transaction.select(changed):
        return False
    read_state(transaction, "copying")  # Only one process copies at a time.
    rows = sorted(transaction.select(changed))
    listed = verdicts_by_run_key(transaction, [row[0] for row in rows])
    old: list[JudgedRun] = []
    new: list[StoredVerdict] = []
    for key, updated_at, _, due_at in rows:
        if (verdict := _verdict_of(transaction, key)) is None:
            continue
        same = [each for each in listed if _is_same_run(each, verdict)]
        stand_in = StoredVerdict(JudgedRun(int(key, 16), 0, verdict, started_at=verdict.frozen_at, agent=verdict.agent))
        place = max([stand_in, *same], key=lambda each: (bool(each.run.span_id), each.run.started_at))
        old += [stand_in.run, *(each.run for each in same)]
        new.append(
            StoredVerdict(replace(place.run, verdict=verdict), place.notes, due_at is not None, True, updated_at)
        )
    replace_verdicts(transaction, old, new)
    # The rows are locked last and briefly, since processors wait for them. One that has changed again stays marked.
    for key, updated_at, state, _ in rows:
        sql = "UPDATE fanout_runs SET copied = 1 WHERE run = ? AND updated_at = ? AND state = ?"
        transaction.execute(sql, key, updated_at, state)
    return True


def copy_again(transaction: Transaction, run_ids: Iterable[str]) -> None:
    """Have these runs copied again, if the ledger has them, because a receiver has just listed them as well."""
    transaction.execute_in("UPDATE fanout_runs SET copied = 0 WHERE run IN (...)", sorted(map(run_key, run_ids)))


def close_copies(transaction: Transaction) -> None:
    """Mark the copies of runs that have since ended as closed, so that they can be pruned."""
    transaction.execute(
        "UPDATE fanout_verdicts SET is_open = 0 WHERE is_open = 1 AND by_processor = 1"
        " AND EXISTS (SELECT 1 FROM fanout_runs r WHERE r.run = fanout_verdicts.run AND r.due_at IS NULL)"
    )


def _verdict_of(transaction: Transaction, key: str) -> Verdict | None:
    sql, values = transaction.database.since(key, 0)
    with suppress(DamagedFactError, ManifestError):
        return judge_facts(facts_of(transaction.select(sql, *values))[0], transaction.now)[1]
    return None


def _is_same_run(stored: StoredVerdict, verdict: Verdict) -> bool:
    other = stored.run.verdict
    return stored.by_processor and (other.run_id, other.frozen_at) == (verdict.run_id, verdict.frozen_at)
