"""Overlap alone: spans that name their group and member, held against a contract.

A group is judged once for each trace. But calls without any parent have a trace each, so those form one group unless a
member repeats. That can be told only from the whole input, which `check` may read in parts.
"""

from collections.abc import Iterator

import msgspec

from .._dialects.reading import read_record
from .._judge.groups import Member, judge_group
from .._model.record import SpanRecord
from .._model.schema import Contract, Group, nanos_of
from .._model.text import quote
from .._model.values import attribute_text
from .._model.verdict import Finding, GroupOverlap
from .._sources.traces import Traces
from ..attributes import GROUP_MEMBER, GROUP_NAME

Members = dict[str, list[SpanRecord]]


class JudgedGroup(msgspec.Struct):
    trace_id: int | None
    overlap: GroupOverlap
    members: Members


class Undecided(msgspec.Struct):
    """What some parts of the input leave to be judged once all of it has been seen."""

    members: dict[str, dict[int, Members]] = {}
    """By group and trace: the calls that may form one group with those of other traces."""
    judged_apart: set[str] = set()
    """The groups that are known to be judged for each trace."""
    unlisted: set[str] = set()

    def add(self, other: "Undecided") -> None:
        for name, by_trace in other.members.items():
            self.members.setdefault(name, {}).update(by_trace)
        self.judged_apart |= other.judged_apart
        self.unlisted |= other.unlisted


def judge_contract(traces: Traces, contract: Contract) -> tuple[list[JudgedGroup], Undecided]:
    """Judge the groups in some whole traces. `judge_undecided` gives the remaining ones."""
    seen = _members_in(traces)
    judged: list[JudgedGroup] = []
    undecided = Undecided()
    for group in contract.groups:
        by_trace = seen.pop(group.name, {})
        if _may_be_one_group(by_trace):
            undecided.members[group.name] = by_trace
        else:
            undecided.judged_apart.add(group.name)
            judged += (_judge(contract, group, trace, members) for trace, members in by_trace.items())
    undecided.unlisted.update(seen)
    return judged, undecided


def judge_undecided(undecided: Undecided, contract: Contract) -> Iterator[JudgedGroup]:
    for group in contract.groups:
        by_trace = undecided.members.get(group.name, {})
        if len(by_trace) > 1 and group.name not in undecided.judged_apart and _may_be_one_group(by_trace):
            pooled = {member: records for members in by_trace.values() for member, records in members.items()}
            yield _judge(contract, group, None, pooled)
        elif by_trace or group.name in undecided.judged_apart:
            yield from (_judge(contract, group, trace, members) for trace, members in by_trace.items())
        else:
            yield _judge(contract, group, None, {})
    for name in () if contract.allow_unlisted_groups else sorted(undecided.unlisted):
        message = f"group {quote(name)} is not in the contract; list it, or set allow_unlisted_groups"
        findings = (Finding("group_unlisted", None, message),)
        yield JudgedGroup(None, GroupOverlap(name=name, status="fail", findings=findings), {})


def _members_in(traces: Traces) -> dict[str, dict[int, Members]]:
    """The records of the spans that name a group, by group, trace and member."""
    seen: dict[str, dict[int, Members]] = {}
    for trace in traces.by_id.values():
        for span in trace.values():
            if (name := span.attributes.get(GROUP_NAME)) is not None:
                members = seen.setdefault(attribute_text(name), {}).setdefault(span.trace, {})
                member = attribute_text(span.attributes.get(GROUP_MEMBER, "(no fanout.group.member)"))
                members.setdefault(member, []).append(read_record(span))
    return seen


def _may_be_one_group(by_trace: dict[int, Members]) -> bool:
    """Whether no call has a parent, and no member is in two traces."""
    names = [member for members in by_trace.values() for member in members]
    records = (record for members in by_trace.values() for records in members.values() for record in records)
    return len(set(names)) == len(names) and not any(record.parent_id for record in records)


def _judge(contract: Contract, group: Group, trace: int | None, members: Members) -> JudgedGroup:
    skew = nanos_of("max_clock_skew", contract.max_clock_skew, 0)
    listed = dict.fromkeys(group.members or ())
    extra = sorted(members.keys() - listed.keys())
    overlap = judge_group(group, [Member(name, members.get(name, ())) for name in listed], skew, extra)
    return JudgedGroup(trace, overlap, {member: members.get(member, []) for member in (*listed, *extra)})
