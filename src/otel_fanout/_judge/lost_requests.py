"""A reply cannot vouch for a call if that tool's span failed meanwhile without a trace context."""

from collections.abc import Iterator

from .._model.text import quote
from .._model.verdict import Finding
from .messages import CARRY_THE_CONTEXT
from .owed import OwedWork
from .tally import Tally


def lost_requested_failures(tally: Tally) -> Iterator[Finding]:
    """The application may have hidden the error from the model, and then only the lost span shows it."""
    manifest = tally.manifest
    failures = [it for it in tally.snapshot.orphans if it.tool and it.failed and manifest.branch_of(it) is None]
    if not (failures and manifest.requested_calls):
        return
    known_only_by_reply = {
        call.request.tool
        for call, owed in OwedWork(tally).requested()
        if call.reply and not call.spans and not owed.status.gap
    }
    for failure in failures:
        if tool := next((it for it in (failure.tool, failure.traits.alias) if it in known_only_by_reply), None):
            message = (
                f"a call of {quote(tool)} failed without any trace context, and may be one that this run's model "
                f"asked for; {CARRY_THE_CONTEXT}"
            )
            yield Finding("context_lost", tool, message, failure.span_id)
