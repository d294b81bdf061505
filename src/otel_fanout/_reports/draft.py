"""Drafts a manifest from the trace of a good run."""

import json
import re
from collections.abc import Iterator, Sequence

from .._dialects.reading import read_record
from .._judge.judge import judge
from .._judge.tally import Tally
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.span import Span
from .._model.text import SECOND, printable, show_duration, spell_duration
from .._model.verdict import Verdict
from .._readers.traces import Trace, TraceError, Traces
from .._runs.assembly import Assembly
from .._runs.catalog import Catalog
from .._runs.replay import judge_runs
from ..attributes import MANIFEST, RUN_MANIFEST

_DEADLINES = [seconds * SECOND for seconds in (10, 30, 60, 120, 300, 900, 1800, 3600, 4 * 3600, 86_400)]


def draft(traces: Traces, name: str | None = None) -> str:
    """From the trace with the most tools and agents."""
    judge_runs(traces, Catalog())  # refuses cycles
    found = [_Run(trace) for trace in traces.by_id.values()]
    run = max(found, key=lambda run: (sum(not step.is_plain for step in run.calls), len(run.calls)), default=None)
    if run is None or not run.calls:
        raise TraceError("no span has others below it, so there is no fan-out to draft a manifest from")
    return "".join(f"{line}\n" for line in run.lines(name))


class _Run:
    def __init__(self, trace: Trace) -> None:
        self._below: dict[int | None, list[SpanRecord]] = {}
        for span in sorted(trace.values(), key=lambda span: span.start):
            self._below.setdefault(span.parent_id if span.parent_id in trace else None, []).append(read_record(span))
        tops = [span for span in trace.values() if MANIFEST in span.attributes or RUN_MANIFEST in span.attributes]
        tops = tops or [trace[step.id] for step in self._below[None]]
        self.parent: Span = max(
            tops, key=lambda span: (len(self._topmost([read_record(span)])), (span.end or 0) - span.start)
        )
        self.calls = self._branches()

    def _topmost(self, steps: list[SpanRecord], only_named: bool = False) -> list[SpanRecord]:
        """The nearest tools, agents and branches below the steps."""
        found, stack = [], [each for step in steps for each in self._below.get(step.id, ())]
        while stack:
            step = stack.pop()
            if step.branch is not None or (not only_named and (step.tool or step.agent)):
                found.append(step)
            else:
                stack += self._below.get(step.id, ())
        return sorted(found, key=lambda step: step.start)

    def _branches(self) -> list[SpanRecord]:
        level = self._topmost([read_record(self.parent)])
        # One agent that holds all the work is the lead, not a branch.
        while len({step.agent for step in level}) == 1 and level[0].agent and (inner := self._topmost(level)):
            level = inner
        calls = [each for step in level for each in (step.branch is None and self._topmost([step], True)) or [step]]
        return calls or [step for step in self._below.get(self.parent.id, ()) if step.name and step.check is None]

    def _judged(self, keys: dict[str, object]) -> tuple[Tally, Verdict]:
        """The draft so far, held against the run that it is drafted from."""
        steps = [read_record(self.parent)]
        for step in steps:
            steps += self._below.get(step.id, ())
        assembly = Assembly("", [FrozenManifest.from_data(keys)])
        for step in steps[1:]:
            assembly.add(step)
        snapshot = assembly.snapshot("success", 0)
        return Tally(snapshot), judge(snapshot)

    def lines(self, name: str | None) -> Iterator[str]:
        parent, version = self.parent, ""
        given = str(parent.attributes.get(RUN_MANIFEST) or parent.attributes.get(MANIFEST) or "{")
        if name is None and "{" not in given:
            name, _, version = given.partition("@")
        name = name or re.sub(r"[^\w.-]+", "-", parent.name).strip("-") or "run"
        took = (parent.end or parent.start) - parent.start
        deadline = next((each for each in _DEADLINES if each >= 3 * took), 3 * took // SECOND * SECOND)
        branches: dict[str, dict[str, str]] = {}
        for call in self.calls:
            id = call.branch or call.tool or call.agent or call.name
            branches.setdefault(id, {"id": id, "span": id} if call.is_plain else {"id": id})
        keys: dict[str, object] = {"name": name, "deadline": 1, "required": list(branches.values())}
        attempts = self._judged(keys)[0].attempts
        for id, calls in attempts.items():
            if len(calls) > 1:
                branches[id]["authority"] = "last_attempt" if any(call.failed for call in calls) else "each"

        yield f"# Drafted from trace {parent.trace:032x}. It says what that run did: edit it to what is owed."
        yield f"name: {_yaml(name)}"
        if version.isdecimal() and version != "1":
            yield f"version: {version}"
        yield f"deadline: {spell_duration(deadline)}  # that run took {show_duration(took)}"
        if MANIFEST not in parent.attributes and parent.name:
            yield "\n# Spans like this one are parents. Or remove it, and set fanout.manifest to the name above."
            yield f"parent: {{span: {_yaml(parent.name)}}}"
        yield "\n# Move a branch that a run may do without to `optional`, and set `optional_quorum`."
        yield "required:"
        for id, own in branches.items():
            flow = ", ".join(f"{key}: {_yaml(value)}" for key, value in own.items())
            yield f"  - {_yaml(id) if len(own) == 1 else '{' + flow + '}'}{_remark(own, attempts.get(id, []))}"
        if not all(call.digest and call.verified for calls in attempts.values() for call in calls if not call.failed):
            yield "\n# A span that succeeded counts. Remove this once attest() or verify() covers every branch."
            yield "proof: status"
        yield from self._overlap(keys, [id for id in branches if not any(call.failed for call in attempts.get(id, []))])

    def _overlap(self, keys: dict[str, object], members: list[str]) -> Iterator[str]:
        if not members:
            return
        tally, verdict = self._judged(keys | {"overlap": [{"name": "parallel", "members": members, "min_peak": 2}]})
        (group,) = verdict.overlap.groups
        if group.peak < 2:
            return
        listed = "" if len(members) == len(tally.manifest.terms) else f"members: [{', '.join(map(_yaml, members))}], "
        lines = ["overlap:", f"  - {{name: parallel, {listed}min_peak: {group.peak}}}"]
        if group.status == "pass" and not group.unproven:
            yield from (f"\n# {group.peak} calls were in progress at once.", *lines)
        else:
            yield f"\n# {group.peak} spans were open at once, but this trace cannot prove that their work was."
            yield from (f"# {line}" for line in lines)


def _remark(keys: dict[str, str], calls: Sequence[SpanRecord]) -> str:
    if keys.get("authority") == "each":
        return f"  # called {len(calls)} times; one call is enough unless you add min_calls"
    return "  # it failed in that run" if calls and max(calls, key=lambda call: call.start).failed else ""


def _yaml(text: str) -> str:
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", text) and text.lower() not in ("true", "false", "null"):
        return text
    return printable(json.dumps(text, ensure_ascii=False))
