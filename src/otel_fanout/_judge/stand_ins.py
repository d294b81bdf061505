"""For branches and rules, a request with a reply stands in for a tool's span where tools are not traced.

Where they are traced, a reply without a span may be a refusal or a cached answer. Such a call is *unsure*, and so is a
request of which nothing more was recorded. An unsure call neither covers a branch nor breaks a rule.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from .._model.manifest import FrozenManifest
from .._model.record import NO_EVIDENCE, SpanRecord, Traits
from .._model.snapshot import Snapshot
from .._model.terms import Terms
from .attempts import Attempt, is_success
from .borrowed import with_outcomes
from .calls import Calls
from .keys import by_key
from .model_calls import Turn
from .pairing import Call

AMBIGUOUS = "call_ambiguous"
_DOUBTS = {"error": "error_result", "unread": "content_unavailable"}


class StandIns:
    def __init__(self, snapshot: Snapshot, calls: Calls) -> None:
        self._manifest = snapshot.manifests[-1]
        self.of_call: dict[Call, SpanRecord] = {}
        """For each request that has a reply and no span, a record that lasts from the request to the reply."""
        self.sure: dict[int, SpanRecord] = {}
        """The records that count as spans, by id. Among them are spans that their reply shows to have failed."""
        self.unsure: list[SpanRecord] = []
        self.unread = _turns_that_hide_calls(snapshot, calls)
        """The turns that asked for calls of which nothing was recorded."""
        if not calls.requested:
            return
        self._opened_by_hand = _branches_without_tool_spans(snapshot.records, self._manifest)
        for in_turn in calls.by_turn.values():
            for number, call in enumerate(in_turn, 1):
                self._add(call, number, calls, is_over=snapshot.outcome == "success")

    def unsure_by_branch(self) -> dict[str, list[SpanRecord]]:
        found: dict[str, list[SpanRecord]] = {}
        for call in self.unsure:
            if (branch := self._manifest.branch_of(call)) is not None:
                found.setdefault(branch, []).append(call)
        return found

    def may_hide(self, branch: str) -> bool:
        """Whether the branch may have been called in a turn whose output was not recorded."""
        selector = self._manifest.selectors.get(branch) if self.unread else None
        return bool(self.unread) and (selector is None or bool(selector.tool))

    def _add(self, call: Call, number: int, calls: Calls, *, is_over: bool) -> None:
        if call.spans:
            if (worse := _with_reply(call.spans[-1], call)) is not None:
                self.sure[worse.id] = worse
            return
        may_have_run = is_over and call.request.kind == "tool" and not (calls.are_traced or calls.was_dropped(call))
        if call.reply is None and not may_have_run:
            return
        record = _stand_in(call, number, self._manifest)
        if call.reply is not None:
            self.of_call[call] = record
        if self._manifest.branch_of(record) in self._opened_by_hand:
            return
        if calls.are_traced and call.turn.output.reported:
            return  # An integration was watching, and saw no tool run.
        if call.reply is None or calls.are_traced:
            self.unsure.append(record)
        else:
            self.sure[record.id] = record


def _turns_that_hide_calls(snapshot: Snapshot, calls: Calls) -> list[Turn]:
    unread = [turn for turn in calls.turns if not (turn.is_read or turn.span.failed)]
    if not unread or snapshot.outcome != "success":
        return []
    following = calls.next_turn
    asking = [
        it for it in unread if it.output.finish == "tool_calls" or (it in following and following[it].input.replies)
    ]
    if not asking or calls.are_traced:
        return []
    has_branch_spans = any(record.branch is not None and not record.refused for record in snapshot.records.values())
    return [] if has_branch_spans else asking


def _branches_without_tool_spans(records: Mapping[int, SpanRecord], manifest: FrozenManifest) -> set[str]:
    """Return the branches whose work has spans of another kind, such as those of `branch()`."""
    if not manifest.terms:
        return set()
    branches = (manifest.branch_of(record) for record in records.values() if not (record.tool or record.refused))
    return set(filter(None, branches))


def _with_reply(span: SpanRecord, call: Call) -> SpanRecord | None:
    """Return the span as its reply shows it, if that is worse. An integration has seen the result itself."""
    if call.reply is None or not call.reply.is_error or call.turn.output.reported or not is_success(span):
        return None
    return replace(span, failed=True) if call.reply.outcome == "failed" else replace(span, doubt="error_result")


def _stand_in(call: Call, number: int, manifest: FrozenManifest) -> SpanRecord:
    asked_in, request, outcome = call.turn.span, call.request, call.reply and call.reply.outcome
    start = asked_in.start if asked_in.end is None else asked_in.end
    end = start if call.answered_in is None else call.answered_in.span.start
    record = SpanRecord(
        # Wherever an id is shown, it is cut to 64 bits. That leaves the id of the span that made the request.
        id=asked_in.id | number << 64,
        parent_id=asked_in.parent_id,
        name=f"execute_tool {request.tool}",
        start=min(start, end),
        end=end,
        failed=outcome == "failed",
        tool=request.tool,
        timing=replace(asked_in.timing, may_be_queued=True, client=False, stalls=None, thread=None),
        traits=Traits(instrumentation=asked_in.traits.instrumentation),
        call_id=request.call_id,
        arguments=request.arguments,
        doubt=_DOUBTS.get(outcome or "") if call.reply else AMBIGUOUS,
        stand_in=True,
    )
    if not manifest.has_expressions:
        return record
    reply = (call.answered_in.input_span, call.reply_index) if call.answered_in else None
    return with_outcomes(record, manifest, (asked_in, number - 1), reply)


def is_error(call: SpanRecord) -> bool:
    return call.failed or call.doubt == "error_result"


def with_unsure(attempts: Sequence[Attempt], unsure: Sequence[SpanRecord], terms: Terms) -> list[Attempt]:
    """Add those unsure calls to a branch's attempts that would make a difference if they had run."""
    doubted = [call if is_error(call) else _as_ambiguous(call) for call in unsure]
    if terms.authority != "each":
        tried = by_key(attempts, terms)
        latest = {call.evaluation.key: call for call in doubted}
        doubted = [call for key, call in latest.items() if key not in tried or _could_decide(call, tried[key], terms)]
    return [*attempts, *doubted]


def _could_decide(call: SpanRecord, attempts: Sequence[Attempt], terms: Terms) -> bool:
    """Whether an unsure call could be the retry that counts in place of these attempts."""
    if terms.authority == "last_attempt":
        return is_error(call) or is_error(max(attempts, key=lambda attempt: attempt.start))
    return terms.authority == "first_success" and not is_error(call) and all(attempt.failed for attempt in attempts)


def _as_ambiguous(call: SpanRecord) -> SpanRecord:
    return replace(call, doubt=AMBIGUOUS, evidence=NO_EVIDENCE)
