"""All that the judge knows of a run at one moment."""

from collections.abc import Mapping, Sequence

import msgspec

from .manifest import FrozenManifest
from .record import SpanRecord
from .verdict import Finding, ParentOutcome


class Snapshot(msgspec.Struct, frozen=True, gc=False):
    run_id: str
    manifests: Sequence[FrozenManifest]
    """The run's manifests, oldest first. The last is in force."""
    frozen_at: int
    now: int
    """The parent's end or, while it is open, the present."""
    outcome: ParentOutcome
    records: Mapping[int, SpanRecord]
    """The spans that count, by id."""
    too_early: Sequence[SpanRecord] = ()
    """The spans that started before the freeze."""
    orphans: Sequence[SpanRecord] = ()
    """The calls that ran meanwhile without a trace context."""
    notes: Sequence[Finding] = ()
    """Problems that the records cannot show. One whose code is a reason counts as that reason."""
    asked_from: int | None = None
    """For a gate: the id of the span in which it was asked. It does not wait for the calls around that span."""
    parent: SpanRecord | None = None
    """The parent's own record, once it has ended."""
    agent: str | None = None
    """The name of the parent's agent, or else of the parent span. It is known once the parent has ended."""
    possible_loss: Finding | None = None
    """Why a receiver may have missed spans of the run. A failure or a broken rule that was seen goes before it."""
    dissent: Finding | None = None
    """A finding that the processor did not judge the run complete. It applies if the records alone are complete."""
    skewed: Sequence[SpanRecord] = ()
    """The spans that are left out of `records` only because of what another host's clock says."""
    revised_at: int = 0
    """The records of spans that had ended by this time were made for an earlier manifest."""
