"""The helpers that put evidence on spans. Only digests leave the process, and none of them ever raises."""

import threading
from collections.abc import Iterable
from datetime import datetime

from opentelemetry import trace

from .. import attributes as wire
from .._faults import warn
from .._judge.findings import lost_evidence
from .._model.digest import digest
from .._model.text import unix_nanos
from .._model.values import read_boolean
from .._signals import raised_by_signal_handler
from . import sdk
from .current import current_span, note_fault, real, start_span
from .tree import node_of

_ABOUT_A_RESULT = (wire.EVIDENCE_DIGEST, wire.OUTCOME_VERIFIED, wire.EVIDENCE_OBSERVED_AT)


def attest(evidence: object, verified: bool | None = None, observed_at: datetime | str | int | None = None) -> None:
    """Put the digest of `evidence` and the result of its check on the current branch's span.

    Args:
        evidence: Anything that `digest` takes. None is no evidence.
        verified: The result of a check. Only a real boolean is one.
        observed_at: When the source had it, if not just now: an aware datetime, RFC 3339, or Unix nanoseconds.
    """
    try:
        span = current_span()
        if not span.is_recording():
            return
        attributes = _evidence(evidence, verified, "attest")
        if observed_at is not None:
            attributes[wire.EVIDENCE_OBSERVED_AT] = _source_time(observed_at)
        attributes[wire.REPLAY_THREAD] = threading.get_native_id()
        _put(span, attributes, new_result=evidence is not None)
    except Exception:
        note_fault("attesting")


def _put(span: trace.Span, attributes: sdk.Values, *, new_result: bool) -> None:
    node, target = node_of(span), real(span)
    if target is None:
        span.set_attributes(attributes)
        return
    if node is not None and node.heads is not None and node.run is None:
        node.heads.note(lost_evidence([target.name]))
        return
    kept = (node.kept or {}) if node is not None and node.run is not None else {}
    values = sdk.attributes_of(target)
    earlier = values.get(wire.EVIDENCE_DIGEST, kept.get(wire.EVIDENCE_DIGEST))
    # What was said of an earlier result says nothing of this one.
    if new_result and earlier not in (None, attributes.get(wire.EVIDENCE_DIGEST)):
        kept = {}
        for key in _ABOUT_A_RESULT:
            values.pop(key, None)
    if wire.OUTCOME_VERIFIED in attributes and read_boolean((kept | values).get(wire.OUTCOME_VERIFIED)) is False:
        attributes[wire.OUTCOME_VERIFIED] = False  # a failed check beats a passed one
    sdk.write(target, attributes)
    if node is not None and node.run is not None:
        node.kept = kept | attributes


def verify(branch_id: str, passed: bool, evidence: object = None) -> None:
    """Record an independent check of a branch, from anywhere in its run.

    Args:
        branch_id: The branch that was checked.
        passed: The result. Only a real boolean is one.
        evidence: What the check saw. It supplies the branch's digest; one that differs from it fails the check.
    """
    try:
        if (parent := current_span()).get_span_context().is_valid:
            attributes = _evidence(evidence, passed, "verify")
            start_span(f"check {branch_id}", {wire.CHECK_BRANCH: str(branch_id), **attributes}, parent).end()
    except Exception:
        note_fault("recording a check")


def merged(evidences: Iterable[object]) -> None:
    """Declare the results that the parent used: the very values that were attested. Several calls add up."""
    try:
        if (parent := current_span()).get_span_context().is_valid:
            digests = tuple(_digest(each, "merged") or "" for each in evidences if each is not None)
            start_span("merged", {wire.MERGED_DIGESTS: digests}, parent).end()
    except Exception:
        note_fault("recording a merge")


def _evidence(evidence: object, verified: object, helper: str) -> sdk.Values:
    attributes: sdk.Values = {}
    if evidence is not None and (hashed := _digest(evidence, helper)):
        attributes[wire.EVIDENCE_DIGEST] = hashed
    elif evidence is not None and verified is True:
        return attributes  # a pass for something that cannot be named must not go to another result
    if isinstance(verified, bool):
        attributes[wire.OUTCOME_VERIFIED] = verified
    elif verified is not None:
        warn(f"{helper}() got a {type(verified).__qualname__} where a check's result belongs; await it, or use bool()")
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
