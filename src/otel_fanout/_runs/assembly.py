"""The assembler: it collects what is known of one run, in any order and from any source, and makes its snapshots."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from .. import attributes as wire
from .._judge.pauses import awaits_approval
from .._model.manifest import FrozenManifest
from .._model.record import COARSE_ERROR, SpanRecord
from .._model.snapshot import Snapshot
from .._model.text import clip, printable
from .._model.values import Attributes
from .._model.verdict import Finding, ParentOutcome
from .membership import groups_calls, name_of_parent


class Assembly:
    """One run's records and notes. Any thread may add some: each change is one assignment, and snapshots copy."""

    __slots__ = (
        "_arrivals",
        "_notes",
        "_orphans",
        "_records",
        "changes",
        "frozen_at",
        "manifest",
        "manifests",
        "revised_at",
        "run_id",
    )

    def __init__(self, run_id: str, manifests: Sequence[FrozenManifest] = (), frozen_at: int = 0) -> None:
        self.run_id, self.manifests, self.frozen_at = run_id, manifests, frozen_at
        self.manifest = manifests[-1] if manifests else None
        """The manifest in force."""
        self.revised_at = 0
        self._records: dict[int, SpanRecord] = {}
        self._orphans: dict[object, SpanRecord] = {}
        self._notes: dict[str, Finding] = {}
        self._arrivals: deque[int] | None = None
        self.changes = 0
        """A counter that rises with every change."""

    @property
    def deadline_at(self) -> int:
        return self.frozen_at + self.manifests[-1].deadline_ns

    def records(self) -> list[SpanRecord]:
        return [*self._records.copy().values(), *self._orphans.copy().values()]

    def adopt(self, run_id: str, manifests: Sequence[FrozenManifest], frozen_at: int, revised_at: int) -> None:
        """Go on with a revised manifest, or with the freeze that a ledger has on record."""
        self.run_id, self.frozen_at, self.manifests = run_id, frozen_at, manifests
        self.manifest, self.revised_at = manifests[-1], revised_at
        self.changes += 1

    def add(self, record: SpanRecord) -> None:
        """Add a record. A duplicate counts once, and the record of a span's end replaces that of its start."""
        if record.orphan:
            self.add_lost_call(record)
        else:
            id = _put(self._records, record)
            if self._arrivals is not None:
                self._arrivals.append(id)
            self.changes += 1

    def follow(self) -> deque[int]:
        """Return a queue with the id of each record, present or future. An earlier such queue gets no more ids."""
        self._arrivals = arrivals = deque[int]()
        arrivals.extend(self._records.copy())
        return arrivals

    def add_lost_call(self, record: SpanRecord) -> bool:
        """Returns whether the record is new. One failure of each kind is enough, while each success may be owed."""
        kind = (record.kind, record.evaluation.name) if record.has_failure else record.id
        if kind in self._orphans:
            return False
        self._orphans[kind] = record
        self.changes += 1
        return True

    def note(self, finding: Finding) -> None:
        """Add a problem that no record shows."""
        self._notes.setdefault(finding.code, finding)
        self.changes += 1

    def snapshot(
        self,
        outcome: ParentOutcome,
        now: int,
        *,
        until: int | None = None,
        running: Collection[SpanRecord] = (),
        notes: Iterable[Finding] = (),
        slack: int = 0,
        only: Iterable[int] | None = None,
    ) -> Snapshot:
        """
        Args:
            until: Only what had happened by then counts, so a span that ended later still runs.
            running: The spans that this process has open.
            notes: Further problems, for this snapshot only.
            slack: How long before the freeze another clock may put a start that still counts.
            only: The ids of the records to take, if not all of them.
        """
        if only is None:
            records = self._records.copy()
        else:
            ids = [*only, *(record.id for record in running)]
            records = {id: self._records[id] for id in ids if id in self._records}
        for record in running:
            _put(records, record)
        earliest = self.frozen_at - slack
        too_early = [it for it in records.values() if it.start < earliest - it.timing.coarse * COARSE_ERROR]
        for record in too_early:
            del records[record.id]
        if until is not None:
            _rewind(records, until)
        orphans = [
            each for each in self._orphans.copy().values() if earliest <= each.start and each.ended_by(until or now)
        ]
        notes = (*self._notes.copy().values(), *notes)
        return Snapshot(
            self.run_id,
            self.manifests,
            self.frozen_at,
            now,
            outcome,
            records,
            too_early,
            orphans,
            notes,
            revised_at=self.revised_at,
        )


def _put(records: dict[int, SpanRecord], record: SpanRecord) -> int:
    """Returns the id under which the record is kept."""
    if (known := records.setdefault(record.id, record)) is record:
        return record.id
    if known.start + known.timing.offset != record.start + record.timing.offset:
        # Processes that seed `random` alike repeat span ids.
        record = replace(record, id=record.id | (record.start + record.timing.offset) << 64)
        known = records.setdefault(record.id, record)
    if known.end is None:
        records[record.id] = record
    return record.id


def _rewind(records: dict[int, SpanRecord], moment: int) -> None:
    for record in [each for each in records.values() if (each.end or each.start) > moment]:
        if record.start > moment:
            del records[record.id]
        elif not record.ended_by(moment):
            inner = None if record.inner is None else False
            records[record.id] = replace(
                record, end=None, failed=False, paused=False, cancelled=False, merge=None, inner=inner
            )


def with_outcome(snapshot: Snapshot, parent: SpanRecord, attributes: Attributes) -> Snapshot:
    """The snapshot with what the run's parent span shows: its outcome and its name."""
    outcome, notes = outcome_of(parent, attributes, snapshot.records.values()), snapshot.notes
    if outcome == "failure" and wire.PARENT_FAILURE in attributes:
        notes = (*notes, gave_up(attributes[wire.PARENT_FAILURE]))
    records = snapshot.records
    if snapshot.manifests[-1].is_auto and not groups_calls(parent, attributes):
        # The parent is only the span of a request. The agents and chains that it ran are runs of their own.
        records = {id: record for id, record in records.items() if record.inner is None or record.tool}
    return replace(snapshot, outcome=outcome, notes=notes, records=records, parent=parent, agent=name_of_parent(parent))


def outcome_of(parent: SpanRecord, attributes: Attributes, records: Collection[SpanRecord]) -> ParentOutcome:
    if parent.end is None:
        return "open"
    declared = str(attributes.get(wire.PARENT_OUTCOME, "success")).strip().lower()
    # A word that is none of the known ones, such as "failed", must not be read as success.
    if parent.failed or declared not in ("success", "suspended"):
        return "failure"
    waits = declared == "suspended" or parent.paused or awaits_approval(records, parent.start)
    return "suspended" if waits else "success"


def gave_up(reason: object) -> Finding:
    return Finding("parent_failed", None, f"the parent gave up: {printable(clip(str(reason), 300))}")


def declared_by(parent: SpanRecord) -> list[SpanRecord]:
    """A parent is no span of its own run, but it may say what it merged, and it may be the source of a plan."""
    if (parent.merge is None and parent.readings is None) or parent.end is None:
        return []
    return [SpanRecord(-parent.id, None, "", parent.end, parent.end, merge=parent.merge, readings=parent.readings)]
