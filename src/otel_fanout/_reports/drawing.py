"""What the picture of a run shows, in a terminal and on a page: a row for each call, grouped by model turn."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .._model.faults import BROKEN_RULES
from .._model.record import SpanRecord
from .._model.text import clip, plural, printable
from .._model.verdict import AttemptRow, Batch, BranchRow, Verdict
from .wording import turn_titles

_NOTES = {
    "never_started": "missing",
    "items_missing": "missing",
    "running": "still running",
    "paused": "awaits approval",
    "late": "past the deadline",
    "attempt_absent": "not the named attempt",
    "conflicting_receipts": "conflicting",
    "missing_digest": "no evidence",
    "missing_check": "not checked",
    "request_dropped": "asked for, never ran",
    "forbidden_call": "forbidden",
    "too_many_calls": "one call too many",
    "error_result": "returned an error",
}
_KINDS = dict.fromkeys(BROKEN_RULES, "broke_rule") | {
    "failed": "failed",
    "error_result": "failed",
    "conflicting_receipts": "conflicting",
}


class Row(NamedTuple):
    label: str
    call: AttemptRow | SpanRecord | None
    """None for a call that never started."""
    kind: str
    """How the row is drawn: a branch's status, `running`, `broke_rule`, `untimed`, or `unowed` for a harmless gap."""
    note: str = ""
    wrong: bool = False

    @property
    def is_timed(self) -> bool:
        return self.call is not None and not (isinstance(self.call, AttemptRow) and self.call.stand_in)


class Section(NamedTuple):
    """The rows of one turn, or those that belong to no turn."""

    title: str
    batch: Batch | None
    rows: list[Row]


def sections_of(verdict: Verdict, attempts: bool = False) -> list[Section]:
    """With `attempts`, each row also has its attempt's id and digest."""
    batches, is_judged = verdict.overlap.batches, verdict.status != "inconclusive"
    by_turn: defaultdict[int | None, list[Row]] = defaultdict(list)
    # A forbidden tool that the model asked for has a row of either kind.
    calls = {call.span_id: (row, call) for row in (*verdict.forbidden, *verdict.branches) for call in row.attempts}
    for branch, call in sorted(calls.values(), key=lambda pair: pair[1].start):
        by_turn[call.turn].append(_row_of_attempt(branch, call, attempts))
    for place, batch in enumerate(batches):
        by_turn[place] += [_gap(name, "request_dropped", n, is_judged) for name, n in Counter(batch.absent).items()]
    dropped = Counter(name for batch in batches for name in batch.absent)
    by_turn[None] += [row for branch in verdict.branches for row in _gaps(branch, dropped[branch.id], is_judged)]
    by_turn[None] += [_row_of_call("(join)", join) for join in verdict.joins]
    titles = enumerate(turn_titles(batches))
    sections = [Section(title, batches[place], by_turn[place]) for place, title in titles]
    return [section for section in (*sections, Section("in no turn", None, by_turn[None])) if section.rows]


def rows_of_group(members: Mapping[str, Sequence[SpanRecord]]) -> list[Row]:
    rows = [_row_of_call(member, call) for member, calls in members.items() for call in calls]
    return rows + [_gap(member, "never_started", 1, True) for member, calls in members.items() if not calls]


def extent(rows: Sequence[Row]) -> tuple[int, int]:
    times = [time for row in rows if row.call for time in (row.call.start, row.call.end) if time is not None]
    return min(times, default=0), max(times, default=0)


def rows_to_keep(rows: Sequence[Row], most: int | None) -> set[int]:
    """Return the places of at most so many rows, of which those that went wrong are the last to be left out."""
    return set(sorted(range(len(rows)), key=lambda place: not rows[place].wrong)[:most])


def _note(code: str) -> str:
    return _NOTES.get(code, code.replace("_", " "))


def _gap(label: str, code: str, count: int, is_wrong: bool) -> Row:
    note = _note(code) if count < 2 else f"{plural(count, 'call')} {_note(code)}"
    return Row(label, None, "missing" if is_wrong else "unowed", note, is_wrong)


def _gaps(branch: BranchRow, drawn: int, is_judged: bool) -> Iterator[Row]:
    """Yield a row for what a branch lacks, unless its calls or its `drawn` dropped requests show that already."""
    is_explained = bool(drawn) or any(call.fault or call.paused or call.end is None for call in branch.attempts)
    if not branch.required:
        if not branch.attempts and not drawn:
            yield Row(branch.id, None, "unowed", "optional")
    elif branch.absent > drawn and "request_dropped" not in branch.reasons:
        code = branch.reasons[0] if branch.status == "missing" and not branch.attempts else "never_started"
        yield _gap(branch.id, code, branch.absent - drawn, is_judged)
    elif branch.reasons and not is_explained:
        yield _gap(branch.id, branch.reasons[0], 1, is_judged)


def _row_of_call(label: str, call: AttemptRow | SpanRecord) -> Row:
    if call.end is None or call.paused:
        return Row(label, call, "running", _note("paused" if call.paused else "running"))
    if call.failed:
        return Row(label, call, "failed", "cancelled" if call.cancelled else "failed")
    return Row(label, call, "covered")


def _row_of_attempt(branch: BranchRow, call: AttemptRow, with_ids: bool) -> Row:
    _, _, kind, ending, _ = _row_of_call(branch.id, call)
    notes = [ending]
    if call.fault:
        kind = _KINDS.get(call.fault, kind if kind == "running" else "unverified")
        notes.append("" if call.fault == "failed" and call.failed else _note(call.fault))
    if call.stand_in:
        kind = "untimed" if kind == "covered" else kind
        notes.append("known only by its reply")
    if not branch.required and call.fault != "forbidden_call":
        notes.append("optional")
    if with_ids:
        notes += [f"attempt {printable(clip(call.id, 40))}", (call.digest or "")[:19]]
    is_wrong = bool(call.fault) or (kind == "running" and branch.status != "covered")
    return Row(branch.id, call, kind, ", ".join(filter(None, dict.fromkeys(notes))), is_wrong)
