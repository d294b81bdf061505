"""How `allows` finds the call that it is asked about, and marks one that it turns down."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from ... import attributes as wire
from ..._dialects.content import ARGUMENTS
from ..._dialects.payloads import copy_as_data
from ..._dialects.table import OPERATION, TOOL_NAME, TOOL_OPERATION
from ..._faults import log_fault
from ..._judge.order import permission
from ..._judge.tally import Tally
from ..._model.manifest import FrozenManifest
from ..._model.record import SpanRecord
from ..._model.span import Span
from ..._model.text import quote
from ..._model.verdict import Finding, Permission
from ..._runs.evaluation import record_of
from ..state.lifecycle import COLLECTING
from ..state.open_span import OpenSpan
from ..state.run import NOT_RECORDING, Run
from ..tracking.tree import node_of
from .current import current_span, start_span

_IMAGINED = -1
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
        imagined = _imagined_call(run.assembly.manifests[-1], name, args, run.now())
        if any(member.is_allowed for member in call):
            # It has gone ahead, so a question about another key is about a further call.
            if imagined.evaluation.key in (None, *(record.evaluation.key for record in _records(run, call))):
                return Permission()
            call = []
        return _ask_inside(run, call, name, args) if call else _ask_before(run, imagined, name)
    except Exception:
        return _refused(log_fault("judging a call"))


def _refused(problem: Finding) -> Permission:
    return Permission(problem.code, problem.message)


def _enclosing_call(run: Run, name: str) -> list[OpenSpan]:
    """The open spans around the caller that are a call of this branch or tool."""
    manifest, call = run.assembly.manifest, []
    id = node.id if (node := node_of(current_span())) is not None else None
    while id is not None and (member := run.spans.open.get(id)) and (record := run.spans.running_record(id)):
        if name in (record.tool, record.agent, record.branch, manifest and manifest.branch_of(record)):
            call.append(member)
        id = record.parent_id
    return call


def _records(run: Run, call: Sequence[OpenSpan]) -> list[SpanRecord]:
    return [record for member in call if (record := run.spans.running_record(member.id))]


def _imagined_call(manifest: FrozenManifest, name: str, args: object, now: int) -> SpanRecord:
    attributes: dict[str, object] = {OPERATION: TOOL_OPERATION, TOOL_NAME: name}
    if name in manifest.terms:
        attributes[wire.BRANCH_ID] = name
    if args is not None:
        attributes[ARGUMENTS] = copy_as_data(args)
    return record_of(Span(0, _IMAGINED, None, name, "", now, None, False, attributes), manifest)


def _ask_before(run: Run, imagined: SpanRecord, name: str) -> Permission:
    manifest = run.assembly.manifests[-1]
    # A tool that the manifest does not name breaks no rule, but a slip of the pen must not open a gate.
    if not (manifest.fits(imagined) or manifest.forbids(imagined)):
        from difflib import get_close_matches

        ruled = [id for id, terms in manifest.terms.items() if terms.after or terms.max_calls]
        if close := get_close_matches(name[:100], ruled[:1000], 1, 0.8):
            return Permission("unknown_branch", f"{quote(name)} is no branch; did you mean {quote(close[0])}?")
    answer = _decide(run, [imagined], name)
    if not answer and _was_requested(run, name):
        # The model will get a reply, which must not be taken for a sign that the call ran.
        start_span(f"refused {name}", {wire.BRANCH_ID: name, wire.ATTEMPT_REFUSED: True}).end()
    return answer


def _was_requested(run: Run, name: str) -> bool:
    return any(request.tool == name for record in run.assembly.records() for request in record.requests or ())


def _ask_inside(run: Run, call: Sequence[OpenSpan], name: str, args: object) -> Permission:
    for member in call:
        member.erase(wire.ATTEMPT_REFUSED)
        if args is not None:
            member.hand_over(ARGUMENTS, copy_as_data(args))
    if run.ledger.shared and run.journal is not None:
        # Of two processes that ask at once, one must see the other. So this call is on record before it looks.
        run.spans.store_running(_records(run, call))
        if trouble := run.sync():
            return _marked(call, _refused(trouble[0]))
    with run.deciding:
        return _marked(call, _decide(run, _records(run, call), name))


def _decide(run: Run, call: Sequence[SpanRecord], name: str) -> Permission:
    snapshot = run.snapshot("open", run.now())
    manifest = snapshot.manifests[-1]
    terms = [manifest.terms[branch] for record in call if (branch := manifest.branch_of(record)) is not None]
    if any(each.keyed and (each.after or each.max_calls) for each in terms) and not any(
        it.evaluation.key for it in call
    ):
        message = f"the key of this call of {quote(name)} is not known; pass allows() the arguments that `key` reads"
        return Permission("content_unavailable", message)
    own = {record.id: record for record in call}
    return permission(Tally(replace(snapshot, records={**snapshot.records, **own})), own)


def _marked(call: Sequence[OpenSpan], answer: Permission) -> Permission:
    """A call that was allowed once has done its work, and stays a call."""
    if not any(member.is_allowed for member in call):
        for member in call:
            member.is_allowed = bool(answer)
            member.write({} if answer else {wire.ATTEMPT_REFUSED: True})
    return answer
