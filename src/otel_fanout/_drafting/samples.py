"""The runs that `init` learns from: their parent spans, and the calls below them that could be branches."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from .. import attributes as wire
from .._dialects.content import with_digests
from .._dialects.message_shapes import HANDOFF_TOOLS, OUTPUT_TOOLS
from .._dialects.reading import read_record
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.span import Span
from .._model.text import split_label
from .._model.verdict import Verdict
from .._runs.catalog import Catalog
from .._runs.membership import names_a_manifest
from .._runs.replay import Basis, JudgedRun, judge_runs
from .._runs.trace_tree import TraceTree
from .._sources.traces import Trace, TraceError, Traces

_MODEL_KEYS = ("gen_ai.request.model", "gen_ai.response.model", "llm.model_name", "ai.model.id", "model_name")
_RANDOM_ID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}"
_PLUMBING = re.compile(r"__\w+__|\w+Middleware(\[.*\])?\.\w+|Runnable\w+(<.*>)?|Channel(Read|Write).*|\w+OutputParser")
"""The steps that LangChain and LangGraph add to every run."""
_EARLIER_JUDGEMENT = {wire.MANIFEST, wire.RUN_MANIFEST, wire.REPLAY_MANIFESTS, wire.STATE, wire.REASON}
_Place = tuple[int | None, int | None]
"""The trace id and the span id of a run's parent."""
_Children = Mapping[int | None, Sequence[SpanRecord]]


class Trial(NamedTuple):
    """A run as it stands under a draft."""

    verdict: Verdict
    basis: Basis


class Sample:
    """One parent span, with the spans below it."""

    def __init__(self, parent: Span, children: _Children, models: Iterable[str]) -> None:
        self.parent, self.record, self._children = parent, read_record(parent), children
        self._models = sorted(models, key=len, reverse=True)
        self.model_calls = [record for record in self._descendants() if record.model]
        self.calls = self.nearest([self.record]) or self._requested()
        given = str(parent.attributes.get(wire.RUN_MANIFEST) or parent.attributes.get(wire.MANIFEST) or "{")
        self.manifest = None if "{" in given or given == "auto" or given.startswith("auto@") else given
        """The name, or `name@version`, that the span gives. `auto` does not count, since it fits any kind of run."""
        self.kind = split_label(self.manifest)[0] if self.manifest else self.pattern(parent.name)

    def pattern(self, name: str) -> str:
        """The name with `*` for what changes from run to run: a model's id or a random one."""
        for model in self._models:
            if model in name:
                name = re.sub(rf"(?<![^\W_]){re.escape(model)}(?![^\W_])", "*", name)
        return re.sub(_RANDOM_ID, "*", name)

    def _descendants(self) -> list[SpanRecord]:
        found = list(self._children.get(self.record.id, ()))
        for record in found:
            found += self._children.get(record.id, ())
        return found

    def _requested(self) -> list[SpanRecord]:
        """Where tools have no spans, the model's requests show which were called."""
        asked = ((call, request) for call in self.model_calls for request in call.requests or ())
        return [
            SpanRecord(0, None, it.tool, call.start, call.end, tool=it.tool) for call, it in asked if it.kind == "tool"
        ]

    def nearest(self, records: Sequence[SpanRecord], only_named: bool = False) -> list[SpanRecord]:
        """The nearest tools, agents and branches below the records."""
        found, stack = [], [each for record in records for each in self._children.get(record.id, ())]
        while stack:
            record = stack.pop()
            is_work = (record.tool or record.agent) and not _is_plumbing(record)
            if record.branch is not None or (is_work and not only_named):
                found.append(record)
            else:
                stack += self._children.get(record.id, ())
        found.sort(key=lambda record: (record.start, record.name))
        # An agent whose tools have no spans is no deeper than the tools that its model asks for.
        return found or ([] if only_named or self.record in records else self._requested())

    def team(self, call: SpanRecord) -> list[SpanRecord]:
        """The agents of a tool that hands its task to several. It succeeds even if it leaves one of them out."""
        agents = [each for each in self.nearest([call]) if each.agent] if call.tool else []
        return agents if len({each.agent for each in agents}) > 1 else []

    def steps(self) -> list[SpanRecord]:
        """Return the plain spans to use if no call is recognized: those at the first level that has several."""
        first = level = self._below(self.record)
        while len(level) == 1:
            level = self._below(level[0])
        return level or first

    def _below(self, record: SpanRecord) -> list[SpanRecord]:
        below = self._children.get(record.id, ())
        return [each for each in below if each.name and each.check is None and not _is_plumbing(each)]

    def names(self) -> set[str | None]:
        return {call.branch or call.tool or call.agent for call in self.calls} or {it.name for it in self.steps()}


class Samples:
    """The most common kind of run in the traces."""

    def __init__(self, traces: Traces, progress: Callable[[str], None]) -> None:
        judge_runs(traces, Catalog())  # refuses cycles
        found = [sample for trace in traces.by_id.values() for sample in _samples_in(trace)]
        with_calls = [sample for sample in found if sample.calls]
        self.are_plain = not with_calls
        """No tool, agent or branch was recognized."""
        candidates = with_calls or [sample for sample in found if sample.steps()]
        if not candidates:
            raise TraceError("no span has others below it, so there is no fan-out to draft a manifest from")
        counts = Counter(sample.kind for sample in candidates)
        self.typical = max(candidates, key=lambda sample: (counts[sample.kind], len(sample.calls or sample.steps())))
        # A parent's name may hold a user or a route. Then the calls show that it is the same work.
        usual = set().union(*(sample.names() for sample in candidates if sample.kind == self.typical.kind))
        self.all = [it for it in found if it.kind == self.typical.kind or (not it.manifest and it.names() & usual)]
        self.has_model = any(sample.model_calls or sample.record.agent for sample in self.all)
        """Whether a model takes part, and so may choose how often a branch is called."""
        self.others = len(set(candidates) - set(self.all))
        """How many runs are of another kind."""
        self._traces, self._progress = traces, progress
        self._places = {(sample.parent.trace, sample.parent.id) for sample in self.all}

    def branches(self) -> dict[str, dict[str, object]]:
        """The keys of each branch, under its id."""
        if self.are_plain:
            names = (sample.pattern(step.name) for sample in self.all for step in sample.steps())
            return {name: {"id": name, "span": name} for name in names}
        ids = (
            each.branch or each.tool or each.agent
            for sample, calls in self._below_the_leads().items()
            for call in calls
            for each in (call.branch is None and sample.nearest([call], only_named=True)) or [call, *sample.team(call)]
        )
        return {id: {"id": id} for id in ids if id}

    def _below_the_leads(self) -> dict[Sample, list[SpanRecord]]:
        """Return each run's calls, looking inside any lead agent. A lead holds all of its run's work, so is no
        branch."""
        levels = {sample: sample.calls for sample in self.all}
        while True:
            agents = {sample: {call.agent for call in calls} for sample, calls in levels.items()}
            peers = {None, *(agent for own in agents.values() if len(own) > 1 for agent in own)}
            inner = {it: it.nearest(levels[it]) for it, own in agents.items() if own.isdisjoint(peers)}
            if not any(inner.values()):
                return levels
            levels |= inner

    def trials(self, keys: Mapping[str, object]) -> dict[_Place, Trial]:
        """Hold the runs against a draft."""
        manifest = FrozenManifest.from_data(keys)
        trials = self._judged(manifest, {wire.MANIFEST: manifest.label})
        return {place: trial for place, trial in trials.items() if place in self._places}

    def parent_selector(self, keys: Mapping[str, object]) -> dict[str, str] | None:
        """Return a selector that picks these parents and no span below them, or None if the runs need no selector."""
        if any(wire.MANIFEST in sample.parent.attributes for sample in self.all):
            return None
        selectors = list(self._selectors())
        for selector in selectors:
            manifest = FrozenManifest.from_data({**keys, "parent": selector})
            found = {place for place, it in self._judged(manifest, {}).items() if it.verdict.manifest == manifest.label}
            if found == self.trials(keys).keys():
                return selector
        return next(iter(selectors), None) if any(sample.parent.parent_id for sample in self.all) else None

    def bound_elsewhere(self, keys: Mapping[str, object]) -> int:
        """Return how many of the runs `check` would hold against a manifest that they name, and not against a draft."""
        manifest = FrozenManifest.from_data(keys)
        catalog = Catalog([manifest])
        named = (sample.parent for sample in self.all if names_a_manifest(sample.parent.attributes))
        parents = (parent for span in named for parent in TraceTree({span.id: span}, catalog).parents)
        return sum(parent.manifests[-1:] != [manifest] for parent in parents)

    def _selectors(self) -> Iterator[dict[str, str]]:
        agents = {sample.pattern(sample.record.agent or "*") for sample in self.all}
        if len(agents) == 1 and "*" not in (agent := agents.pop()):
            yield {"agent": agent}
        pattern = _common_pattern({sample.pattern(sample.parent.name) for sample in self.all})
        if pattern.strip("* "):
            yield {"span": pattern}

    def _judged(self, manifest: FrozenManifest, label: Mapping[str, str]) -> dict[_Place, Trial]:
        """Judge the runs anew, after replacing the parents' earlier manifests and verdicts by the attributes in
        `label`."""
        traces = Traces()
        traces.files = self._traces.files
        traces.by_id = {id: dict(self._traces.by_id[id]) for id in dict.fromkeys(it.parent.trace for it in self.all)}
        for parent in (sample.parent for sample in self.all):
            kept = {key: value for key, value in parent.attributes.items() if key not in _EARLIER_JUDGEMENT}
            traces.by_id[parent.trace][parent.id] = replace(parent, attributes={**kept, **label})
        trials = {}

        def keep(run: JudgedRun, basis: Basis) -> None:
            trials[run.trace_id, run.span_id] = Trial(run.verdict, basis)

        judge_runs(traces, Catalog([manifest]), self._progress, inspect=keep)
        return trials


def _is_plumbing(record: SpanRecord) -> bool:
    """Whether the span is a part of the framework or of the conversation, and no work that anybody asked for."""
    name = record.tool or record.agent or record.name
    is_output_or_handoff = OUTPUT_TOOLS.fullmatch(name) or name in HANDOFF_TOOLS or record.traits.handoff
    return bool(record.model or is_output_or_handoff or _PLUMBING.fullmatch(name))


def _common_pattern(names: Collection[str]) -> str:
    """The one name, or the words that all begin with and then `*`."""
    if len(names) == 1:
        return min(names)
    columns = zip(*(re.split(r"([\W_])", name) for name in names), strict=False)
    return "".join(column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)).rstrip("*") + "*"


def _samples_in(trace: Trace) -> list[Sample]:
    """The outermost spans that name a manifest, or else the root that has the most calls."""
    children: dict[int | None, list[SpanRecord]] = {}
    for span in sorted(trace.values(), key=lambda span: span.start):
        record = with_digests(read_record(span), span)
        children.setdefault(span.parent_id if span.parent_id in trace else None, []).append(record)
    given = (span.attributes.get(key) for span in trace.values() for key in _MODEL_KEYS)
    models = {name for model in given if isinstance(model, str) for name in (model, model.rpartition("/")[2]) if name}
    named, stack = [], list(children[None])
    while stack:
        span = trace[stack.pop().id]
        if names_a_manifest(span.attributes):
            named.append(Sample(span, children, models))
        else:
            stack += children.get(span.id, ())
    roots = (Sample(trace[record.id], children, models) for record in children[None])
    return named or [max(roots, key=lambda it: (len(it.calls), (it.parent.end or 0) - it.parent.start))]
