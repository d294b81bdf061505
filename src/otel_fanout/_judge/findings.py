"""The words of a verdict. Each message says what happened and what to change."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

from .._model import limits
from .._model.record import UNREADABLE, SpanRecord
from .._model.text import listing, plural, quote, show_duration, spell_duration
from .._model.verdict import Finding, Outcome, Overlap, State
from .ancestry import above_any
from .authority import Standing, distinct_calls
from .merge import Merge
from .states import MERGE_FELL_SHORT, UNPROVEN
from .tally import Tally

_PROOF = {
    "stale_evidence": "has evidence that was observed before the freeze; fetch it anew instead of using a cache",
    "missing_digest": "succeeded without evidence; call attest() in it or verify() after it, or set `proof: status`",
    "check_failed": "failed its check; look at what it returned",
    "missing_check": "has no check; pass verified= to attest(), call verify(), or set `proof: status`",
}


def _subject(tally: Tally, branch: str) -> str:
    return f"{'required' if tally.manifest.terms[branch].required else 'optional'} branch {quote(branch)}"


def branch_findings(tally: Tally, branch: str, standing: Standing, outcome: Outcome, hint: str) -> Iterator[Finding]:
    """`hint` goes with a branch that never started."""
    subject, required = _subject(tally, branch), tally.manifest.terms[branch].required
    if standing.clock_untrusted:
        yield Finding("clock_untrusted", branch, f"{subject} {_clock_problem(tally, branch)}")
    if standing.gap == "conflicting":
        yield Finding("conflicting_receipts", branch, f"{subject} {_conflict(tally, branch, standing)}")
    elif standing.gap == "failed":
        how = "was cancelled" if all(each.cancelled for each in standing.chosen if each.failed) else "failed"
        message = f"{subject} {how}; see its span for the cause, then retry it or fail the parent"
        yield Finding("required_failed" if required else "optional_failed", branch, message)
    elif standing.gap == "unverified":
        for code in sorted(standing.codes, key=UNPROVEN.index):
            inner = code == "check_failed" and any(each.inner is False for each in standing.chosen)
            problem = "holds an inner run that is not complete; see that run's verdict" if inner else _PROOF[code]
            yield Finding(code, branch, f"{subject} {problem}")
    elif standing.gap == "missing":
        message = f"{subject} {_absence(tally, branch, standing, outcome, hint)}"
        yield Finding("required_missing" if required else "optional_missing", branch, message)


def _absence(tally: Tally, branch: str, standing: Standing, outcome: Outcome, hint: str) -> str:
    terms, unfinished = tally.manifest.terms[branch], outcome in ("open", "suspended")
    match standing.codes[0]:
        case "running":
            return "is still running" if unfinished else "was still running when the parent ended; await it"
        case "paused":
            return "is waiting for approval; resume the run with the same fanout.run.id"
        case "late":
            late = max(each.end or 0 for each in standing.chosen) - tally.window.deadline_at
            return f"finished {show_duration(late)} after the deadline; speed it up or extend the deadline"
        case "too_few_calls":
            calls = plural(distinct_calls(standing.chosen), "distinct call")
            return f"had {calls} of the {terms.min_calls} in min_calls (calls with one digest count once)"
        case "attempt_absent":
            ids = sorted(attempt.attempt_id for attempt in tally.attempts[branch])
            return f"has no attempt with the id that its authority names, only {listing(ids)}"
    selector = tally.manifest.selectors.get(branch)
    if selector and selector.tool and selector.agent:
        hint = (
            "; no span is both a tool's and an agent's, so select the caller by `attributes: {gen_ai.agent.name: ...}`"
        )
    if unfinished:
        return "has not started" + hint
    return "never started" + (hint or ("; see why it was not called, or make it optional" if terms.required else ""))


def _conflict(tally: Tally, branch: str, standing: Standing) -> str:
    count = plural(len(standing.chosen), "attempt")
    if tally.manifest.terms[branch].authority != "unique":
        return f"has {count} that tie and disagree; name one with `authority: {{attempt: ID}}` in a revision"
    if any(each.failed for each in standing.chosen):
        return (
            f"has {count}, some failed and some not; after a retry set `authority: last_attempt` (or `first_success`)"
        )
    return (
        f"has {count} with different results; set `authority: each` for a tool that is called repeatedly, "
        "`last_attempt` for a retry, or `first_success` for a hedge"
    )


def _clock_problem(tally: Tally, branch: str) -> str:
    attempts, skew = tally.attempts[branch], tally.window.skew
    if any(each.observed == UNREADABLE for each in attempts):
        return "has an unreadable observed_at; give RFC 3339 with an offset, or integer Unix nanoseconds"
    if (offset := max(abs(each.offset) for each in attempts)) > skew:
        return (
            f"ran on a clock that is {show_duration(offset)} off the ledger's; synchronize it or raise max_clock_skew"
        )
    if any(each.end is not None and each.end < each.start for each in attempts):
        return "ended before it started; the clock was set back, so run it again"
    return f"has a source time over {spell_duration(skew)} after its end; fix that clock or raise max_clock_skew"


def tree_findings(tally: Tally) -> list[Finding]:
    """Spans that could not be put where they claim to belong."""
    found = []
    if tally.misfits:
        found += [
            _misfit(*each) for each in sorted({(code, tuple(sorted(ids))) for code, ids in tally.misfits.values()})
        ]
    if "limit_exceeded" in tally.codes:
        message = f"a branch has more than the limit of {limits.ATTEMPTS_PER_BRANCH:,} attempts; split the run"
        found.append(Finding("limit_exceeded", None, message))
    if tally.below and (lost := tally.below.lost_evidence()):
        found.append(lost_evidence(sorted({step.name for step in lost})))
    return found


def _misfit(code: str, ids: tuple[str, ...]) -> Finding:
    if code == "unknown_branch":
        message = f"a span names the branch {quote(ids[0])}, which the manifest lacks; add it or correct the id"
    else:
        message = f"one span fits the branches {listing(ids)}; tell them apart by `attributes` or with branch()"
    return Finding(code, ids[0], message)


def lost_evidence(names: Sequence[str]) -> Finding:
    message = f"evidence on {listing(names)} reached no branch; put that work inside `with branch(id):`"
    return Finding("evidence_unattached", None, message)


def merge_findings(tally: Tally, merge: Merge, outcome: Outcome) -> Iterator[Finding]:
    if merge.unknown:
        message = (
            f"{plural(len(merge.unknown), 'merged result')} came from no success of this run; pass merged() the very "
            "values given to attest(), and none from an earlier round"
        )
        yield Finding("unknown_result", None, message)
    for branch in sorted(chain(*merge.at_join.lacking(tally))):
        message = f"the join started before {_subject(tally, branch)} had finished; make it wait for every path"
        yield Finding("joined_early", branch, message)
    for branch in sorted(chain(*merge.among_merged.lacking(tally))):
        message = f"a result of {_subject(tally, branch)} is not among those merged; see where results are gathered"
        yield Finding("result_dropped", branch, message)
    if merge.lacks_its_join(tally, outcome):
        yield Finding("join_missing", None, "no span that fits `join` succeeded; run that step or correct the selector")


def run_findings(tally: Tally, outcome: Outcome, expired: bool) -> Iterator[Finding]:
    manifest = tally.manifest
    if tally.optional_covered < manifest.optional_quorum:
        message = (
            f"{tally.optional_covered} of {plural(len(manifest.optional), 'optional branch')} finished with proof, "
            f"and the quorum is {manifest.optional_quorum}"
        )
        yield Finding("quorum_not_met", None, message)
    if expired:
        message = f"the deadline of {spell_duration(manifest.deadline_ns)} passed before the run was covered"
        yield Finding("deadline_expired", None, message)
    if outcome == "failure":
        yield Finding("parent_failed", None, "the parent failed, was cancelled or was lost; see its span for the cause")


def absence_hints(tally: Tally, orphans: Iterable[SpanRecord]) -> dict[str | None, str]:
    """Why a branch may seem never to have started: by branch, and under None for any other."""
    # An agent under which branches ran is their caller, not a misspelt one.
    callers = above_any(chain(*tally.attempts.values()), tally.steps)
    names = names_of(stray for stray in tally.strays.values() if stray.tool or stray.id not in callers)
    hints: dict[str | None, str] = {
        None: f"; tools and agents seen that fit no branch: {listing(names)}" if names else ""
    }
    for step in tally.too_early:
        hints[tally.manifest.branch_of(step) or ""] = (
            " after the freeze; attach the manifest before the work is dispatched"
        )
    for step in orphans:
        hints[tally.manifest.branch_of(step) or ""] = (
            " in this trace, but a span that fits it started meanwhile without a parent: the trace context was lost; "
            "submit it with contextvars.copy_context().run, use asyncio.to_thread, or open it with run.branch()"
        )
    return hints


def names_of(strays: Iterable[SpanRecord]) -> tuple[str, ...]:
    return tuple(sorted({step.tool or step.agent or "" for step in strays}))


def summarize(tally: Tally, state: State, reason: str, findings: Sequence[Finding], overlap: Overlap) -> str:
    """One sentence. `findings` has those of the deciding reason first."""
    manifest = tally.manifest
    if reason == "covered":
        required, optional = len(manifest.required), len(manifest.optional)
        sentence = _all_is_well(required, optional, tally.optional_covered, manifest.proof_label)
        if state != "complete":
            sentence += ", and the parent has yet to finish"
        elif overlap.status and (problem := overlap.finding):
            sentence += f", but {problem.message}"
    else:
        alike = [finding.branch for finding in findings if finding.code == reason]
        sentence = findings[0].message
        others = list(dict.fromkeys(branch for branch in alike[1:] if branch))
        if reason in ("deadline_expired", "parent_failed", "quorum_not_met"):
            owed = [f.branch for f in findings if f.branch and f.code in _OWED[reason == "quorum_not_met"]]
            sentence += f"; not covered: {listing(list(dict.fromkeys(owed)))}" if owed else ""
        elif others:
            what, separator, remedy = sentence.partition("; ")
            sentence = f"{what} (likewise {listing(others)}){separator}{remedy}"
        if state is State.FALSE_COMPLETE and reason not in MERGE_FELL_SHORT:
            sentence = f"the parent reported success, but {sentence}"
    if len(tally.manifests) > 1 and (revision := tally.manifest.revision):
        sentence += f" (revised to version {tally.manifest.version}, approved by {quote(revision.approved_by)})"
    return sentence


_OWED = {False: ("required_missing", "optional_missing"), True: ("optional_missing", "optional_failed", *UNPROVEN)}


@lru_cache(maxsize=256)
def _all_is_well(required: int, optional: int, optional_covered: int, proof: str) -> str:
    parts = [f"{required:,} of {required:,} required"] if required else []
    if optional:
        parts.append(f"{optional_covered:,} of {optional:,} optional")
    return f"{' and '.join(parts)} branches finished{_PROVEN_BY[proof]}"


_PROVEN_BY = {
    "verified": " with proof",
    "status": ", going by span status alone",
    "mixed": ", some going by span status alone",
}
