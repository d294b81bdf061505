"""Overlap alone: spans that name their group and member, held against a contract."""

import msgspec

from .._dialects.reading import read_record
from .._judge.groups import Member, judge_group
from .._model.record import SpanRecord
from .._model.schema import Contract, nanos_of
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


def judge_contract(traces: Traces, contract: Contract) -> list[JudgedGroup]:
    seen: dict[str, dict[int | None, Members]] = {}
    for trace in traces.by_id.values():
        for span in trace.values():
            if (name := span.attributes.get(GROUP_NAME)) is not None:
                member = attribute_text(span.attributes.get(GROUP_MEMBER, "(no fanout.group.member)"))
                seen.setdefault(attribute_text(name), {}).setdefault(span.trace, {}).setdefault(member, []).append(
                    read_record(span)
                )
    skew = nanos_of("max_clock_skew", contract.max_clock_skew, 0)
    judged = []
    for group in contract.groups:
        listed = dict.fromkeys(group.members or ())
        for trace_id, members in _occasions(seen.pop(group.name, {})).items():
            extra = sorted(members.keys() - listed.keys())
            overlap = judge_group(group, [Member(it, members.get(it, ())) for it in listed], skew, extra)
            judged.append(
                JudgedGroup(trace_id, overlap, {member: members.get(member, []) for member in (*listed, *extra)})
            )
    for name in () if contract.allow_unlisted_groups else sorted(seen):
        message = f"group {quote(name)} is not in the contract; list it, or set allow_unlisted_groups"
        judged.append(
            JudgedGroup(
                None, GroupOverlap(name=name, status="fail", findings=(Finding("group_unlisted", None, message),)), {}
            )
        )
    return judged


def _occasions(by_trace: dict[int | None, Members]) -> dict[int | None, Members]:
    """Each trace is judged apart. Calls without any parent have a trace each, and form one group unless they repeat."""
    pooled = {member: records for members in by_trace.values() for member, records in members.items()}
    have_parents = any(record.parent_id for records in pooled.values() for record in records)
    if len(by_trace) == 1 or have_parents or len(pooled) < sum(map(len, by_trace.values())):
        return by_trace
    return {None: pooled}
