"""A run as the judge saw it: the tree of its spans, with their roles, their content and what the expressions gave."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

from .._dialects.conversation import read_model_call
from .._judge.borrowed import Conversations
from .._judge.expression_messages import describe_problem, name_items
from .._judge.tally import Tally
from .._model.cel.hints import describe_error
from .._model.cel.program import EvaluationError, TooCostlyError
from .._model.cel.syntax import VARIABLES
from .._model.evaluated import queries_for
from .._model.expressions import TEXT, Query
from .._model.manifest import FrozenManifest
from .._model.outcomes import MESSAGES, PARENT, Outcome
from .._model.record import SpanRecord
from .._model.span import Span
from .._model.text import clip, plural, printable, quote, show_duration
from .._model.verdict import Finding, Verdict, with_item_names
from .._runs.evaluation import parent_record_of, record_of
from .._runs.places import borrowed_content, call_places, message_content, own_content
from .._runs.replay import Basis, JudgedRun
from .terminal import STYLES, Line, left_out

_WIDTH = 400
"""Content is cut after this many characters, and a list of items after `_ITEMS`, unless the whole is asked for."""
_ITEMS = 50
_DEEPEST = 30
_NO_RUN = (
    "no span is the parent of a run; give a manifest with -m whose `parent` fits one of these spans, or use --auto"
)
_Content = Mapping[str, object]


def explain_run(run: JudgedRun, basis: Basis, *, whole: bool) -> Iterator[Line]:
    tally = None if basis.snapshot is None else Tally(basis.snapshot, name_items=True)
    verdict = with_item_names(run.verdict)
    heading = f"{verdict.state} ({verdict.reason})"
    yield [(heading, STYLES[verdict.status]), (f": {printable(verdict.manifest or 'no manifest')}", "")]
    yield [(f"trace {run.trace_id or 0:032x}", "dim")]
    yield [(printable(verdict.summary), "")]
    yield from _section("Spans", _Tree(basis.spans, tally, verdict.findings, whole).lines(run.span_id))
    yield from _section("Branches", _branch_lines(verdict, tally, whole) if tally else ())
    yield from _section("Findings", map(_finding_line, verdict.findings))


def explain_trace(trace_id: int, spans: Sequence[Span], *, whole: bool) -> Iterator[Line]:
    """For a trace that has no run, its spans show what a manifest could select."""
    yield [("no run", STYLES["inconclusive"]), (f": {_NO_RUN}", "")]
    yield [(f"trace {trace_id:032x}", "dim")]
    yield from _section("Spans", _Tree(spans, None, (), whole).lines(None))


def _section(title: str, lines: Iterable[Line]) -> Iterator[Line]:
    if indented := [[("  ", ""), *line] for line in lines]:
        yield from ([], [(title, "bold")], *indented)


def _finding_line(finding: Finding) -> Line:
    place = "" if finding.span_id is None else f" (span {finding.span_id:016x})"
    return [(finding.code, "red"), (place, "dim"), (f": {printable(finding.message)}", "")]


def _branch_lines(verdict: Verdict, tally: Tally, whole: bool) -> Iterator[Line]:
    most = None if whole else _ITEMS
    for row in verdict.branches:
        owed = "required" if row.required else "not owed" if row.id in tally.not_owed else "optional"
        facts = [owed, _status_text(row.status, row.reasons), plural(len(row.attempts), "attempt")]
        if row.id in tally.terms and (count := tally.plans.of(row.id, "min_calls")):
            facts.append(f"{count.number:,} planned")
        yield [(quote(row.id), "bold"), (f": {', '.join(facts)}", "")]
        keys = list(tally.terms[row.id].items or ()) if row.id in tally.terms else []
        for key in keys[:most]:
            status = (tally.statuses[row.id].by_key or {})[key]
            yield [(f"  {name_items(tally, row.id, [key])}: {_status_text(status.gap or 'covered', status.codes)}", "")]
        yield from left_out(len(keys), most, "item")


def _status_text(status: str, reasons: Sequence[str]) -> str:
    return f"{status} ({', '.join(reasons)})" if reasons and reasons != (status,) else status


class _Tree:
    def __init__(self, spans: Sequence[Span], tally: Tally | None, findings: Iterable[Finding], whole: bool) -> None:
        self._spans = {span.id: span for span in spans}
        self._tally, self._whole = tally, whole
        self._manifest = tally.manifest if tally else None
        self._counted = tally.records if tally else {span.id: record_of(span, None) for span in spans}
        self._conversations = tally.conversations if tally else Conversations(self._counted)
        self._start = min((span.start for span in spans), default=0)
        self._codes: dict[int | None, dict[str, None]] = {}
        for finding in findings:
            self._codes.setdefault(finding.span_id, {})[finding.code] = None
        self._labels = _labels_of_plans(tally.manifest) if tally else {}

    def lines(self, parent_id: int | None) -> Iterator[Line]:
        children: dict[int | None, list[Span]] = {}
        for span in sorted(self._spans.values(), key=lambda span: (span.start, span.id), reverse=True):
            children.setdefault(span.parent_id if span.parent_id in self._spans else None, []).append(span)
        waiting = [(span, 0) for span in children.get(None, ())]
        while waiting:
            span, depth = waiting.pop()
            waiting += [(child, depth + 1) for child in children.get(span.id, ())]
            indent = "  " * min(depth, _DEEPEST)
            record = self._counted.get(span.id) or record_of(span, self._manifest)
            is_parent = span.id == parent_id
            yield [(indent, ""), *self._heading(span, record, is_parent)]
            for label, text in self._details(span, record, is_parent):
                yield [(f"{indent}  | {printable(label)}: ", "dim"), (printable(text), "")]

    def _heading(self, span: Span, record: SpanRecord, is_parent: bool) -> Line:
        facts = [*["parent"] * is_parent, *_roles(record)]
        if self._manifest and not is_parent:
            facts += _places_in_manifest(record, self._manifest)
            facts += ["outside the run's time"] * (span.id not in self._counted and span.parent_id in self._spans)
        facts += filter(None, [_ending(record)])
        took = "" if span.end is None else f" for {show_duration(span.end - span.start)}"
        return [
            (printable(clip(span.name, 120)), "bold"),
            (f"  [{', '.join(facts)}]" if facts else "", "cyan"),
            (f"  at {show_duration(span.start - self._start)}{took}, span {span.id:016x}", "dim"),
            (f"  <- {', '.join(self._codes[span.id])}" if span.id in self._codes else "", "red"),
        ]

    def _details(self, span: Span, record: SpanRecord, is_parent: bool) -> Iterator[tuple[str, str]]:
        if record.model:
            yield from self._model_details(span, record)
            return
        queries = self._queries_of(record, is_parent)
        if not (record.tool or record.agent or queries):
            return
        own = own_content(span, set(VARIABLES))
        borrowed = {}
        if record.agent or is_parent:
            borrowed = borrowed_content(self._conversations, None if is_parent else span.id, self._spans)
        for name in VARIABLES:
            if name in own:
                yield name, self._show(own[name])
            elif name in borrowed:
                origin = "first model call" if name == "args" else "last model output"
                yield f"{name}, from its {origin}", self._show(borrowed[name])
            else:
                yield name, "not recorded"
        if is_parent:
            stored = (parent_record_of(span, self._manifest).readings or {}).get(PARENT)
            yield from self._values(queries, borrowed | own, stored.outcomes if stored else {})
        else:
            yield from self._values(queries, borrowed | own, _stored_outcomes(record, queries))

    def _queries_of(self, record: SpanRecord, is_parent: bool) -> list[Query]:
        if self._manifest is None:
            return []
        if is_parent:
            return [query for query in self._manifest.parent_queries if query.kind != "when_said"]
        branch = self._manifest.branch_of(record)
        expressions = None if branch is None else self._manifest.terms[branch].expressions
        return [query for query in queries_for(record, expressions) if query.source] if expressions else []

    def _model_details(self, span: Span, record: SpanRecord) -> Iterator[tuple[str, str]]:
        call = read_model_call(span)
        places = call_places(span, call, self._manifest)
        content = message_content(span, call, set(VARIABLES))
        if "args" in content:
            yield "last user message", self._show(content["args"])
        for place in sorted(places, key=lambda place: not place.is_reply):
            found = place.read(set(VARIABLES))
            is_reply = place.is_reply
            name = "result" if is_reply else "args"
            label = f"{'reply of' if is_reply else 'asks for'} {quote(place.tool) if place.tool else 'a tool'}"
            yield label, self._show(found[name]) if name in found else f"{name} not recorded"
            if self._has_stand_ins:
                yield from self._values([it for it in place.queries if it.source and name in it.variables], found, {})
        if content.get(TEXT) != "":
            yield "output", self._show(content["result"]) if "result" in content else "not recorded"
        said = [query for query in self._labels if query.kind == "when_said"]
        stored = (record.readings or {}).get(MESSAGES)
        yield from self._values(said, {}, stored.outcomes if stored else {})

    @property
    def _has_stand_ins(self) -> bool:
        """Where tools have spans, the expressions on requests and replies count for nothing."""
        return self._tally is not None and bool(self._tally.stand_ins.sure)

    def _values(
        self, queries: Iterable[Query], content: _Content, stored: Mapping[str, Outcome]
    ) -> Iterator[tuple[str, str]]:
        for query in queries:
            label = f"{self._labels.get(query, query.kind)} `{query.source}`"
            if query.variables <= content.keys():
                yield label, self._value(query, content)
            else:
                lacking = " and ".join(sorted(query.variables - content.keys()))
                yield label, _describe(stored[query.id]) if query.id in stored else f"not run, since it needs {lacking}"

    def _value(self, query: Query, content: _Content) -> str:
        try:
            value = self._show(query.value_in(content))
        except EvaluationError as error:
            return f"error: {describe_error(error.code)} ({clip(error.detail, _WIDTH)})"
        except TooCostlyError:
            return describe_problem(Outcome(limit="cost"))
        outcome = query.ask(content)
        return f"{value}, which {describe_problem(outcome)}" if outcome and (outcome.error or outcome.limit) else value

    def _show(self, value: object) -> str:
        text = json.dumps(value, ensure_ascii=False, default=str)
        if self._whole or len(text) <= _WIDTH:
            return text
        return f"{text[:_WIDTH]}... ({len(text):,} characters; --all shows them)"


def _labels_of_plans(manifest: FrozenManifest) -> dict[Query, str]:
    return {plan.query: f"{plan.key} of {quote(id)}" for id in manifest.planned for plan in manifest.terms[id].plans}


def _roles(record: SpanRecord) -> list[str]:
    roles = {
        f"tool {quote(record.tool)}": record.tool,
        f"agent {quote(record.agent)}": record.agent,
        "model call": record.model,
        f"check of {quote(record.check)}": record.check,
        "merge": record.merge,
        "parent of an inner run": record.inner is not None,
    }
    return [role for role, applies in roles.items() if applies]


def _places_in_manifest(record: SpanRecord, manifest: FrozenManifest) -> list[str]:
    places = [f"branch {quote(branch)}" for branch in manifest.fits(record)]
    places += ["forbidden"] * bool(manifest.forbids(record))
    places += ["join"] * bool(manifest.join_index and manifest.join_index.fits(record))
    return places or ["no branch"] * bool(manifest.terms and (record.tool or record.agent))


def _ending(record: SpanRecord) -> str | None:
    endings = {
        "still running": record.end is None,
        "refused": record.refused,
        "paused": record.paused,
        "cancelled": record.cancelled,
        "failed": record.failed,
        "check failed": record.evidence.verified is False,
        "check passed": record.evidence.verified,
    }
    return next((ending for ending, applies in endings.items() if applies), record.doubt)


def _stored_outcomes(record: SpanRecord, queries: Iterable[Query]) -> dict[str, Outcome]:
    """What the application's processor found, where the span itself has no content."""
    evaluation = record.evaluation
    usual = {"key": evaluation.key, "expect": record.evidence.verified, "evidence": record.evidence.digest}
    known = [
        it for it in queries if usual.get(it.kind) is not None and (it.kind == "key" or not evaluation.content_missing)
    ]
    return {query.id: Outcome(usual[query.kind]) for query in known} | (evaluation.outcomes or {})


def _describe(outcome: Outcome) -> str:
    if outcome.error or outcome.limit:
        return describe_problem(outcome)
    if isinstance(outcome.value, tuple):
        return json.dumps(outcome.texts) if outcome.texts else f"{plural(len(outcome.value), 'item')}, as digests"
    return outcome.value if isinstance(outcome.value, str) else json.dumps(outcome.value)
