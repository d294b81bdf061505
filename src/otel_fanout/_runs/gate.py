"""Answers `allows` for one run. The judge sees only the recent spans, and the few earlier calls that still count."""

from collections.abc import Sequence

from msgspec.structs import replace

from .._judge.attempt_tally import AttemptTally, window_of
from .._judge.calls import Calls
from .._judge.narrowing import Narrowing
from .._judge.order import permission
from .._judge.tally import Tally
from .._model.record import SpanRecord
from .._model.snapshot import Snapshot
from .._model.verdict import Permission
from .assembly import Assembly


class Gate:
    """One thread at a time may use it."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._granted: list[SpanRecord] = []
        """The calls without a span that were allowed. Until the model has its replies, nothing else shows them."""
        self._start_again()

    def _start_again(self) -> None:
        assembly = self._assembly
        self._arrivals = assembly.follow()
        self._recent: dict[int, None] = {}
        """The ids of the records that are not left out."""
        self._manifest, self._frozen_at = assembly.manifests[-1], assembly.frozen_at
        self._narrowing = Narrowing(self._manifest, window_of(self._manifest, self._frozen_at))

    def ask_inside(self, call: Sequence[SpanRecord], running: Sequence[SpanRecord], now: int) -> Permission:
        """Say whether the call that is made up of these open spans breaks no rule. `running` are all open spans."""
        return self._ask(call, None, running, now)

    def ask_before(self, call: SpanRecord, running: Sequence[SpanRecord], now: int) -> Permission:
        """Say whether a call that has no span yet would break no rule."""
        answer = self._ask((), call, running, now)
        if answer and self._narrowing.whole_run.has_stand_ins:
            self._granted.append(replace(call, id=call.id - 1 - len(self._granted)))
        return answer

    def was_requested(self, tool: str) -> bool:
        """Whether a model had asked for the tool by the time of the last question."""
        return tool in self._narrowing.whole_run.requested_tools

    def _ask(
        self, spans: Sequence[SpanRecord], hypothetical: SpanRecord | None, running: Sequence[SpanRecord], now: int
    ) -> Permission:
        ids = {hypothetical.id} if hypothetical else {span.id for span in spans}
        tally = self._tally(self._snapshot(spans, running, now), hypothetical)
        is_revised = tally.manifest is not self._manifest or tally.window.frozen_at != self._frozen_at
        if is_revised or not self._narrowing.holds(tally, ids):
            self._start_again()
            return self._ask(spans, hypothetical, running, now)
        answer = permission(tally, ids, self._narrowing.settled)
        for id in self._narrowing.leave_out(tally):
            self._recent.pop(id, None)
        return answer

    def _snapshot(self, call: Sequence[SpanRecord], running: Sequence[SpanRecord], now: int) -> Snapshot:
        left_out = self._narrowing.left_out
        while self._arrivals:
            if (id := self._arrivals.popleft()) not in left_out:
                self._recent[id] = None
        snapshot = self._assembly.snapshot("open", now, running=running, only=self._recent)
        # A span that was among the open ones a moment ago may have ended, and have been left out, since.
        records = {id: record for id, record in snapshot.records.items() if id not in left_out}
        return replace(snapshot, records=records | {span.id: span for span in call})

    def _tally(self, snapshot: Snapshot, hypothetical: SpanRecord | None) -> AttemptTally:
        whole_run, assumed = self._narrowing.whole_run, [hypothetical] if hypothetical else []
        whole_run.observe(snapshot.records.values())
        if not whole_run.is_needed:
            return AttemptTally(snapshot, {**snapshot.records, **{call.id: call for call in assumed}})
        if hypothetical and self._granted:
            assumed += self._granted_in_this_turn(Calls(snapshot.records), hypothetical.tool)
        return Tally(snapshot, assumed=assumed)

    def _granted_in_this_turn(self, calls: Calls, tool: str | None) -> list[SpanRecord]:
        """Return the allowed calls of the tool that serve other requests than the one which is now asked about."""
        unanswered = (
            call for call in calls.requested if not (call.spans or call.reply or call.turn in calls.next_turn)
        )
        asked_at = [call.turn.span.start for call in unanswered if call.request.tool == tool]
        if len(asked_at) < 2:
            return []
        granted = [call for call in self._granted if call.tool == tool and call.start >= min(asked_at)]
        return granted[1 - len(asked_at) :]
