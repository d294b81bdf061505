"""The commands that operate a ledger: runs, show and prune."""

import os
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise

import msgspec

from .._ledger.base import ENVIRONMENT_VARIABLE, FINAL, LedgerError, Listing
from .._ledger.opening import is_memory
from .._ledger.store import DamagedFactError, Store
from .._model.history import History, changes_between, run_key
from .._model.schema import nanos_of
from .._model.text import clip, listing, plural, printable, quote, show_time
from .._model.verdict import State, Verdict
from .._reports import terminal
from .._reports.formats import write
from .._reports.plain import STYLES, run_lines
from .._reports.report import Report
from .._runs.assembly import Assembly
from .._runs.recorded import recorded_verdict
from .._runs.replay import JudgedRun
from .check import EXIT_CODES


@contextmanager
def _opened(arguments: Namespace) -> Iterator[Store]:
    url = arguments.ledger or os.environ.get(ENVIRONMENT_VARIABLE, "").strip()
    if is_memory(url):
        raise LedgerError(f"name a durable ledger with --ledger or {ENVIRONMENT_VARIABLE}")
    store = Store(url, "command")
    with store.session():
        yield store
    store.close()


def runs(arguments: Namespace) -> int:
    with _opened(arguments) as store:
        found = store.listings(arguments.state or (), arguments.manifest, max(arguments.limit, 0) + 1)
        found = [_as_it_stands(store, run) for run in found]
    found = [run for run in found if not arguments.state or run.state in arguments.state]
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
        history, verdict = _judged(store, run_key(arguments.run_id))
    if verdict is None:
        raise LedgerError(f"the ledger has no run {quote(arguments.run_id)}; `otel-fanout runs` lists them")
    run = JudgedRun(None, None, verdict)
    if arguments.format == "text":
        lines = [*run_lines(run, arguments.all, attempts=True), [], *([(line, "")] for line in _record(history))]
        terminal.show(lines)
    else:
        write(Report([run]), arguments.format, arguments.all)
    return EXIT_CODES[verdict.status]


def _judged(store: Store, key: str) -> tuple[History, Verdict | None]:
    history = History()
    records = history.learn(store.read(key, 0)[0])
    if not history.manifests:
        return history, None
    assembly = Assembly(history.first.run_id, history.manifests, history.first.at)
    for record in records:
        assembly.add(record)
    return history, recorded_verdict(history, assembly, time.time_ns() - store.clock_offset())


def _as_it_stands(store: Store, run: Listing) -> Listing:
    """A worker may have died between storing a late fact and recording the correction."""
    with suppress(DamagedFactError):
        if run.stage == FINAL and (verdict := _judged(store, run_key(run.run_id))[1]) is not None and verdict.corrected:
            return run._replace(state=verdict.state.value, reason=verdict.reason)
    return run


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
