"""The helpers that put evidence on spans. Only digests leave the process, and none of them ever raises."""

import threading
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cache

from opentelemetry import trace

from ... import _sdk as sdk
from ... import attributes as wire
from ..._dialects.envelopes import result_from
from ..._dialects.payloads import ABSENT
from ..._faults import logger, warn
from ..._judge.messages import CARRY_THE_CONTEXT, lost_evidence
from ..._model.digest import digest
from ..._model.expressions import key_digest
from ..._model.manifest import FrozenManifest
from ..._model.text import unix_nanos
from ..._model.values import read_boolean
from ..._signals import raised_by_signal_handler
from ..state.open_span import OpenSpan
from ..state.run import Run
from ..tracking.hooks import all_registries
from ..tracking.lost_context import note_failed_check
from ..tracking.tree import node_of
from .current import current_span, note_fault, open_span, run_around, sdk_span_of, start_span

_UNREADABLE = "unreadable"
"""Stands in for a check's result that is neither true nor false."""


def attest(evidence: object, verified: object = None, observed_at: datetime | str | int | None = None) -> None:
    """Put the digest of `evidence` and the result of its check on the current branch's span.

    Args:
        evidence: Anything that `digest` takes. None is no evidence.
        verified: The result of a check: a boolean passes or fails it, and any other false value fails it. A check that
            failed stands, whatever is attested later. None is no check.
        observed_at: When the source had it, if not just now: an aware datetime, RFC 3339, or Unix nanoseconds.
    """
    try:
        span = current_span()
        if not span.is_recording():
            if not span.get_span_context().is_valid:
                _without_context(None, verified is None or _read_check(verified, "attest") is True)
            return
        attributes = _evidence(evidence, None if verified is None else _read_check(verified, "attest"), "attest")
        if observed_at is not None:
            attributes[wire.EVIDENCE_OBSERVED_AT] = _source_time(observed_at)
        attributes[wire.REPLAY_THREAD] = threading.get_native_id()
        _put(span, attributes, new_result=evidence is not None)
    except Exception:
        note_fault("attesting")


def _put(span: trace.Span, attributes: sdk.AttributeDict, *, new_result: bool) -> None:
    node = node_of(span)
    if node is not None and node.own_run is not None and node.run is None:
        node.own_run.assembly.note(lost_evidence([str(getattr(span, "name", "the parent"))]))
        return
    sdk_span = sdk_span_of(span)
    if sdk_span is None:
        span.set_attributes(attributes)
        return
    target = open_span(span) or OpenSpan(sdk_span, 0, None, sdk.attributes_of(sdk_span))
    earlier = target.get(wire.OUTCOME_VERIFIED)
    # A check that an earlier result passed says nothing of this result.
    if new_result and target.get(wire.EVIDENCE_DIGEST) not in (None, attributes.get(wire.EVIDENCE_DIGEST)):
        for key in (wire.EVIDENCE_DIGEST, wire.OUTCOME_VERIFIED, wire.EVIDENCE_OBSERVED_AT):
            target.erase(key)
    if earlier is not None and not read_boolean(earlier) and attributes.get(wire.OUTCOME_VERIFIED) is not False:
        attributes[wire.OUTCOME_VERIFIED] = earlier
    target.write(attributes)
    target.note_result()


def verify(branch_id: str, passed: object, evidence: object = None) -> None:
    """Record an independent check of a branch, from anywhere in its run.

    Args:
        branch_id: The branch that was checked.
        passed: The result: a boolean passes or fails it, and any other false value fails it, None too.
        evidence: What the check saw. It supplies the branch's digest; one that differs from it fails the check.
    """
    try:
        result = _read_check(passed, "verify")
        if (parent := current_span()).get_span_context().is_valid:
            attributes = _evidence(evidence, result, "verify")
            start_span(f"check {branch_id}", {wire.CHECK_BRANCH: str(branch_id), **attributes}, parent).end()
        else:
            _without_context(str(branch_id), result is True)
    except Exception:
        note_fault("recording a check")


def merged(evidences: Iterable[object] = (), *, by_branch: Mapping[str, object] | None = None) -> None:
    """Declare the results that the parent used: the very values that were attested. Several calls add up.

    Args:
        evidences: Results of any branch.
        by_branch: Results under the ids of the branches, or the keys of a keyed branch, that they were taken for. Each
            must have come from that branch or key.
    """
    try:
        if (parent := current_span()).get_span_context().is_valid:
            run = run_around(parent)
            manifest = run.assembly.manifest if run else None
            labelled = [(_label(name, manifest), each) for name, each in (by_branch or {}).items()]
            given = [*labelled, *(("", each) for each in evidences)]
            used = [(branch, _digest_of_merged(each, run)) for branch, each in given if each is not None]
            attributes = {wire.MERGED_DIGESTS: tuple(hashed for _, hashed in used)}
            if by_branch:
                attributes[wire.MERGED_BRANCHES] = tuple(branch for branch, _ in used)
            start_span("merged", attributes, parent).end()
    except Exception:
        note_fault("recording a merge")


def _label(name: object, manifest: FrozenManifest | None) -> str:
    """A key is content, so whatever could be one leaves the process only as its digest."""
    if manifest is not None and (str(name) in manifest.terms or not manifest.has_expressions):
        return str(name)
    return key_digest(name) or key_digest(str(name)) or ""


def _digest_of_merged(value: object, run: Run | None) -> str:
    """`expect` digests a result as plain data. For a few values, such as those with integer keys, that differs."""
    own = _digest(value, "merged") or ""
    if run is None or run.assembly.manifest is None or not run.assembly.manifest.has_expressions:
        return own
    data = result_from(value, "", with_data=True).data
    if data is ABSENT or (plain := _digest(data, "merged")) in (None, own):
        return own
    known = {record.evidence.digest for record in run.assembly.records()}
    return plain if plain and plain in known and own not in known else own


def _without_context(branch: str | None, passed: bool) -> None:
    for registry in all_registries():
        if registry.is_busy():
            _say_that_the_context_is_lost()
        if not passed:
            note_failed_check(registry, branch)


@cache
def _say_that_the_context_is_lost() -> None:
    logger.warning(
        "attest() or verify() found no span while a run was open; if it is a part of one, %s", CARRY_THE_CONTEXT
    )


def _read_check(result: object, helper: str) -> bool | str:
    try:
        if not result:
            return False
        # NumPy's and PyTorch's booleans give Python's as their item.
        if result is True or (getattr(result, "shape", None) == () and result.item() is True):  # type: ignore[attr-defined]
            return True
    except Exception:  # An array is neither true nor false.
        if raised_by_signal_handler():
            raise
    warn(f"{helper}() got a {type(result).__qualname__} where a check's result belongs; await it, or use bool()")
    return _UNREADABLE


def _evidence(evidence: object, verified: bool | str | None, helper: str) -> sdk.AttributeDict:
    attributes: sdk.AttributeDict = {}
    if evidence is not None and (hashed := _digest(evidence, helper)):
        attributes[wire.EVIDENCE_DIGEST] = hashed
    elif evidence is not None and verified is True:
        return attributes  # A pass for evidence that has no digest must not be credited to another result.
    if verified is not None:
        attributes[wire.OUTCOME_VERIFIED] = verified
    return attributes


def _digest(value: object, helper: str) -> str | None:
    try:
        return digest(value)
    except Exception as error:
        if raised_by_signal_handler():
            raise
        # Any other message could quote the value.
        problem = error if str(error).startswith("cannot digest") else f"cannot digest it ({type(error).__name__})"
        warn(f"{helper}() left out its evidence: {problem}")
        return None


def _source_time(value: object) -> int | str:
    if isinstance(value, datetime) and value.utcoffset() is not None:
        value = unix_nanos(value)
    if type(value) is int and abs(value) < 2**63:
        return value
    return value if isinstance(value, str) else f"unreadable {type(value).__name__}"
