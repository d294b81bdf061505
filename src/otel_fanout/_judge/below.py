"""What a branch's span takes from the steps below it: evidence, the verdicts of inner runs, and pauses."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .ancestry import above_any, ancestors
from .attempts import is_success, take_evidence
from .pauses import awaits_approval


class Below:
    """The methods that take in steps return those whose `enriched` may have changed."""

    def __init__(self, manifest: FrozenManifest, steps: Mapping[int, SpanRecord]) -> None:
        self._manifest, self._steps = manifest, steps
        self.rising: dict[int | None, list[SpanRecord]] = {}
        """Evidence that waits at a span that has not ended, whose attributes may yet come."""
        self._risen: dict[int, list[SpanRecord]] = {}
        self._stranded: list[SpanRecord] = []
        self._inner_runs: dict[int, set[int]] = {}
        """For each step, the parents at or below it of runs that are not complete."""
        self._over_pauses: set[int] = set()
        self._children: dict[int | None, list[int]] | None = None
        """Kept only where a pause asks for it."""
        self._placed: set[int] = set()

    def rise(self, evidence: list[SpanRecord], id: int | None) -> list[SpanRecord]:
        """Carry evidence up from span `id`."""
        for _ in self._steps:
            step = self._steps.get(id) if id is not None else None
            if step is None or step.end is None:
                break
            if self._manifest.branch_of(step) is not None:
                self._risen.setdefault(step.id, []).extend(evidence)
                return [step]
            if not step.is_plain:
                self._stranded += evidence
                return []
            id = step.parent_id
        self.rising.setdefault(id, []).extend(evidence)
        return []

    def lost_evidence(self) -> list[SpanRecord]:
        """That which rose into a span that is no branch, or out of the run."""
        return self._stranded + [step for id, each in self.rising.items() if id not in self._steps for step in each]

    def inner_run(self, parent: SpanRecord) -> list[SpanRecord]:
        if parent.inner and parent.id not in self._inner_runs.get(parent.id, ()):
            return []
        around = [parent, *ancestors(parent, self._steps)]
        for step in around:
            unfinished = self._inner_runs.setdefault(step.id, set())
            (unfinished.discard if parent.inner else unfinished.add)(parent.id)
        return around

    def pauses(self, new: Sequence[SpanRecord]) -> list[SpanRecord]:
        """Any new step may be a pause, or answer one."""
        self._over_pauses |= above_any([step for step in new if step.paused], self._steps)
        if not self._over_pauses:
            return []
        if self._children is None:
            self._children, new = {}, list(self._steps.values())
        for step in new:
            if step.id not in self._placed:
                self._placed.add(step.id)
                self._children.setdefault(step.parent_id, []).append(step.id)
        return [self._steps[id] for id in above_any(new, self._steps) & self._over_pauses]

    def _descendants(self, span: SpanRecord) -> list[SpanRecord]:
        # Each step is the child of one, so only a cycle through the span itself could be reached.
        children, ids = self._children or {}, [span.id]
        for id in ids:
            ids += [each for each in children.get(id, ()) if each != span.id]
        return [self._steps[id] for id in ids[1:]]

    def enriched(self, spans: Sequence[SpanRecord]) -> list[SpanRecord]:
        return [self._enriched(span) for span in spans]

    def _enriched(self, span: SpanRecord) -> SpanRecord:
        if span.id in self._risen:
            for donor in sorted(self._risen[span.id], key=lambda donor: (donor.end, donor.id), reverse=True):
                # The branch recovered from a failure further down, so what that step had is not its result.
                if not donor.failed or donor.verified is False:
                    span = take_evidence(span, donor)
        # A sub-agent whose tool waits for approval returns like one that is done.
        if span.id in self._over_pauses and is_success(span):
            span = replace(span, paused=awaits_approval(self._descendants(span), 0))
        return replace(span, verified=False, inner=False) if self._inner_runs.get(span.id) else span
