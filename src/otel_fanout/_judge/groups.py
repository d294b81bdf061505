"""Which calls make up each overlap group and each batch, and what is wrong with a group's members."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import msgspec
from msgspec.structs import replace

from .._model.schema import Group
from .._model.text import listing, quote
from .._model.verdict import Batch, Finding, GroupOverlap, Overlap, Status, worst
from .ancestry import NearestAncestor, ancestor_ids
from .attempts import Attempt, is_receipt, is_success
from .keys import by_key
from .overlap import Problem, Waits, limit_problems, survey
from .requested import Requests
from .tally import Tally

_MEMBER_RULES: dict[str, tuple[Status, str]] = {
    "member_running": ("inconclusive", "has {} still running; wait for it"),
    "member_missing": ("fail", "lacks {}; run it, or take it out of `members`"),
    "member_repeated": ("fail", "saw {} run more than once; a branch that is meant to needs `authority: each`"),
    "member_failed": ("fail", "saw {} fail or be cancelled"),
    "member_unexpected": ("fail", "also holds {}; add it to `members`"),
}


class Member(msgspec.Struct, frozen=True, gc=False):
    """One piece of work in a group: a branch, or one key of it."""

    name: str
    attempts: Sequence[Attempt]
    repeats: bool = False
    """Every call of it is a call of the group."""
    retries: bool = False
    """Its later attempts are retries, so only the first is a call of the group."""
    unplanned: bool = False
    """Its key is not among the `items`, so it counts only towards `max_peak`."""


def judge_group(
    group: Group, members: Iterable[Member], skew: int, waits: Waits, unexpected: Iterable[str] = ()
) -> GroupOverlap:
    """Judge a manifest's group or a contract's."""
    calls: list[Attempt] = []
    retries: list[Attempt] = []
    wrong: dict[str, dict[str, None]] = {}
    for member in members:
        receipts = [attempt for attempt in member.attempts if is_receipt(attempt)]
        if member.unplanned:
            retries += receipts
            continue
        for code in _faults_of(member, receipts):
            wrong.setdefault(code, {})[member.name] = None
        if member.retries and len(receipts) > 1:
            first, *later = sorted(receipts, key=lambda receipt: (receipt.start, receipt.end))
            receipts = [first]
            retries += later
        calls += receipts
    if names := dict.fromkeys(unexpected):
        wrong["member_unexpected"] = names
    problems = [_member_problem(code, list(names)) for code, names in wrong.items()]
    surveyed = survey(calls, skew, waits)
    running = "member_running" in wrong
    if not running:
        problems += limit_problems(group, surveyed, survey(calls + retries, skew, waits) if retries else surveyed, skew)
    return GroupOverlap(
        *surveyed.figures,
        name=group.name,
        status="inconclusive" if running else worst([problem.status for problem in problems]),
        findings=tuple([Finding(it.code, it.branch, f"group {quote(group.name)} {it.text}") for it in problems]),
    )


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


def overlap_of(tally: Tally, requests: Requests | None) -> Overlap:
    manifest, skew = tally.manifest, tally.window.skew
    # A span around an agent is opened as early as that agent's.
    queued = ancestor_ids([each for each in tally.unmatched if each.timing.may_be_queued and each.agent], tally.records)

    def marked(attempts: Iterable[Attempt]) -> list[Attempt]:
        return [
            replace(it, timing=replace(it.timing, may_be_queued=True)) if it.id in queued else it for it in attempts
        ]

    attempts = {branch: marked(found) for branch, found in tally.attempts.items()} if queued else tally.attempts
    asked = requests.batches() if requests else ()
    batches = [marked(it for call in calls for it in call.attempts) for calls in asked]
    receipts = {each.id: each for each in chain(*batches, *attempts.values()) if is_receipt(each) and not each.refused}
    waits = _waits_of(tally, receipts)
    groups = tuple(
        [
            judge_group(group, _members(tally, group.members or manifest.terms, attempts), skew, waits)
            for group in manifest.overlap
        ]
    )
    status = worst([group.status for group in groups]) if groups else None
    overlap = Overlap(*survey(list(receipts.values()), skew, waits).figures, status, groups)
    if requests is None:
        return overlap
    turns = tuple(
        Batch(
            *survey([each for each in batch if each.id in receipts], skew, waits).figures,
            tools=tuple(call.request.tool for call in calls),
        )
        for batch, calls in zip(batches, asked, strict=True)
    )
    return replace(overlap, batches=turns, excess_ms=float(sum(turn.excess_ms for turn in turns)))


def _members(tally: Tally, branches: Iterable[str], attempts: Mapping[str, Sequence[Attempt]]) -> Iterable[Member]:
    for branch in branches:
        terms, found = tally.manifest.terms[branch], attempts.get(branch, ())
        if branch in tally.not_owed and not found:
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


def _waits_of(tally: Tally, receipts: Mapping[int, Attempt]) -> Waits:
    """The client spans that each call's body opened. A protocol's own request says nothing of its server's work."""
    waits: dict[int, list[Attempt]] = {}
    if clients := [each for each in tally.records.values() if each.timing.client and not each.traits.protocol_call]:
        above = NearestAncestor(tally.records, lambda record: record.id in receipts or record.traits.protocol_call)
        for client in clients:
            if (
                client.end is not None
                and (call := above(client))
                and not (call.traits.protocol_call and call.timing.client)
            ):
                waits.setdefault(call.id, []).append(client)
    return waits
