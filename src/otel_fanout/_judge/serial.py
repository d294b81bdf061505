"""Serial work: the time that calls spent waiting for each other, and its likely cause.

It is the time in which at least one of the calls ran, less the time that they would need if each had started as soon as
it could. So the time between calls, as for a model's answer, is no part of it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from .._model.record import BY_START, SpanRecord
from .._model.terms import Terms
from .ancestry import NearestAncestor
from .attempts import Attempt
from .hidden_serial import stalled_time
from .intervals import covered_time, length_of
from .timed_calls import is_server_span

# Calls that are started together still start a moment apart, so a smaller share of their time is not worth a remark.
_NOTABLE_SHARE = 0.05
_RETRYING = ("last_attempt", "first_success")


def _busy_time(receipts: Iterable[Attempt]) -> int:
    return covered_time([(receipt.start, receipt.end or 0) for receipt in receipts])


class SerialWork:
    """Measures sets of a run's calls. It knows which of them had to wait: for an approval, a failure or `after`."""

    def __init__(self, records: Mapping[int, SpanRecord], names: Mapping[int, str], terms: Mapping[str, Terms]) -> None:
        self._names, self._terms = names, terms
        self._topmost = NearestAncestor(records, lambda record: record.parent_id not in records)
        self._has_order = any(it.after or it.authority in _RETRYING for it in terms.values())
        self._paused_at: dict[str | None, int] = {}
        for record in sorted([it for it in records.values() if it.paused], key=BY_START, reverse=True):
            self._paused_at[names.get(record.id) or record.tool] = record.start

    def of(self, receipts: Sequence[Attempt], peak: int) -> tuple[int, str | None]:
        """Return the nanoseconds that the calls waited for each other, and the likely cause if that is notable."""
        if len(receipts) < 2:
            return 0, None
        busy, lengths = _busy_time(receipts), list(map(length_of, receipts))
        serial = busy - max(lengths) if self._could_all_start_at_once(receipts) else self._by_sittings(receipts)
        is_notable = peak < len(receipts) and serial > _NOTABLE_SHARE * busy
        return serial, _likely_cause(receipts, sum(lengths), busy) if is_notable else None

    def _by_sittings(self, receipts: Sequence[Attempt]) -> int:
        sessions: defaultdict[object, list[Attempt]] = defaultdict(list)
        for receipt in receipts:
            sessions[self._session_of(receipt)].append(receipt)
        return sum(max(_busy_time(calls) - self._least_time(calls), 0) for calls in sessions.values())

    def _could_all_start_at_once(self, calls: Sequence[Attempt]) -> bool:
        """Return True for the usual case, in which no call had a reason to wait. It is much quicker to measure."""
        parent_id = calls[0].parent_id
        return not (self._paused_at or self._has_order or any(it.failed or it.parent_id != parent_id for it in calls))

    def _session_of(self, call: Attempt) -> object:
        """Calls on either side of a suspension have different parents, or one of them was paused before it ran."""
        was_paused = self._paused_at.get(self._names.get(call.id), call.start) < call.start
        return (self._topmost(call) or call).parent_id, was_paused

    def _least_time(self, calls: Sequence[Attempt]) -> int:
        """Return the length of the longest chain of calls in which each had to wait for the one before it."""
        present = {self._names.get(call.id, "") for call in calls}
        finish_of_branch: dict[str, int] = {}
        to_retry: dict[object, tuple[Attempt, int]] = {}
        for call in sorted(calls, key=BY_START):
            name = self._names.get(call.id, "")
            terms = self._terms.get(name)
            ready = 0
            if terms and terms.after:
                ready = max((finish_of_branch.get(it, 0) for it in self._prerequisites(name, present)), default=0)
            work = name, call.evaluation.key or call.call_id
            if (earlier := to_retry.pop(work, None)) and earlier[0].ended_by(call.start):
                ready = max(ready, earlier[1])
            finish = ready + length_of(call)
            finish_of_branch[name] = max(finish_of_branch.get(name, 0), finish)
            if call.failed or (terms and terms.authority in _RETRYING):
                to_retry[work] = call, finish
        return max(finish_of_branch.values())

    def _prerequisites(self, branch: str, present: set[str]) -> list[str]:
        """Return the branches that this one comes after, also by way of branches that are not present."""
        found = list(self._terms[branch].after)
        seen = set(found)
        for other in found:
            further = [] if other in present else [it for it in self._terms[other].after if it not in seen]
            found += further
            seen.update(further)
        return found


def _likely_cause(receipts: Sequence[Attempt], work: int, busy: int) -> str:
    """`work` is the sum of the calls' lengths, and `busy` the time in which at least one of them ran."""
    if all(map(is_server_span, receipts)):
        return "server_queue"
    if 2 * sum([stalled_time(it) for it in receipts if it.timing.stalls]) > work:
        return "blocked_loop"
    return "limited_concurrency" if 2 * work > 3 * busy else "one_by_one"
