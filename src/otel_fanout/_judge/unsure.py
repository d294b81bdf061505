"""The rules on calls, in a run where some calls may or may not have been carried out."""

from collections.abc import Iterator

from .._model.text import quote
from .._model.verdict import Finding
from .order import broken_rules
from .stand_ins import AMBIGUOUS, is_error
from .tally import Tally
from .unread import remedy_for, unread_outputs


def rules_on_calls(tally: Tally) -> Iterator[Finding]:
    """A rule is broken only if it is broken whether or not the unsure calls ran."""
    manifest = tally.manifest
    if not (manifest.forbidden or manifest.rules_calls or manifest.conditional):
        return
    found = broken_rules(tally)
    if tally.stand_ins.unread:
        yield unread_outputs(tally.stand_ins.unread, ())
    unsure = [call for call in tally.stand_ins.unsure if not is_error(call)]
    if not unsure:
        yield from found
        return
    if_they_ran = Tally(tally.snapshot, assumed=unsure)
    otherwise = broken_rules(if_they_ran)
    in_both = {(it.code, it.branch) for it in found} & {(it.code, it.branch) for it in otherwise}
    yield from (finding for finding in found if (finding.code, finding.branch) in in_both)
    undecided = [it.branch for it in (*found, *otherwise) if (it.code, it.branch) not in in_both]
    for name in dict.fromkeys([*undecided, *tally.not_owed.intersection(if_they_ran.required_gaps)]):
        call = next((it for it in unsure if name in (it.tool, manifest.branch_of(it))), unsure[0])
        remedy = "give each call that runs a span" if tally.calls.are_traced else remedy_for(tally.calls.turns)
        message = (
            f"whether the rules on {quote(name or '')} were kept depends on a call of {quote(call.tool or '')} that "
            f"left no span, and may or may not have run; {remedy}"
        )
        yield Finding(AMBIGUOUS, name, message, span_id=call.span_id)
