"""The ways in which a receiver can lack spans. A run that may lack one is uncertain."""

from typing import Literal

import msgspec

from .._model.verdict import Finding

Cause = Literal["new_ledger", "downtime", "refused", "unreadable", "conflict", "given_up", "too_large", "partial"]

_MESSAGES: dict[Cause, str] = {
    "new_ledger": "the run began before the receiver first started, so spans may be lacking; check its trace as a file",
    "downtime": "no receiver could take spans for over 10 s, so some may be lacking; check the trace as a file",
    "refused": "the receiver refused a request that may have had spans of the run; its log says why",
    "unreadable": "a span of the trace could not be read; the receiver's log says why",
    "conflict": "two different spans of the trace have the same id; check how ids are made",
    "given_up": "the receiver had given up earlier spans of the run; raise --give-up",
    "too_large": "the trace is larger than a receiver keeps; check it as a file",
    "partial": "the backend gave only a part of the trace; raise its limit on the size of a trace",
}
FINDINGS: dict[Cause, Finding] = {
    cause: Finding("limit_exceeded" if cause == "too_large" else "trace_broken", None, message)
    for cause, message in _MESSAGES.items()
}


class Loss(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """Some spans of one trace are not in the ledger."""

    cause: Cause
    latest_start: int
    """No lost span started later, so a run that began later lacks none of them."""
    span_ids: tuple[int, ...] = ()
    """The lost spans, if they are known. Once they have all been sent again, nothing is lost."""
