"""Which calls make up each overlap group, and whether the group keeps its limits."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from .._model.schema import Group
from .._model.text import listing, quote
from .._model.verdict import Finding, GroupOverlap, Status, worst
from .attempts import Attempt, is_receipt, is_success
from .group_limits import Problem, limit_problems
from .keys import by_key
from .meter import Measured, Meter
from .tally import Tally
from .timed_calls import TimedCalls, TimedTurn

_MEMBER_RULES: dict[str, tuple[Status, str]] = {
    "member_running": ("inconclusive", "has {} still running; wait for it"),
    "member_missing": ("fail", "lacks {}; run it, or take it out of `members`"),
    "member_repeated": ("fail", "saw {} run more than once; a branch that is meant to needs `authority: each`"),
    "member_failed": ("fail", "saw {} fail or be cancelled"),
    "member_unexpected": ("fail", "also holds {}; add it to `members`"),
}
_TURN_UNKNOWN = Problem(
    "inconclusive",
    "overlap_unmeasured",
    None,
    "has `per: turn`, and a call of it follows no model span; trace the model's calls, or leave out `per`",
)


class Member(msgspec.Struct, frozen=True, gc=False):
    """One piece of work in a group: a branch, or one key of it."""

    name: str
    attempts: Sequence[Attempt]
    repeats: bool = False
    """Every attempt of the member is a call of the group."""
    retries: bool = False
    """The later attempts are retries, so only the first is a call of the group."""
    unplanned: bool = False
    """The member's key is not among the `items`, so it counts only towards `max_peak`."""


def judge_groups(tally: Tally, calls: TimedCalls, meter: Meter) -> tuple[tuple[GroupOverlap, ...], list[Measured]]:
    """Judge the groups of a run's manifest. Also return the sets of calls that were measured for them."""
    groups, parts = [], []
    for group in tally.manifest.overlap:
        members = _Members(_members(tally, group.members or tally.manifest.terms, calls))
        overlap, measured = _judge(group, members, meter, calls.turns if group.per else None)
        groups.append(overlap)
        parts += measured
    return tuple(groups), parts


def judge_group(group: Group, members: Iterable[Member], skew: int, unexpected: Iterable[str] = ()) -> GroupOverlap:
    """Judge a group of a contract, which knows nothing of the run around its members."""
    return _judge(group, _Members(members, unexpected), Meter(skew), None)[0]


class _Members:
    """The receipts of a group's members, and what is wrong with the members."""

    def __init__(self, members: Iterable[Member], unexpected: Iterable[str] = ()) -> None:
        self.calls: list[Attempt] = []
        self.retries: list[Attempt] = []
        """These count only towards `max_peak`."""
        self.wrong: dict[str, dict[str, None]] = {}
        """The names of the members that break each rule."""
        for member in members:
            self._add(member)
        if names := dict.fromkeys(unexpected):
            self.wrong["member_unexpected"] = names

    def _add(self, member: Member) -> None:
        receipts = [attempt for attempt in member.attempts if is_receipt(attempt)]
        if member.unplanned:
            self.retries += receipts
            return
        for code in _faults_of(member, receipts):
            self.wrong.setdefault(code, {})[member.name] = None
        if member.retries and len(receipts) > 1:
            first, *later = sorted(receipts, key=lambda receipt: (receipt.start, receipt.end))
            receipts = [first]
            self.retries += later
        self.calls += receipts


def _judge(
    group: Group, members: _Members, meter: Meter, turns: Sequence[TimedTurn] | None
) -> tuple[GroupOverlap, list[Measured]]:
    """With `turns`, the limits hold for each turn, and the figures are those of the first turn that breaks one."""
    sets = [members.calls] if turns is None else _by_turn(members.calls, turns)
    parts = [meter.measure(calls) for calls in sets]
    with_retries = meter.measure(members.calls + members.retries)
    problems = [_member_problem(code, list(names)) for code, names in members.wrong.items()]
    shown = max(parts, key=lambda part: part.calls, default=with_retries)
    is_running = "member_running" in members.wrong
    if not is_running and turns is not None and sum(map(len, sets)) < len(members.calls):
        problems.append(_TURN_UNKNOWN)
    for part in () if is_running else reversed(parts):
        if found := list(limit_problems(group, part, with_retries, meter.skew)):
            problems, shown = [*problems, *found], part
    findings = [Finding(it.code, it.branch, f"group {quote(group.name)} {it.text}") for it in problems]
    status = "inconclusive" if is_running else worst([problem.status for problem in problems])
    return GroupOverlap(*shown.figures, name=group.name, status=status, findings=tuple(dict.fromkeys(findings))), parts


def _by_turn(calls: Sequence[Attempt], turns: Sequence[TimedTurn]) -> list[list[Attempt]]:
    ids = {call.id for call in calls}
    in_turns = ([call for call in turn.calls if call.id in ids] for turn in turns if turn.model)
    return [own for own in in_turns if own]


def _faults_of(member: Member, receipts: Sequence[Attempt]) -> Iterable[str]:
    if len(receipts) < len(member.attempts) and any(attempt.end is None for attempt in member.attempts):
        yield "member_running"
    elif not receipts:
        yield "member_missing"
    if len(receipts) > 1 and not (member.repeats or member.retries):
        yield "member_repeated"
    if any(receipt.failed for receipt in receipts) and not (member.retries and any(map(is_success, receipts))):
        yield "member_failed"


def _member_problem(code: str, names: Sequence[str]) -> Problem:
    status, text = _MEMBER_RULES[code]
    branch = names[0] if len(names) == 1 and code != "member_unexpected" else None
    return Problem(status, code, branch, text.format(listing(names)))


def _members(tally: Tally, branches: Iterable[str], run: TimedCalls) -> Iterator[Member]:
    for branch in branches:
        terms, found = tally.terms[branch], run.timed(tally.attempts.get(branch, ()))
        may_have_no_calls = terms.min_calls == 0 or terms.items == {} or terms.plan_gap is not None
        if not found and (branch in tally.not_owed or may_have_no_calls):
            continue
        if not terms.keyed:
            yield Member(branch, found, terms.authority == "each", terms.authority in ("last_attempt", "first_success"))
            continue
        calls, keys = by_key(found, terms), tally.statuses[branch].by_key or {}
        yield from (Member(branch, calls.get(key, ()), retries=True) for key in keys)
        yield from (Member(branch, calls[key], unplanned=True) for key in calls.keys() - {None, *keys})
        running = [call for call in calls.get(None, ()) if call.end is None]
        if running or (not keys and terms.items is None):
            yield Member(branch, calls.get(None, ()), repeats=True)
