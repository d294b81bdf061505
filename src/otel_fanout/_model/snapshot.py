"""All that the judge knows of a run at one moment."""

from collections.abc import Mapping, Sequence

import msgspec

from .manifest import FrozenManifest
from .record import SpanRecord
from .verdict import Finding, Outcome


class Snapshot(msgspec.Struct, frozen=True, gc=False):
    run_id: str
    manifests: Sequence[FrozenManifest]
    """Oldest first. The last is in force."""
    frozen_at: int
    now: int
    """The parent's end or, while it is open, the present."""
    outcome: Outcome
    records: Mapping[int, SpanRecord]
    """The spans that count, by id."""
    too_early: Sequence[SpanRecord] = ()
    """Those that started before the freeze."""
    orphans: Sequence[SpanRecord] = ()
    """Those that started meanwhile without a trace context."""
    notes: Sequence[Finding] = ()
    """Problems that the records cannot show. One whose code is a reason counts as that reason."""
    around: frozenset[int] = frozenset()
    """For a gate: the ids of the open spans that it was asked from. It does not wait for them."""
