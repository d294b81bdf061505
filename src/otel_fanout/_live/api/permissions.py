"""How `allows` finds the call that it is asked about, and marks one that it turns down."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from ... import attributes as wire
from ..._dialects.content import ARGUMENTS
from ..._dialects.payloads import copy_as_data
from ..._dialects.table import OPERATION, TOOL_NAME, TOOL_OPERATION
from ..._faults import log_fault
from ..._judge.attempts import REFUSAL_PREFIX
from ..._ledger.base import LedgerError
from ..._ledger.journal import Journal, unavailable
from ..._model.decisions import Decision
from ..._model.digest import digest
from ..._model.manifest import FrozenManifest
from ..._model.record import SpanRecord
from ..._model.span import Span
from ..._model.text import quote
from ..._model.verdict import Finding, Permission
from ..._runs.evaluation import record_of
from ..._runs.gate import Gate
from ..state.lifecycle import COLLECTING
from ..state.open_span import OpenSpan
from ..state.run import NOT_RECORDING, Run
from ..tracking.tree import node_of
from .current import current_span, start_span

_HYPOTHETICAL = -1
"""The span id of a call that has not started."""


def permission_of(run: Run | Finding | None, name: str, args: object) -> Permission:
    if not isinstance(run, Run):
        return _refused(run or NOT_RECORDING)
    try:
        problem = run.refusal or next(iter(run.sync()), None)
        if problem is None and (run.stage not in COLLECTING or not run.assembly.manifests):
            problem = NOT_RECORDING
        call = _enclosing_call(run, name := str(name))
        if problem is not None:
            return _marked(call, _refused(problem))
        run.spans.await_futures(time.time_ns())
        hypothetical = _hypothetical_call(run.assembly.manifests[-1], name, args, run.now())
        if any(span.is_allowed for span in call):
            # The call has gone ahead, so a question about another key is about a further call.
            if hypothetical.evaluation.key in (None, *(record.evaluation.key for record in _records(run, call))):
                return Permission()
            call = []
        return _ask_inside(run, call, name, args) if call else _ask_before(run, hypothetical, name)
    except Exception:
        return _refused(log_fault("judging a call"))


def _refused(problem: Finding) -> Permission:
    return Permission(problem.code, problem.message)


def _enclosing_call(run: Run, name: str) -> list[OpenSpan]:
    """Return the open spans around the caller that are a call of this branch or tool."""
    manifest, call = run.assembly.manifest, []
    id = node.id if (node := node_of(current_span())) is not None else None
    while id is not None and (span := run.spans.open.get(id)) and (record := run.spans.running_record(id)):
        if name in (record.tool, record.agent, record.branch, manifest and manifest.branch_of(record)):
            call.append(span)
        id = record.parent_id
    return call


def _records(run: Run, call: Sequence[OpenSpan]) -> list[SpanRecord]:
    return [record for span in call if (record := run.spans.running_record(span.id))]


def _hypothetical_call(manifest: FrozenManifest, name: str, args: object, now: int) -> SpanRecord:
    attributes: dict[str, object] = {OPERATION: TOOL_OPERATION, TOOL_NAME: name}
    if name in manifest.terms:
        attributes[wire.BRANCH_ID] = name
    if args is not None:
        attributes[ARGUMENTS] = copy_as_data(args)
    return record_of(Span(0, _HYPOTHETICAL, None, name, "", now, None, False, attributes), manifest)


def _ask_before(run: Run, hypothetical: SpanRecord, name: str) -> Permission:
    manifest = run.assembly.manifests[-1]
    if not (manifest.fits(hypothetical) or manifest.forbids(hypothetical)) and (
        meant := _similar_branch(manifest, name)
    ):
        # A tool that the manifest does not name breaks no rule, but a typing error must not open a gate.
        return Permission("unknown_branch", f"{quote(name)} is no branch; did you mean {quote(meant)}?")
    _, decided = run.journal.decisions_on("") if run.journal and run.ledger.shared else (0, [])
    with run.deciding:
        gate = _gate_of(run)
        answer = gate.ask_before(hypothetical, [*run.spans.running(), *decided], run.now())
        was_requested = gate.was_requested(name)
    if _lacks_its_key(manifest, [hypothetical]):
        answer = _key_unknown(name)
    if not answer and was_requested:
        # The model will get a reply, which must not be taken for a sign that the call ran.
        start_span(REFUSAL_PREFIX + name, {wire.BRANCH_ID: name, wire.ATTEMPT_REFUSED: True}).end()
    return answer


def _similar_branch(manifest: FrozenManifest, name: str) -> str | None:
    from difflib import get_close_matches

    ruled = [id for id, terms in manifest.terms.items() if terms.after or terms.max_calls]
    return next(iter(get_close_matches(name[:100], ruled[:1000], 1, 0.8)), None)


def _ask_inside(run: Run, call: Sequence[OpenSpan], name: str, args: object) -> Permission:
    for span in call:
        span.erase(wire.ATTEMPT_REFUSED)
        if args is not None:
            span.hand_over(ARGUMENTS, copy_as_data(args))
    if not (run.ledger.shared and run.journal):
        with run.deciding:
            return _marked(call, _decide(run, _records(run, call), name, ()))
    try:
        return _marked(call, _decide_with_other_processes(run, run.journal, _records(run, call), name))
    except LedgerError as error:
        return _marked(call, _refused(unavailable(error)))


def _decide_with_other_processes(run: Run, journal: Journal, call: list[SpanRecord], name: str) -> Permission:
    """`_model/decisions.py` explains how calls under `max_calls` take turns."""
    # If this process dies after it has done the work, the call must still count.
    run.spans.store_running(call)
    manifest = run.assembly.manifests[-1]
    limited = [branch for branch in map(manifest.branch_of, call) if branch and manifest.terms[branch].max_calls]
    key = next(filter(None, (span.evaluation.key for span in reversed(call))), None)
    subject = digest([limited[-1:], key])[-32:]
    while True:
        count, decided = journal.decisions_on(subject)
        answer = _decide(run, call, name, decided)
        spans = tuple(replace(span, refused=not answer) for span in call)
        if not limited or journal.decide(Decision(subject, count + 1, spans, time.time_ns())):
            return answer


def _decide(run: Run, call: Sequence[SpanRecord], name: str, decided: Sequence[SpanRecord]) -> Permission:
    """`decided` are the spans of calls in any process, marked with the answers that they have had."""
    if _lacks_its_key(run.assembly.manifests[-1], call):
        return _key_unknown(name)
    with run.deciding:
        return _gate_of(run).ask_inside(call, [*run.spans.running(), *decided], run.now())


def _gate_of(run: Run) -> Gate:
    run.call_gate = run.call_gate or Gate(run.assembly)
    return run.call_gate


def _lacks_its_key(manifest: FrozenManifest, call: Sequence[SpanRecord]) -> bool:
    terms = [manifest.terms[branch] for branch in map(manifest.branch_of, call) if branch is not None]
    needs_key = any(each.keyed and (each.after or each.max_calls) for each in terms)
    return needs_key and not any(span.evaluation.key for span in call)


def _key_unknown(name: str) -> Permission:
    message = f"the key of this call of {quote(name)} is not known; pass allows() the arguments that `key` reads"
    return Permission("content_unavailable", message)


def _marked(call: Sequence[OpenSpan], answer: Permission) -> Permission:
    """Note the answer on the call's spans. A call that was once allowed has run, so it is never marked as refused."""
    if not any(span.is_allowed for span in call):
        for span in call:
            span.is_allowed = bool(answer)
            span.write({} if answer else {wire.ATTEMPT_REFUSED: True})
    return answer
