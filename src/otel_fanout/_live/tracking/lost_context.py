"""Calls and checks that have no trace context at all. A failure among them may be any open run's."""

import time
from collections.abc import Iterable

from msgspec.structs import replace
from opentelemetry.sdk.trace import ReadableSpan

from ... import _sdk as sdk
from ... import attributes as wire
from ..._dialects.reading import IDENTITY_KEYS, read_record
from ..._model.record import Evidence, SpanRecord
from ..._model.span import Span
from ..._runs.evaluation import record_of
from ..state.lifecycle import COLLECTING
from ..state.open_span import scope_of
from ..state.registry import RunRegistry
from ..state.run import Run

_TELLING = IDENTITY_KEYS | {wire.CHECK_BRANCH}


def note_root_span(registry: RunRegistry, root: ReadableSpan) -> None:
    """A root span that fits a branch may be one that lost its context."""
    values = sdk.attributes_of(root)
    if wire.STATE in values or root.links:
        return
    start, failed = int(root.start_time or 0), not root.status.is_ok
    span = Span(0, root.context.span_id, None, str(root.name), scope_of(root), start, start, failed, values)
    # One that went well only gives a hint, so it is not worth going through all the runs.
    may_be_bad_news = read_record(span).has_failure or (registry.has_expressions and not _TELLING.isdisjoint(values))
    candidates = _all_runs(registry) if may_be_bad_news else filter(None, (each() for each in tuple(registry.newest)))
    records: dict[int, SpanRecord | None] = {}
    for run in candidates:
        manifest = run.assembly.manifest
        if manifest is None or not (manifest.selectors or not _TELLING.isdisjoint(values)):
            continue
        if id(manifest) not in records:
            record = record_of(span, manifest)
            fits = record.check in manifest.terms or manifest.branch_of(record) is not None
            records[id(manifest)] = record if fits else None
        if found := records[id(manifest)]:
            _add(run, found)


def note_failed_check(registry: RunRegistry, branch: str | None) -> None:
    """`attest` names no branch: it may have been meant for any that has a call in progress."""
    now = time.time_ns()
    for run in _all_runs(registry):
        if (manifest := run.assembly.manifest) is not None:
            branches = {branch} if branch is not None else set(map(manifest.branch_of, run.spans.running()))
            for each in branches & manifest.terms.keys():
                _add(run, SpanRecord(0, None, "check", now, now, check=each, evidence=Evidence(verified=False)))


def _all_runs(registry: RunRegistry) -> Iterable[Run]:
    return [*registry.open.copy(), *registry.processes.serving]


def _add(run: Run, record: SpanRecord) -> None:
    start = record.start - run.ledger.offset
    if start >= run.assembly.frozen_at and run.stage in COLLECTING:
        orphan = replace(record, orphan=True, start=start, end=start)
        run.assembly.add(orphan)
        if orphan.has_failure:
            run.spans.store(orphan)
