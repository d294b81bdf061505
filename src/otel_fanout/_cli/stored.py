"""The commands that operate a ledger: runs, show and prune."""

import os
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import msgspec

from .._judge.judge import Situation, judge
from .._judge.states import UNTRUSTED
from .._judge.tally import Tally
from .._ledger.base import ENVIRONMENT_VARIABLE, LedgerError, is_memory
from .._ledger.store import Store
from .._model.history import History, changes_between, run_key
from .._model.record import SpanRecord
from .._model.schema import nanos_of
from .._model.text import clip, listing, plural, printable, quote, show_time
from .._model.verdict import Finding, State
from .._reports import terminal
from .._reports.plain import STYLES, run_lines
from .._reports.report import Report
from .._runs.replay import JudgedRun
from .check import EXIT_CODES, write


@contextmanager
def _opened(arguments: Namespace) -> Iterator[Store]:
    url = arguments.ledger or os.environ.get(ENVIRONMENT_VARIABLE, "").strip()
    if is_memory(url):
        raise LedgerError(f"name a durable ledger with --ledger or {ENVIRONMENT_VARIABLE}")
    store = Store(url, create=False)
    with store.session():
        yield store
    store.close()


def runs(arguments: Namespace) -> int:
    with _opened(arguments) as store:
        found = store.listings(arguments.state or (), arguments.manifest, max(arguments.limit, 0) + 1)
    shown = found[: arguments.limit]
    if arguments.format == "json":
        import json

        keys = ("run_id", "manifest", "version", "state", "reason")
        rows = [{key: getattr(run, key) for key in keys} | {"updated": show_time(run.updated_at)} for run in shown]
        print(json.dumps(rows))
        return 0
    table = [
        (show_time(run.updated_at), run.state, run.reason, f"{run.manifest}@{run.version}", run.run_id) for run in shown
    ]
    table.insert(0, ("UPDATED", "STATE", "REASON", "MANIFEST", "RUN"))
    widths = [min(max(len(row[column]) for row in table), 40) for column in range(5)]
    lines = []
    for number, row in enumerate(table):
        styles = ["dim", STYLES[State(row[1]).status], "", "", ""] if number else ["bold"] * 5
        lines.append(
            [(f"{printable(cell):{width}}  ", style) for cell, width, style in zip(row, widths, styles, strict=True)]
        )
    if len(found) > len(shown):
        lines.append([("there are more; raise --limit", "dim")])
    terminal.show(lines if found else [[("no runs", "")]])
    return 0


def show(arguments: Namespace) -> int:
    with _opened(arguments) as store:
        facts, _ = store.read(run_key(arguments.run_id), 0)
        now = time.time_ns() - store.clock_offset()
    history = History()
    steps = history.learn(facts)
    if not history.manifests:
        raise LedgerError(f"the ledger has no run {quote(arguments.run_id)}; `otel-fanout runs` lists them")
    run = _judged(history, steps, now)
    if arguments.format == "text":
        lines = [*run_lines(run, arguments.all, attempts=True), [], *([(line, "")] for line in _record(history))]
        terminal.show(lines)
    else:
        write(Report([run]), arguments.format, arguments.all)
    return EXIT_CODES[run.verdict.status]


def _judged(history: History, steps: list[SpanRecord], now: int) -> JudgedRun:
    tally = Tally(history.manifests, history.first.at, steps)
    situation = Situation(history.first.run_id, "suspended" if history.last_turn == "suspended" else "open", now)
    end = max([history.first.at, *(step.end or now for step in steps)])
    if final := history.report("final"):
        # What came later was not judged, and what only the parent could see is in its words.
        tally, end = tally.as_of(final.at), final.at
        situation = msgspec.structs.replace(situation, outcome=final.outcome, now=final.at)
        if final.reason in UNTRUSTED and judge(tally, situation).reason != final.reason:
            situation = msgspec.structs.replace(situation, notes=[Finding(final.reason, None, final.summary)])
    elif history.last_turn == "lost" or ((expiry := history.report("deadline")) and expiry.outcome == "failure"):
        situation = msgspec.structs.replace(situation, outcome="failure")
    return JudgedRun(None, None, judge(tally, situation), tally, end)


def _record(history: History) -> Iterator[str]:
    manifests = history.manifests
    entries = [(history.first.at, f"frozen as {manifests[0].label}")]
    for old, new in pairwise(manifests):
        assert new.revision is not None
        changes = changes_between(old, new)
        parts = [f"{verb} {listing(names)}" for verb, names in msgspec.structs.asdict(changes).items() if names]
        approval = f"approved by {quote(new.revision.approved_by)}: {clip(new.revision.reason, 200)}"
        entries.append(
            (history.freezes[new.version].at, "; ".join([f"revised to version {new.version}, {approval}", *parts]))
        )
    for report in history.reports.values():
        verdict = "" if report.occasion == "resumed" else f": {report.state} ({report.reason})"
        entries.append((report.at, f"{report.occasion}{verdict}"))
    return (f"{show_time(at)}  {printable(text)}" for at, text in sorted(entries))


def prune(arguments: Namespace) -> int:
    age = nanos_of("--older-than", arguments.older_than, 0)
    with _opened(arguments) as store:
        count = store.prune(age, dry_run=arguments.dry_run)
    print(f"{'would delete' if arguments.dry_run else 'deleted'} {plural(count, 'run')}")
    return 0
