"""`--write-back`: puts verdicts into the backend that their traces came from. Writing twice leaves one result."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Protocol

from msgspec.structs import replace
from opentelemetry.sdk.trace import ReadableSpan

from .. import attributes as wire
from .._model.span import Span
from .._model.text import clip
from .._runs.replay import JudgedRun
from .._runs.trace_tree import is_verdict_span
from .._sources.backends.address import BackendError
from .._sources.backends.base import AnnotatingBackend, Backend, Result
from .._sources.backends.concurrency import run_concurrently
from .._sources.backends.fetching import Fetcher
from .exporters import load_exporter, place_of, requested, try_export
from .verdict_spans import own_resource, parent_of, verdict_spans

_RUNS_PER_EXPORT = 100


class Writer(Protocol):
    def write(self, runs: Iterable[JudgedRun]) -> Iterator[int]:
        """Yield the number of runs that each step has dealt with. Raises BackendError."""


def writer_for(backend: Backend) -> Writer:
    return _ResultWriter(backend) if isinstance(backend, AnnotatingBackend) else _SpanWriter(backend)


def _batches(runs: Iterable[JudgedRun], size: int) -> Iterator[list[JudgedRun]]:
    remaining = iter(runs)
    return iter(lambda: list(islice(remaining, size)), [])


class _ResultWriter:
    def __init__(self, backend: AnnotatingBackend) -> None:
        self._backend = backend

    def write(self, runs: Iterable[JudgedRun]) -> Iterator[int]:
        tasks = (partial(self._write, batch) for batch in _batches(runs, self._backend.write_batch_size))
        return run_concurrently(lambda: next(tasks, None))

    def _write(self, runs: Sequence[JudgedRun]) -> int:
        self._backend.write([_result_of(run) for run in runs])
        return len(runs)


def _result_of(run: JudgedRun) -> Result:
    verdict = run.verdict
    facts = {
        "status": verdict.status,
        "reason": verdict.reason,
        "manifest": verdict.manifest,
        "overlap": verdict.overlap.status,
    }
    problem = verdict.overlap.finding
    explanation = f"{verdict.summary} ({problem.message})" if problem else verdict.summary
    metadata = {key: value for key, value in facts.items() if value}
    return Result(run.trace_id or 0, run.span_id or 0, verdict.state.value, clip(explanation, 1000), metadata)


class _SpanWriter:
    """A span cannot be replaced, so it looks at each trace first, and sends only what the trace does not say yet."""

    def __init__(self, backend: Backend) -> None:
        names = [name for signal, name in requested() if signal == "traces"]
        if not names:
            raise BackendError(
                f"--write-back sends verdicts to {backend.address.kind.title()} as spans; set "
                "OTEL_EXPORTER_OTLP_ENDPOINT to the address at which it takes OTLP"
            )
        self._backend, self._resource = backend, own_resource()
        self._exporters = {place_of("traces", name): load_exporter("traces", name) for name in names}

    def write(self, runs: Iterable[JudgedRun]) -> Iterator[int]:
        for batch in _batches(runs, _RUNS_PER_EXPORT):
            spans = [
                span
                for trace in Fetcher(self._backend).with_ids(self._backend.spell(run.trace_id or 0) for run in batch)
                for run in batch
                if run.trace_id == trace.number
                for span in self._new_spans(run, trace.spans)
            ]
            if spans:
                self._export(spans)
            yield len(batch)

    def _new_spans(self, run: JudgedRun, stored: list[Span]) -> list[ReadableSpan]:
        # The processor puts its verdict on the parent, and a verdict span is the parent's child.
        earlier = [
            span.attributes
            for span in stored
            if wire.STATE in span.attributes and run.span_id == (span.parent_id if is_verdict_span(span) else span.id)
        ]
        verdict = replace(run.verdict, corrected=True) if earlier else run.verdict
        said = {(it[wire.STATE], it.get(wire.REASON), it.get(wire.OVERLAP_STATUS)) for it in earlier}
        if (verdict.state.value, verdict.reason, verdict.overlap.status) in said:
            return []
        end = verdict.judged_at or max(span.end or span.start for span in stored)
        marked = {span.attributes.get(wire.PLACEHOLDER_BRANCH) for span in stored if span.parent_id == run.span_id}
        return verdict_spans(
            verdict, parent_of(run), run.started_at or end, end, self._resource, lambda branch: branch not in marked
        )

    def _export(self, spans: list[ReadableSpan]) -> None:
        for place, exporter in self._exporters.items():
            if not try_export(exporter, spans):
                raise BackendError(f"{place} did not take the spans; check OTEL_EXPORTER_OTLP_ENDPOINT and its headers")
