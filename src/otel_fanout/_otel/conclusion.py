"""The verdict at a parent's end. It is computed afresh, so that no earlier gate can influence it."""

from __future__ import annotations

from .. import attributes as wire
from .._judge.judge import declared_by, judge
from .._judge.tally import Tally
from .._ledger.base import LedgerError
from .._ledger.journal import Journal
from .._model.history import FINALIZED
from .._model.record import SpanRecord
from .._model.verdict import Finding, Verdict
from . import sdk
from .run import Run, unavailable

_BACKWARDS = Finding("clock_untrusted", None, "the parent ended before it started; the clock was set back")


def conclude(run: Run, parent: SpanRecord, values: sdk.Values) -> tuple[Verdict, Tally]:
    assert parent.end is not None
    end = parent.end
    running = run.running(run.nodes)
    declared = declared_by(parent)
    run.log += running + declared
    if run.sharing and declared:
        run.sharing.ended(declared[0])
    notes = (_BACKWARDS,) if end < parent.start else ()
    if run.journal is None:
        return _judge(run, end, end, notes)
    return _on_record(run, run.journal, end, running, notes, values)


def _judge(run: Run, end: int, moment: int, notes: tuple[Finding, ...]) -> tuple[Verdict, Tally]:
    tally = Tally(run.manifests, run.frozen_at, run.log[:]).as_of(moment)
    return judge(tally, run.situation(tally, run.outcome, end, notes)), tally


def _on_record(
    run: Run, journal: Journal, end: int, running: list[SpanRecord], notes: tuple[Finding, ...], values: sdk.Values
) -> tuple[Verdict, Tally]:
    """Judge with all that the ledger has, and store the verdict unless another parent was first."""
    tally: Tally

    def verdict(more: tuple[Finding, ...]) -> Verdict:
        nonlocal tally
        # What workers have stored by now counts, even if the parent's own end was stamped a moment earlier.
        if (moment := max(end, journal.remote_end)) != end:
            values[wire.REPLAY_JUDGED_AT] = moment
        result, tally = _judge(run, end, moment, notes + more)
        return result

    result = verdict(trouble := run.sync())
    if run.sharing and not trouble:
        if run.outcome == "suspended":
            run.sharing.store_running([step for step in running if run.minds(step)])
        result = run.sharing.await_workers(result, lambda: verdict(run.sync()))
    if any(finding.code == "ledger_unavailable" for finding in result.findings):
        return result, tally
    try:
        occasion = "suspended" if run.outcome == "suspended" else "final"
        if journal.history.report("final") or not journal.claim(occasion, result, max(end, journal.remote_end)):
            result = verdict((FINALIZED,))
    except LedgerError as error:
        result = verdict((unavailable(error),))
    return result, tally
