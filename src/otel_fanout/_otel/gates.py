"""Gates: questions that the application puts to a run while it goes on."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from .. import attributes as wire
from .._dialects.content import ARGUMENTS
from .._dialects.table import OPERATION, TOOL_NAME, TOOL_OPERATION
from .._faults import log_fault
from .._judge.judge import unjudged
from .._judge.order import permission
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.span import Span
from .._model.text import quote
from .._model.verdict import Finding, Permission, Verdict
from .._runs.evaluation import record_of
from .._runs.lifecycle import COLLECTING
from .current import current_span, run_around
from .observed import as_content
from .offload import awaited
from .run import Run

T = TypeVar("T")
_NOT_RECORDING = Finding(
    "not_recording",
    None,
    "no open run is being recorded here; check that a span above has a manifest, that its provider has a "
    "FanoutProcessor, that the trace context got here, and that the sampler records the trace",
)
_IMAGINED = -1
"""The span id of a call that has not started."""


def current_verdict() -> Verdict:
    """The enclosing run's verdict now: the gate before a parent finalizes. Outside a recorded run it is `uncertain`."""
    return verdict_of(_current_run())


async def acurrent_verdict() -> Verdict:
    """`current_verdict`, without blocking the event loop on a ledger."""
    run = _current_run()
    return await without_blocking(run, partial(verdict_of, run))


def allows(branch: str, args: object = None) -> Permission:
    """Whether a call would break no rule of the enclosing run. Outside a recorded run the answer is no.

    Ask inside the call, and return without doing the work if the answer is no: that attempt then counts as no call.

    Args:
        branch: A branch's id, or a tool's name.
        args: The call's arguments, for a branch with `key`. Default: those of the call that is in progress.
    """
    return permission_of(_current_run(), branch, args)


async def aallows(branch: str, args: object = None) -> Permission:
    """`allows`, without blocking the event loop on a ledger."""
    run = _current_run()
    return await without_blocking(run, partial(permission_of, run, branch, args))


async def without_blocking(run: Run | Finding | None, ask: Callable[[], T]) -> T:
    return await awaited(ask) if isinstance(run, Run) and (run.ledger.shared or run.members.futures) else ask()


def _current_run() -> Run | Finding | None:
    try:
        return run_around(current_span())
    except Exception:
        return log_fault("finding the current run")


def verdict_of(run: Run | Finding | None, run_id: str = "") -> Verdict:
    if not isinstance(run, Run):
        return unjudged(run_id, "open", run or _NOT_RECORDING)
    try:
        return run.gate() if run.stage in COLLECTING or run.refusal else unjudged(run.id, "open", _NOT_RECORDING)
    except Exception:
        return unjudged(run.id, "open", log_fault("judging a run"))


def permission_of(run: Run | Finding | None, name: str, args: object) -> Permission:
    if not isinstance(run, Run):
        return _refused(run or _NOT_RECORDING)
    try:
        if problem := run.refusal or next(iter(run.sync()), None):
            return _marked(run, _enclosing_call(run, str(name)), _refused(problem))
        if run.stage not in COLLECTING or not run.assembly.manifests:
            return _refused(_NOT_RECORDING)
        run.members.await_futures(time.time_ns())
        call = _enclosing_call(run, str(name))
        return _marked(run, call, _decide(run, str(name), args, call))
    except Exception:
        return _refused(log_fault("judging a call"))


def _refused(problem: Finding) -> Permission:
    return Permission(problem.code, problem.message)


def _enclosing_call(run: Run, name: str) -> list[int]:
    """The ids of the open spans around the caller that are a call of this branch or tool, innermost first."""
    manifest, ids = run.assembly.manifest, []
    id: int | None = current_span().get_span_context().span_id
    while id is not None and (record := run.members.peek(id)) is not None:
        if name in (record.tool, record.agent, record.branch, manifest and manifest.branch_of(record)):
            ids.append(id)
        id = record.parent_id
    return ids


def _decide(run: Run, name: str, args: object, call: list[int]) -> Permission:
    manifest = run.assembly.manifests[-1]
    for member in filter(None, map(run.members.open.get, call)):
        member.erase(wire.ATTEMPT_REFUSED)
        if args is not None:
            member.hand_over(ARGUMENTS, as_content(args))
    # Of two calls that ask at once, at least one must see the other, so this one is on record before it looks.
    if call and run.sharing is not None:
        run.members.store_running([record for record in map(run.members.peek, call) if record])
    if problem := next(iter(run.sync() if call and run.sharing else ()), None):
        return _refused(problem)
    snapshot = run.snapshot("open", run.now())
    if not call:
        imagined = _imagined_call(manifest, name, args, snapshot.now)
        snapshot, call = replace(snapshot, records={**snapshot.records, _IMAGINED: imagined}), [_IMAGINED]
        if not (manifest.fits(imagined) or manifest.forbids(imagined)):
            return Permission("unknown_branch", f"{quote(name)} is no branch of the manifest; add it or correct the id")
    records = [snapshot.records[id] for id in call if id in snapshot.records]
    terms = [manifest.terms[branch] for record in records if (branch := manifest.branch_of(record)) is not None]
    if any(each.keyed and (each.after or each.max_calls) for each in terms) and not any(it.key for it in records):
        message = f"the key of this call of {quote(name)} is not known; pass allows() the arguments that `key` reads"
        return Permission("content_unavailable", message)
    return permission(snapshot, call)


def _imagined_call(manifest: FrozenManifest, name: str, args: object, now: int) -> SpanRecord:
    attributes: dict[str, object] = {OPERATION: TOOL_OPERATION, TOOL_NAME: name}
    if name in manifest.terms:
        attributes[wire.BRANCH_ID] = name
    if args is not None:
        attributes[ARGUMENTS] = as_content(args)
    return record_of(Span(0, _IMAGINED, None, name, "", now, None, False, attributes), manifest)


def _marked(run: Run, call: list[int], answer: Permission) -> Permission:
    if not answer:
        for member in filter(None, map(run.members.open.get, call)):
            member.write({wire.ATTEMPT_REFUSED: True})
    return answer
