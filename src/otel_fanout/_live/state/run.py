"""One run as this process sees it: its stage, its reads and writes in the ledger, and its verdicts."""

import time
from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace
from opentelemetry.sdk.trace import Span
from opentelemetry.trace import INVALID_SPAN_CONTEXT, SpanContext

from ... import attributes as wire
from ..._background import native
from ..._judge.judge import judge, unjudged
from ..._ledger.base import Ledger, LedgerError
from ..._ledger.journal import Journal, unavailable
from ..._model import limits
from ..._model.history import FINALIZED, revision_problem, run_key
from ..._model.manifest import FrozenManifest
from ..._model.record import SpanRecord
from ..._model.snapshot import Snapshot
from ..._model.text import MS, show_duration
from ..._model.verdict import Finding, ParentOutcome, State, Verdict
from ..._runs.assembly import Assembly, declared_by, gave_up, outcome_of, with_outcome
from ..._runs.corrections import ReportedState, is_correction
from ..._runs.cut_short import with_unseen_endings
from ..._runs.evaluation import parent_record_of
from ..._runs.gate import Gate
from .lifecycle import COLLECTING, TRANSITIONS, WITH_PARENT, Event, Stage
from .lost_calls import RecentLostCalls
from .open_span import OpenSpan
from .spans import RunSpans

_CHANGED = Finding(
    "manifest_changed", None, "fanout.manifest was changed after the freeze; set it once, or use run.revise()"
)
_BACKWARDS = Finding("clock_untrusted", None, "the parent ended before it started; the clock was set back")
_TOO_MANY_LOST = Finding(
    "limit_exceeded",
    None,
    f"more than {limits.LOST_CALL_KINDS:,} kinds of span failed without any trace context during the run, too many "
    "to tell whether one was a call of it; give such spans a parent, or keep ids out of their names",
)
NOT_RECORDING = Finding(
    "not_recording",
    None,
    "no open run is being recorded here; check that a span above has a manifest, that install() was "
    "called, that the trace context got here, and that the sampler records the trace",
)
_NOT_FETCHED = Finding(
    "not_recording", None, "the ledger has no run for this trace context; give every process one ledger"
)
FORKED = Finding("not_recording", None, "the run belongs to the process that this one was forked from")


class RevisionError(ValueError):
    """A revision was refused. The frozen manifest stands."""


class Conclusion(msgspec.Struct, frozen=True):
    """The verdict at a parent's end."""

    verdict: Verdict
    snapshot: Snapshot | None = None
    until: int = 0
    """The spans that had ended by this time counted. It is after the parent's end if a worker's receipt was."""
    changes: int = 0
    """The assembly's count of changes when the snapshot was taken."""


class LateFreeze(msgspec.Struct, gc=False):
    """The manifest was set after the parent had started, so the start of the next span below it froze the run."""

    at: int
    thread: int
    head_start: int = 0
    """How long before that moment a span on another thread had started, which also found the manifest."""


class Run:
    """A run whose spans are all in this process. workers/ has subclasses for the others.

    No lock is held across a wait.
    """

    __slots__ = (
        "__weakref__",
        "_clock_gap",
        "_last_state",
        "_lock",
        "assembly",
        "call_gate",
        "conclusion",
        "context",
        "deciding",
        "is_request",
        "late_freeze",
        "ledger",
        "lost_calls",
        "parent",
        "reference",
        "refusal",
        "spans",
        "stage",
    )
    spans_class = RunSpans

    def __init__(
        self,
        assembly: Assembly,
        ledger: Ledger,
        parent: OpenSpan | None = None,
        context: SpanContext = INVALID_SPAN_CONTEXT,
    ) -> None:
        """`parent` is the run's parent span, and `context` is that span's context."""
        self.assembly, self.ledger, self.parent, self.context = assembly, ledger, parent, context
        self.spans = self.spans_class(assembly)
        self.stage = Stage.FREEZING
        self.refusal: Finding | None = None
        """Why the run's spans are not judged at all."""
        self.reference: object = parent and parent.get(wire.MANIFEST)
        """The value that the attribute `fanout.manifest` had at the freeze."""
        self.late_freeze: LateFreeze | None = None
        self.is_request = False
        """Whether this is an `auto` run whose parent is merely the span by which a request entered the service."""
        self.lost_calls: RecentLostCalls | None = None
        """The process's calls without trace context, once the run is open."""
        self.conclusion: Conclusion | None = None
        self._lock = native.RLock()
        self.call_gate: Gate | None = None
        """It is made when `allows` is first asked, and is used under the lock `deciding`."""
        self.deciding = native.RLock()
        """Held while `allows` decides, so that calls which ask at once do not all turn one another down."""
        self._clock_gap = time.time_ns() - time.monotonic_ns()
        self._last_state: tuple[object, State] | None = None

    @property
    def journal(self) -> Journal | None:
        """The run's journal. It has one only if it was given an id, if it is suspended, or if the ledger is shared."""
        return self.spans.journal

    @property
    def id(self) -> str:
        return self.assembly.run_id

    def now(self) -> int:
        return time.time_ns() - self.ledger.offset

    def advance(self, event: Event) -> bool:
        """Return False if the event cannot happen at this stage, as when another thread was first."""
        with self._lock:
            stage = TRANSITIONS[self.stage].get(event)
            self.stage = stage or self.stage
        return stage is not None

    def refuse(self, refusal: Finding) -> None:
        self.refusal = refusal
        self.advance(Event.REFUSE)

    def await_freeze(self) -> None:
        """Another thread is still storing the manifest. Wait for that, if a span that starts now needs it."""

    def propagate(self, parent: Span) -> None:
        """Make the parent's context carry this run to other processes, or no run at all if it was refused."""

    def collects(self, span: Span) -> bool:
        """Return whether a new span below the run is a part of it. One that is recorded after the fact can be."""
        if self.stage in COLLECTING:
            return self.refusal is None
        return (
            self.conclusion is not None
            and (span.start_time or 0) < self.conclusion.until
            and wire.PLACEHOLDER_BRANCH not in (span.attributes or {})
        )

    def disown(self) -> None:
        """Give the run up in a forked child, where its spans and its lock are only copies."""
        self._lock, self.spans = native.RLock(), self.spans_class(self.assembly)
        self.refuse(FORKED)

    def use_journal(self, journal: Journal) -> None:
        self.spans.journal = journal

    def enter_in_ledger(self) -> Finding | None:
        """Freeze the run in the ledger, or resume it. Return the reason if that is refused."""
        journal, earlier = Journal(self.ledger, run_key(self.id), self.assembly), self.assembly.records()
        try:
            refusal = journal.open()
        except LedgerError as error:
            return unavailable(error)
        self.use_journal(journal)
        for record in () if refusal else earlier:
            self.spans.store(record)
        return refusal

    def sync(self) -> tuple[Finding, ...]:
        """Take in what the ledger has. Return a finding if it does not answer."""
        try:
            if self.journal is not None:
                self.journal.sync()
        except LedgerError as error:
            return (unavailable(error),)
        return ()

    def revise(self, manifest: FrozenManifest) -> FrozenManifest:
        """Put a revised manifest in force, and return the one that it replaces."""
        if self.stage not in WITH_PARENT:
            raise RevisionError("the parent has ended; resume the run with the revised manifest instead")
        if self.refusal and self.refusal is not FINALIZED:
            raise RevisionError(f"the run cannot be revised: {self.refusal.message}")
        if trouble := self.sync():
            raise RevisionError(trouble[0].message)
        assembly, current = self.assembly, self.assembly.manifests[-1]
        if problem := revision_problem(current, manifest):
            raise RevisionError(f"the frozen manifest {current.label} stands: {problem}")
        try:
            if self.journal is None:
                assembly.adopt(self.id, [*assembly.manifests, manifest], assembly.frozen_at, self.now())
            elif refused := self.journal.revise(manifest, self.now()):
                raise RevisionError(refused.message)
        except LedgerError as error:
            raise RevisionError(f"the revision may not have been stored: {error}") from None
        self.refusal = None
        self.advance(Event.REVISE)
        return current

    def gate(self, asked_from: int | None = None) -> Verdict:
        """Return the verdict now, with all that the ledger has. `asked_from` is the id of the caller's span."""
        self.spans.await_futures(time.time_ns())
        if self.refusal is not None:
            return self.verdict()

        def judge_now() -> Verdict:
            return self.verdict(self.sync(), asked_from=asked_from)

        verdict = judge_now()
        return self._await_results(verdict, judge_now, at_gate=True) if self.assembly.manifests else verdict

    def _await_results(self, verdict: Verdict, judge_again: Callable[[], Verdict], *, at_gate: bool) -> Verdict:
        """Give results that are on their way to the ledger a moment to arrive. In one process there are none."""
        return verdict

    def verdict(
        self,
        notes: Sequence[Finding] = (),
        *,
        outcome: ParentOutcome | None = None,
        at_least: int = 0,
        asked_from: int | None = None,
    ) -> Verdict:
        """Judge what this process knows while the run goes on, as of now or of the time `at_least`."""
        outcome = outcome or self._outcome_so_far()
        if problem := self.refusal or (None if self.assembly.manifests else [*notes, _NOT_FETCHED][0]):
            return unjudged(self.id, outcome, problem, self.assembly.manifest)
        return judge(replace(self.snapshot(outcome, max(self.now(), at_least), notes), asked_from=asked_from))

    def snapshot(self, outcome: ParentOutcome, now: int, notes: Sequence[Finding] = ()) -> Snapshot:
        self.take_lost_calls(self.lost_calls)
        if self.journal and self.journal.history.report("final"):
            notes = (*notes, FINALIZED)
        if self.parent and (reason := self.parent.get(wire.PARENT_FAILURE)) is not None:
            notes = (*notes, gave_up(reason))
        running = self.spans.running() + self._plans_of_open_parent(now)
        return self._with_own_doubts(self.assembly.snapshot(outcome, now, running=running, notes=notes))

    def _plans_of_open_parent(self, now: int) -> list[SpanRecord]:
        manifest = self.assembly.manifest
        span = self.parent.as_running() if self.parent and manifest and manifest.parent_queries else None
        return declared_by(replace(parent_record_of(span, manifest), end=now, merge=None)) if span else []

    def state(self) -> State:
        """Return the state for the metric of open runs. It is cached, since most runs change between few readings."""
        self.take_lost_calls(self.lost_calls, failures_only=True)
        version = self.assembly.changes, len(self.spans.keys), self.stage, self.now() > self.assembly.deadline_at
        if self._last_state is None or self._last_state[0] != version:
            self._last_state = version, self.verdict().state
        return self._last_state[1]

    def take_lost_calls(self, calls: RecentLostCalls | None, *, failures_only: bool = False) -> None:
        """Add the calls without trace context that may be this run's."""
        if not calls or (manifest := self.assembly.manifest) is None:
            return
        since = self.assembly.frozen_at + self.ledger.offset
        for record in calls.during(manifest, since, 2**63, failures_only=failures_only):
            self.add_lost_call(record)
        if calls.forgotten_until >= since:
            self.assembly.note(_TOO_MANY_LOST)

    def add_lost_call(self, record: SpanRecord) -> None:
        offset = self.ledger.offset
        record = replace(record, start=record.start - offset, end=(record.end or record.start) - offset)
        if self.stage in COLLECTING and self.assembly.add_lost_call(record) and record.has_failure:
            self.spans.store(record)

    def _outcome_so_far(self) -> ParentOutcome:
        if self.conclusion is not None:
            return self.conclusion.verdict.outcome
        return "failure" if self.parent and self.parent.get(wire.PARENT_FAILURE) is not None else "open"

    def _with_own_doubts(self, snapshot: Snapshot) -> Snapshot:
        """Add the problems that only this process can notice. Once noticed, they stay."""
        manifest, doubts = snapshot.manifests[-1], []
        if self.parent is not None and self.parent.get(wire.MANIFEST) != self.reference and self.conclusion is None:
            doubts.append(_CHANGED)
        set_back = self._clock_gap - (time.time_ns() - time.monotonic_ns())
        if set_back > 50 * MS and (set_back > manifest.skew_ns or snapshot.too_early or manifest.running_matters):
            message = f"the clock was set back by {show_duration(set_back)} during the run; run it again"
            doubts.append(Finding("clock_untrusted", None, message))
        new = [doubt for doubt in doubts if all(note.code != doubt.code for note in snapshot.notes)]
        for doubt in new:
            self.assembly.note(doubt)
        return replace(snapshot, notes=(*snapshot.notes, *new)) if new else snapshot

    def conclude(self, parent: SpanRecord) -> None:
        """Work out the verdict at the parent's end, and put it on record. It may wait for the ledger."""
        assert self.parent is not None
        if self.refusal is None:
            self.conclusion = self._conclusion(parent)
        if self.refusal is not None:
            self.conclude_with(self.refusal, outcome_of(parent, self.parent.attributes, ()))

    def conclude_with(self, problem: Finding, outcome: ParentOutcome) -> None:
        self.conclusion = Conclusion(unjudged(self.id, outcome, problem, self.assembly.manifest))

    def _conclusion(self, parent: SpanRecord) -> Conclusion:
        self.take_lost_calls(self.lost_calls)
        running = self.spans.running()
        for record in declared_by(parent):
            self.spans.add(record)
        if self.journal is None:
            conclusion = self._judge_at_end(parent, running, ())
            if conclusion.verdict.outcome != "suspended":
                return conclusion
            self.refusal = self.enter_in_ledger()
        self.spans.store_running(running)
        conclusion = self._judge_at_end(parent, running, trouble := self.sync())

        def judge_again() -> Verdict:
            nonlocal conclusion
            conclusion = self._judge_at_end(parent, running, self.sync())
            return conclusion.verdict

        if not trouble:
            self._await_results(conclusion.verdict, judge_again, at_gate=False)
        if problem := self._claim(conclusion):
            return self._judge_at_end(parent, running, (problem,))
        return conclusion

    def _judge_at_end(self, parent: SpanRecord, running: list[SpanRecord], notes: Sequence[Finding]) -> Conclusion:
        assert self.parent is not None
        assert parent.end is not None
        # What workers have stored by now counts, even if the parent's own end was stamped a moment earlier.
        until = max(parent.end, self.journal.remote_end if self.journal else 0)
        notes = (*notes, _BACKWARDS) if parent.end < parent.start else notes
        changes = self.assembly.changes
        snapshot = self.assembly.snapshot("open", parent.end, until=until, running=running, notes=notes)
        snapshot = with_unseen_endings(snapshot, parent, until)
        snapshot = self._with_own_doubts(with_outcome(snapshot, parent, self.parent.attributes))
        return Conclusion(judge(snapshot), snapshot, until, changes)

    def _claim(self, conclusion: Conclusion) -> Finding | None:
        """Store the verdict. Return a finding if another parent was first, or if the ledger does not answer."""
        verdict, journal = conclusion.verdict, self.journal
        if journal is None or any(finding.code == "ledger_unavailable" for finding in verdict.findings):
            return None
        occasion = "suspended" if verdict.outcome == "suspended" else "final"
        try:
            won = not journal.history.report("final") and journal.claim(occasion, verdict, conclusion.until)
        except LedgerError as error:
            return unavailable(error)
        return None if won else FINALIZED

    def span_has_ended(self, start: int, end: int) -> bool:
        """Take note that one of the run's spans has ended. Return whether the final verdict should have counted it."""
        return self.conclusion is not None and start <= end <= self.conclusion.until + self.ledger.offset

    def has_late_facts(self) -> bool:
        """Return whether anything has come in since the final verdict was worked out."""
        conclusion = self.conclusion
        if conclusion is None or conclusion.snapshot is None or conclusion.verdict.outcome == "suspended":
            return False
        return self.assembly.changes != conclusion.changes

    def correct(self) -> Verdict | None:
        """Return the final verdict again if late facts have changed it. This may wait for the ledger."""
        assert self.conclusion is not None
        before = self.conclusion.snapshot
        assert before is not None
        if self.journal is not None:
            verdict = None if self.conclusion.verdict.reason == "run_finalized" else self.journal.correct(before.parent)
        else:
            running = [record for record in before.records.values() if record.end is None]
            snapshot = self.assembly.snapshot(before.outcome, before.now, until=before.now, running=running)
            snapshot = with_unseen_endings(snapshot, before.parent, before.now)
            verdict = replace(judge(replace(snapshot, notes=before.notes, agent=before.agent)), corrected=True)
            verdict = verdict if is_correction(ReportedState.of(self.conclusion.verdict), verdict) else None
        if verdict is not None:
            self.conclusion = replace(self.conclusion, verdict=verdict)
        return verdict
