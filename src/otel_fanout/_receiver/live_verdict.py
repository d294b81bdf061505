"""Reads the verdict that a processor wrote on a parent, for a run that the receiver cannot judge again."""

from .. import attributes as wire
from .._dialects.reading import read_record
from .._judge.states import RULES, UNSEEN
from .._model.span import Span
from .._model.text import clip, printable
from .._model.values import read_integer
from .._model.verdict import Finding, GroupOverlap, Overlap, State, Verdict
from .._runs.assembly import outcome_of

_ENDINGS = {(row.state.value, reason) for row in RULES for reason in row.reasons}


def live_verdict(parent: Span) -> Verdict | None:
    """Return None if the parent's state and reason are none that this version knows."""
    said = {key: printable(clip(value, 1000)) for key, value in parent.attributes.items() if isinstance(value, str)}
    state, reason, summary = (said.get(key, "") for key in (wire.STATE, wire.REASON, wire.SUMMARY))
    if (state, reason) not in _ENDINGS:
        return None
    overlap = _overlap(said)
    own = [] if reason == "covered" else [Finding(reason, None, summary)]
    return Verdict(
        state=State(state),
        reason=reason,
        summary=summary,
        findings=(*own, *(finding for group in overlap.groups for finding in group.findings)),
        run_id=said.get(wire.RUN_ID, ""),
        outcome=outcome_of(read_record(parent), parent.attributes, ()),
        manifest=said.get(wire.RUN_MANIFEST),
        manifest_digest=said.get(wire.RUN_MANIFEST_DIGEST),
        overlap=overlap,
        unseen=reason in UNSEEN and said.get(wire.STATUS) != "fail",
        frozen_at=read_integer(parent.attributes.get(wire.REPLAY_FROZEN_AT)) or parent.start,
        judged_at=parent.end or parent.start,
    )


def _overlap(said: dict[str, str]) -> Overlap:
    for status in ("fail", "inconclusive"):
        if said.get(wire.OVERLAP_STATUS) == status:
            finding = Finding("overlap", None, said.get(wire.OVERLAP_FINDING, ""))
            return Overlap(status=status, groups=(GroupOverlap(name="", status=status, findings=(finding,)),))
    return Overlap()
