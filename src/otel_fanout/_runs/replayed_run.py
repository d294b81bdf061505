"""Makes the snapshot of one run from its finished spans."""

from collections.abc import Callable, Iterator, Mapping

import msgspec
from msgspec.structs import replace

from .. import attributes as wire
from .._dialects.reading import read_record
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.snapshot import Snapshot
from .._model.span import Span
from .._model.text import clip, printable, quote
from .._model.values import read_integer
from .._model.verdict import Finding, ParentOutcome, State
from .assembly import Assembly, declared_by, outcome_of, with_outcome
from .cut_short import doubt_calls_cut_short
from .evaluation import parent_record_of, record_of
from .lost_context import LostCalls
from .recorded import SEEN_LIVE
from .trace_tree import ROUNDING, Parent, running_at_end


class ReceiverView(msgspec.Struct, frozen=True):
    """What a receiver knows beyond the spans."""

    now: int
    loss: Callable[[Span, int, FrozenManifest], Finding | None]
    """Takes a run's parent, its freeze time and its manifest. Gives the reason why spans of it may be lacking."""


class ReplayedRun(msgspec.Struct, frozen=True):
    parent: Parent
    """The parent at whose end the run is judged."""
    manifests: list[FrozenManifest]
    parents: list[Parent]
    """All the parents that began or resumed the run, the first one first."""

    def snapshot(self, lost_calls: list[LostCalls], partial: Mapping[int, str], watch: ReceiverView | None) -> Snapshot:
        """`partial` holds, by trace id, why a source says that it has left spans out."""
        parent, span, manifest = self.parent, self.parent.span, self.manifests[-1]
        own, was_judged_live = read_record(span), wire.STATE in span.attributes
        records = self._records()
        now = own.end if own.end is not None else max([own.start, *(each.end or each.start for each in records)])
        if doubted := doubt_calls_cut_short(own, records, now, were_watched=was_judged_live):
            records = [doubted.get(record.id, record) for record in records]

        began = own.start if self.parents[0] is parent else read_record(self.parents[0].span).start
        frozen_at, slack = (parent.frozen_at, ROUNDING) if parent.frozen_at else (began, 0)
        foreign = [record for record in records if record.timing.host != own.timing.host]
        # A span below the parent began after it, whatever another host's clock says.
        if frozen_at <= began and any(record.start < frozen_at for record in foreign):
            slack = manifest.skew_ns

        assembly = Assembly(parent.run_id or "", self.manifests, frozen_at)
        processes = {each.process for each in self._spans()} if lost_calls else ()
        lost = [record for calls in lost_calls for record in calls.during(manifest, frozen_at, now, processes)]
        # A processor knew better than a resource can tell which failures were those of its own process.
        for record in records + [each for each in lost if not (was_judged_live and each.has_failure)]:
            assembly.add(record)
        notes = list(self._notes(partial))
        until = read_integer(span.attributes.get(wire.REPLAY_JUDGED_AT)) or now
        snapshot = assembly.snapshot("open", now, until=until, notes=notes, slack=slack)
        snapshot = with_outcome(snapshot, own, span.attributes)
        if watch and snapshot.outcome == "suspended" and now <= assembly.deadline_at < watch.now:
            expiry = assembly.deadline_at + 1
            snapshot = assembly.snapshot("suspended", expiry, until=expiry, notes=notes, slack=slack)
        on_one_clock = wire.REPLAY_HOST in span.attributes
        return replace(
            snapshot,
            possible_loss=watch.loss(span, frozen_at, manifest) if watch else None,
            dissent=self._dissent(),
            skewed=() if on_one_clock else _skewed(snapshot, foreign, late_freeze=frozen_at > began),
        )

    def _spans(self) -> list[Span]:
        return spans_of(self.parents)

    def _records(self) -> list[SpanRecord]:
        manifest, ids, records = self.manifests[-1], _Ids(self._spans()), []
        inner = {ids.of(each.span): each.verdict for parent in self.parents for each in parent.inner}
        for parent in self.parents:
            spans = ids.within_the_run(parent) if ids.has_several_traces or parent.linked_below else parent.spans
            records += [record_of(it, manifest) for it in spans if wire.PLACEHOLDER_BRANCH not in it.attributes]
            if wire.MERGED_DIGESTS in parent.span.attributes or manifest.parent_queries:
                records += declared_by(parent_record_of(parent.span, manifest))
        running = running_at_end(self.parent.span)
        if not inner and not running:
            return records
        is_complete = {id: verdict is not None and verdict.state is State.COMPLETE for id, verdict in inner.items()}
        # A parent that resumes a run from within that run's own context is no span of it.
        left_out = {record.id for record in running} | {ids.of(parent.span) for parent in self.parents}
        kept = (record for record in records if record.id not in left_out)
        return [replace(each, inner=is_complete[each.id]) if each.id in inner else each for each in kept] + running

    def _has_the_live_manifest(self) -> bool:
        return self.parent.span.attributes.get(wire.RUN_MANIFEST_DIGEST) == self.manifests[-1].digest

    def _notes(self, partial: Mapping[int, str]) -> Iterator[Finding]:
        """The problems that no record shows."""
        for parent in self.parents:
            yield from parent.notes
        for trace in {span.trace for span in self._spans()} & partial.keys() if partial else ():
            yield Finding("trace_broken", None, partial[trace])
        also = "clock_untrusted" if self._has_the_live_manifest() else None
        yield from filter(None, (seen_live(self.parent, also), _lost_identity(self.parent)))

    def _dissent(self) -> Finding | None:
        state = self.parent.span.attributes.get(wire.STATE, "complete")
        if state == "complete" or not self._has_the_live_manifest() or self._logs_show_more():
            return None
        message = f"the input lacks spans, for the run was {quote(state)} live: {_live_summary(self.parent)}"
        return Finding("trace_broken", None, message)

    def _logs_show_more(self) -> bool:
        """Whether the processor found nothing wrong but a lack of content, and the input has content in log events."""
        attributes = self.parent.span.attributes
        lacked_content = attributes.get(wire.REASON) in ("content_unavailable", "call_ambiguous")
        is_inconclusive = attributes.get(wire.STATUS) == "inconclusive"
        return lacked_content and is_inconclusive and any(span.has_logs for span in self._spans())


def spans_of(parents: list[Parent]) -> list[Span]:
    """A run's parents, and the spans that belong to them."""
    return [span for parent in parents for span in (parent.span, *parent.spans)]


class _Ids:
    """Gives each span of a run an id of its own, though spans of two traces may have the same span id."""

    def __init__(self, spans: list[Span]) -> None:
        self.has_several_traces = len({span.trace for span in spans}) > 1
        self._first_trace = {span.id: span.trace for span in reversed(spans)} if self.has_several_traces else {}

    def of(self, span: Span) -> int:
        return self._id(span.trace, span.id)

    def _id(self, trace: int, id: int) -> int:
        return id if self._first_trace.get(id, trace) == trace else id | trace << 64

    def within_the_run(self, parent: Parent) -> Iterator[Span]:
        """The parent's spans under these ids. A span that belongs by a link is put below the span that it links to."""
        for span in parent.spans:
            trace, above = parent.linked_below.get((span.trace, span.id), (span.trace, span.parent_id))
            yield replace(span, id=self.of(span), parent_id=None if above is None else self._id(trace, above))


def _skewed(snapshot: Snapshot, foreign: list[SpanRecord], *, late_freeze: bool) -> list[SpanRecord]:
    """The spans that another host's clock puts before the freeze, or only just after the parent's end."""
    limit = snapshot.now + snapshot.manifests[-1].skew_ns
    return [
        record
        for record in foreign
        if snapshot.records.get(record.id) is not record
        and (record.end or record.start) <= limit
        and not (late_freeze and record.start < snapshot.frozen_at)
    ]


def _lost_identity(parent: Parent) -> Finding | None:
    """The processor keeps what a span started with. Without it, the SDK's limit can make a failed call a plain span."""
    for span in () if wire.STATE in parent.span.attributes else parent.spans:
        if span.dropped and _may_be_a_failed_call(span, parent.manifests[-1]):
            message = (
                f"the span {quote(span.name)} failed, and lost attributes that may have named its branch; raise "
                "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, or call install() in the application"
            )
            return Finding("trace_broken", None, message, span.id)
    return None


def _may_be_a_failed_call(span: Span, manifest: FrozenManifest) -> bool:
    record = read_record(span, manifest.attribute_keys)
    return record.has_failure and record.is_plain and not record.model and not manifest.selects(record)


def own_outcome(parent: Parent) -> ParentOutcome:
    """How this one parent ended, going by the spans below it alone."""
    own, records = read_record(parent.span), map(read_record, parent.spans)
    # Another host's clock does not tell whether a span ended after the parent.
    in_time = [record for record in records if record.ended_by(own.end or 0) or record.timing.host != own.timing.host]
    return outcome_of(own, parent.span.attributes, in_time)


def seen_live(parent: Parent, also: str | None = None) -> Finding | None:
    """The reason that the processor wrote on the parent, if it is one that only the processor could see."""
    reason = parent.span.attributes.get(wire.REASON)
    is_taken_over = reason and (reason in SEEN_LIVE or reason == also)
    return Finding(str(reason), None, _live_summary(parent)) if is_taken_over else None


def _live_summary(parent: Parent) -> str:
    attributes = parent.span.attributes
    return printable(clip(str(attributes.get(wire.SUMMARY, attributes.get(wire.REASON))), 500))
