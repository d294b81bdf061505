"""Lists each verdict, and exports those that say something new: as spans, a log event and metrics."""

from collections.abc import Iterator

from msgspec.structs import replace
from opentelemetry.trace import SpanContext, StatusCode, TraceFlags

from .. import _sdk as sdk
from .. import attributes as wire
from .._emit import annotate
from .._emit.reporter import Reporter
from .._model.verdict import State, Verdict
from .._runs.catalog import Catalog
from .._runs.replay import JudgedRun
from .holding import Held, Holding, Reported, Wait
from .listing import Listing
from .outlet import Outlet

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


class Announcer:
    def __init__(self, catalog: Catalog, holding: Holding, outlet: Outlet) -> None:
        self._catalog, self._holding, self._outlet = catalog, holding, outlet
        self.listing = Listing()
        self._reporter = Reporter(outlet.meters, outlet.loggers, [])
        self._reporter.observe(self._open_runs)

    def announce(self, held: Held, ready: list[JudgedRun], runs: list[JudgedRun]) -> None:
        """`runs` are all of the trace's, and `ready` those whose verdict is due."""
        # Such as the parent of a suspended run, once another has resumed it.
        for superseded in held.reported.keys() - {run.span_id for run in runs}:
            del held.reported[superseded]
            self.listing.remove(held.id, superseded)
        for run in ready:
            self._announce(held, run)

    def _announce(self, held: Held, run: JudgedRun) -> None:
        id, verdict = run.span_id or 0, run.verdict
        parent, earlier = held.spans.get(id), held.reported.get(id)
        suspended = verdict.outcome == "suspended"
        expired = suspended and verdict.judged_at > (run.deadline_at or verdict.judged_at)
        is_new = earlier is None or earlier.state is not verdict.state or earlier.expired != expired
        if earlier and (earlier.corrected or (is_new and earlier.outcome != "suspended")):
            run.verdict = verdict = replace(verdict, corrected=True)
        self.listing.put(run)
        if not is_new:
            return
        exported = parent is None or wire.STATE not in parent.attributes
        held.reported[id] = reported = Reported(
            verdict.state,
            verdict.outcome,
            verdict.manifest,
            verdict.manifest_digest,
            exported,
            verdict.corrected,
            expired,
            earlier.placeholders if earlier else (),
        )
        if not exported:
            return
        if not verdict.run_id:
            verdict = replace(verdict, run_id=f"{id:016x}")
        context = SpanContext(held.id, id, True, _SAMPLED)
        at = verdict.judged_at or max(span.end or span.start for span in held.spans.values())
        if self._outlet.tracer is not None:
            self._write_spans(verdict, context, parent.start if parent else at, at, reported)
        loaded = self._catalog.loaded(verdict.manifest, verdict.manifest_digest)
        final = not suspended and not verdict.corrected
        self._reporter.send(verdict, loaded, context, at, count=not (earlier and expired and verdict.ok), final=final)

    def _write_spans(self, verdict: Verdict, parent: SpanContext, start: int, at: int, reported: Reported) -> None:
        tracer, context = self._outlet.tracer, sdk.context_of(parent)
        assert tracer is not None
        span = tracer.start_span(
            wire.VERDICT_SPAN, context, attributes=annotate.verdict_attributes(verdict), start_time=at
        )
        for group in annotate.group_attributes(verdict):
            span.add_event(wire.OVERLAP_EVENT, group, at)
        span.end(at)
        for branch, name, description in annotate.never_started(verdict):
            if branch not in reported.placeholders:
                reported.placeholders += (branch,)
                span = tracer.start_span(name, context, attributes={wire.PLACEHOLDER_BRANCH: branch}, start_time=start)
                span.set_status(StatusCode.ERROR, description)
                span.end(start)

    def _open_runs(self) -> Iterator[tuple[str | None, bool, State]]:
        """It is called on the thread that collects metrics, so it works on copies."""
        for held in list(self._holding.traces.values()):
            for run in list(held.reported.values()) if held.wait is Wait.RESUMPTION else ():
                if run.exported and run.outcome == "suspended" and not run.expired:
                    yield run.manifest, self._catalog.loaded(run.manifest, run.manifest_digest) is not None, run.state
