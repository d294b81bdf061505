"""The words for a branch that is not covered, and a verdict's summary. Each says what happened and what to change."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from .._model.expressions import item_id
from .._model.record import BY_START, UNREADABLE
from .._model.terms import Terms
from .._model.text import listing, plural, quote, show_duration, spell_duration
from .._model.verdict import Finding, Overlap, State
from .ancestry import ancestor_ids
from .attempts import Attempt, is_receipt
from .authority import BranchStatus, assess_alone, distinct_calls
from .expression_messages import NO_CONTENT, check_problem, content_problem, name_items, plan_problem, show
from .keys import assess_branch, by_key, unreadable
from .states import MERGE_FELL_SHORT, UNPROVEN
from .tally import Tally
from .unread import remedy_for, unread_outputs

_PROOF = {
    "stale_evidence": "has evidence that was observed before the freeze; fetch it anew instead of using a cache",
    "content_unavailable": NO_CONTENT,
    "error_result": "returned an error as its result; see its span, or give it an `expect` if that result is sound",
    "output_truncated": "was cut off at the model's token limit; raise the limit, or ask for a shorter answer",
    "ending_unseen": (
        "may have ended in a way that its span does not show; check its result, call install() in the "
        "application, or see otel-fanout's log if that runs"
    ),
    "call_ambiguous": (
        "was asked for by the model but has no span, so it may have been refused, answered from a cache or never run; "
        "see the model's next input, and give each call that runs a span"
    ),
    "missing_digest": (
        "succeeded without evidence; give it an `expect`, call attest() in it or verify() after it, "
        "or set `proof: status`"
    ),
    "check_failed": "failed its check; look at what it returned",
    "missing_check": "has no check; pass verified= to attest(), call verify(), or set `proof: status`",
}


def proof_problem(code: str) -> str:
    return _PROOF[code]


def subject(tally: Tally, branch: str) -> str:
    return f"{'required' if tally.is_required(branch) else 'optional'} branch {quote(branch)}"


def _items_with(tally: Tally, branch: str, gap: str | None) -> list[str]:
    """The digests of the branch's `items` that have this gap."""
    keys = tally.statuses[branch].by_key or {}
    return [key for key in tally.terms[branch].items or () if keys[key].gap == gap]


def gap_findings(tally: Tally, branch: str, hint: str) -> Iterator[Finding]:
    """The findings of a branch that is not covered. `hint` goes with one that never started."""
    status, name = tally.statuses[branch], subject(tally, branch)
    kind = "required" if tally.is_required(branch) else "optional"
    if branch in tally.hidden:
        unread = unread_outputs(tally.stand_ins.unread, ())
        yield replace(unread, branch=branch, message=f"{name} has no span, and {unread.message}")
        return
    unknown = [value for plan in tally.terms[branch].plans if (value := tally.plans.value(plan)).gap]
    for value in unknown:
        code = f"{kind}_missing" if value.gap == "plan_pending" else value.gap or ""
        yield Finding(code, branch, f"{name} {plan_problem(value)}", value.decisive and value.decisive.span_id)
    if any(value.plan.key == "when" for value in unknown) and status.gap != "conflicting":
        return
    if unknown:
        # The rest is about the calls, as far as the plan is known. Unknown items cannot be too few.
        terms = replace(tally.terms[branch], plan_gap=None)
        terms = terms if terms.items is None else replace(terms, min_calls=0)
        status = assess_branch(tally.attempts.get(branch, ()), terms, tally.window)
    if items := _items_with(tally, branch, status.gap):
        name += f" (for {name_items(tally, branch, items)})"
    for code, problem, span_id in _problems(tally, branch, status, hint):
        yield Finding(code.format(kind), branch, f"{name} {problem}", span_id)
    if status.gap not in (None, "missing") and (absent := _surely_absent(tally, branch)):
        message = f"{subject(tally, branch)} lacks a result for {name_items(tally, branch, absent)}"
        yield Finding(f"{kind}_missing", branch, message, _span_of_plan(tally, branch, absent))


def _surely_absent(tally: Tally, branch: str) -> list[str]:
    """A call whose key could not be read may have been for any of the items that seem to have none."""
    absent = _items_with(tally, branch, "missing")
    return absent if absent and len(absent) > len(_calls_for_any_key(tally, branch)) else []


def _calls_for_any_key(tally: Tally, branch: str) -> list[Attempt]:
    terms = tally.terms[branch]
    return unreadable(by_key(tally.attempts.get(branch, ()), terms).get(None, ()), terms)


def _problems(tally: Tally, branch: str, status: BranchStatus, hint: str) -> Iterator[tuple[str, str, int | None]]:
    """Yield each code, with `{}` for required or optional, the words after the branch's name, and the span."""
    if status.gap == "conflicting":
        status = next((each for each in (status.by_key or {}).values() if each.gap == "conflicting"), status)
        yield "conflicting_receipts", _conflict(tally, branch, status), latest_span(status.chosen)
    elif status.gap == "failed":
        failures = [each for each in status.chosen if each.failed]
        how = "was cancelled" if all(each.cancelled for each in failures) else "failed"
        yield "{}_failed", f"{how}; see its span for the cause, then retry it or fail the parent", latest_span(failures)
    elif status.gap == "unverified":
        for code in sorted(status.codes, key=UNPROVEN.index):
            calls = _calls_lacking(tally, branch, status, code)
            problem = _lack_of_proof(calls, tally.terms[branch], code)
            if code == "ending_unseen" and tally.below and any(it.id in tally.below.without_answer for it in calls):
                problem = "went on though its last model call failed; see that call's span, or give it an `expect`"
            if code == "call_ambiguous" and not tally.calls.are_traced:
                problem += f", or record that input: {remedy_for(tally.calls.turns)}"
            yield code, problem, latest_span(calls)
    elif status.gap == "missing":
        yield "{}_missing", _absence(tally, branch, status, hint), _span_of_absence(tally, branch, status)


def latest_span(calls: Iterable[Attempt]) -> int | None:
    latest = max(calls, key=BY_START, default=None)
    return None if latest is None else latest.span_id


def _calls_lacking(tally: Tally, branch: str, status: BranchStatus, code: str) -> list[Attempt]:
    terms = tally.terms[branch]
    calls = [call for call in status.chosen if code in assess_alone(call, terms, tally.window).codes]
    if code == "content_unavailable" and terms.keyed:
        calls += _calls_for_any_key(tally, branch)
    return calls


def _span_of_absence(tally: Tally, branch: str, status: BranchStatus) -> int | None:
    """The call that is unfinished or late, or else the span that made the work owed."""
    attempts = tally.attempts.get(branch, ())
    if status.codes[0] in ("running", "paused"):
        return latest_span(call for call in attempts if not is_receipt(call))
    if status.codes[0] == "late":
        return latest_span(call for call in status.chosen if (call.end or 0) > tally.window.deadline_at)
    when = tally.terms[branch].when
    return _span_of_plan(tally, branch, _items_with(tally, branch, "missing")) or latest_span(
        tally.attempts.get(when or "", ())
    )


def _span_of_plan(tally: Tally, branch: str, keys: Sequence[str]) -> int | None:
    if keys and (planned := tally.plans.of(branch, "items")):
        return planned.items[item_id(keys[0])].statement.span_id
    statements = (tally.plans.value(plan).decisive for plan in tally.terms[branch].plans)
    return next((statement.span_id for statement in statements if statement), None)


def _lack_of_proof(calls: Sequence[Attempt], terms: Terms, code: str) -> str:
    if code == "content_unavailable":
        return content_problem(calls, terms)
    if code == "check_failed" and any(each.inner is False for each in calls):
        return "holds an inner run that is not complete; see that run's verdict"
    if code == "check_failed":
        return check_problem(calls, terms) or _PROOF[code]
    if code == "missing_check" and any(each.evidence.unreadable_check for each in calls):
        return "has a check that is neither true nor false; await it, or pass it through bool()"
    return _PROOF[code]


def _absence(tally: Tally, branch: str, status: BranchStatus, hint: str) -> str:
    terms, unfinished = tally.terms[branch], tally.snapshot.outcome in ("open", "suspended")
    counted = "that were planned" if tally.plans.of(branch, "min_calls") else "in min_calls"
    match status.codes[0]:
        case "running":
            return "is still running" if unfinished else "was still running when the parent ended; await it"
        case "paused":
            return "is waiting for approval; resume the run with the same fanout.run.id"
        case "late":
            late = max(each.end or 0 for each in status.chosen) - tally.window.deadline_at
            return f"finished {show_duration(late)} after the deadline; speed it up or extend the deadline"
        case "too_few_calls" if terms.keyed:
            return f"had {plural(len(status.by_key or ()), 'key')} of the {terms.min_calls:,} {counted}"
        case "too_few_calls":
            calls = plural(distinct_calls(status.chosen), "distinct call")
            return f"had {calls} of the {terms.min_calls:,} {counted} (calls with one digest count once)"
        case "attempt_absent":
            ids = sorted(attempt.attempt_id for attempt in tally.attempts[branch])
            return f"has no attempt with the id that its authority names, only {listing(ids)}"
        case "items_missing":
            remedy = "or check that `key` fits the plan" if terms.plans else "or take it out of `items`"
            return "has not been called" if unfinished else f"was never called; see why, {remedy}"
    selector = tally.manifest.selectors.get(branch)
    if selector and selector.tool and selector.agent:
        hint = (
            "; no span is both a tool's and an agent's, so select the caller by `attributes: {gen_ai.agent.name: ...}`"
        )
    if unfinished:
        return "has not started" + hint
    remedy = "; see why it was not called" + ", or make it optional" * (not terms.plans)
    return f"never started{_why_owed(tally, branch)}" + (hint or remedy * terms.required)


def _why_owed(tally: Tally, branch: str) -> str:
    terms = tally.terms[branch]
    if (when := tally.plans.of(branch, "when")) and when.number:
        return f", though {show(when.plan.query)} was true"
    if tally.plans.of(branch, "min_calls"):
        return f", though {plural(terms.min_calls, 'call')} had been planned"
    return f", though {quote(terms.when)} was called" if terms.when and tally.is_required(branch) else ""


def _conflict(tally: Tally, branch: str, status: BranchStatus) -> str:
    count = plural(len(status.chosen), "attempt")
    if tally.manifest.terms[branch].authority != "unique":
        return f"has {count} that tie and disagree; name one with `authority: {{attempt: ID}}` in a revision"
    if sum(not each.failed for each in status.chosen) == 1:
        return (
            f"has {count}, some failed and some not; after a retry set `authority: last_attempt` (or `first_success`)"
        )
    return f"has {count} with different results; {REPEATS}, or `first_success` for a hedge"


REPEATS = (
    "if it must run only once, see what the others did and set `max_calls: 1`; for a tool that is called repeatedly "
    "set `authority: each` or a `key`"
)


def clock_problem(tally: Tally, branch: str) -> str:
    attempts, skew = tally.attempts[branch], tally.window.skew
    if any(each.evidence.observed == UNREADABLE for each in attempts):
        return "has an unreadable observed_at; give RFC 3339 with an offset, or integer Unix nanoseconds"
    if (offset := max(abs(each.timing.offset) for each in attempts)) > skew:
        return (
            f"ran on a clock that is {show_duration(offset)} off the ledger's; synchronize it or raise max_clock_skew"
        )
    if any(each.end is not None and each.end < each.start for each in attempts):
        return "ended before it started; the clock was set back, so run it again"
    return f"has a source time over {spell_duration(skew)} after its end; fix that clock or raise max_clock_skew"


CARRY_THE_CONTEXT = "submit it with contextvars.copy_context().run, use asyncio.to_thread, or open it with run.branch()"


def absence_hints(tally: Tally) -> dict[str | None, str]:
    """Say why a branch may seem never to have started. The hint under None is for any branch without its own."""
    hints: dict[str | None, str] = {None: _what_was_seen(tally)}
    for record in tally.snapshot.too_early:
        hints[tally.manifest.branch_of(record) or ""] = (
            " after the freeze; attach the manifest before the work is dispatched"
        )
    for record in tally.snapshot.orphans:
        hints[tally.manifest.branch_of(record) or ""] = (
            " in this trace, but a span that fits it started meanwhile without a parent: the trace context was lost; "
            + CARRY_THE_CONTEXT
        )
    return hints


def _what_was_seen(tally: Tally) -> str:
    if not (tally.spans or tally.unmatched or tally.misfits) and tally.snapshot.outcome in ("success", "failure"):
        own = [each for each in tally.records.values() if each.check is None and each.merge is None]
        names = sorted({record.name for record in own} - {""})
        seen = f"its spans are {listing(names, 8)}" if names else "it has no spans"
        return (
            f"; no tool or agent was recognized in this run ({seen}), so if one did run, switch on the framework's "
            "tracing, select it with `span:`, use branch(), or give the process that ran it the same ledger"
        )
    # An agent under which branches ran is their caller, not a misspelt one.
    callers = ancestor_ids((each for spans in tally.spans.values() for each in spans), tally.records)
    others = [each for each in tally.unmatched if each.end is not None and (each.tool or each.id not in callers)]
    names = sorted({record.tool or record.agent or "" for record in others})
    return f"; tools and agents seen that fit no branch: {listing(names)}" if names else ""


def lost_evidence(names: Sequence[str]) -> Finding:
    message = f"evidence on {listing(names)} reached no branch; put that work inside `with branch(id):`"
    return Finding("evidence_unattached", None, message)


def summarize(
    tally: Tally, state: State, reason: str, findings: Sequence[Finding], overlap: Overlap, requested: int | None
) -> str:
    """One sentence. `findings` has those of the deciding reason first, and `requested` counts the model's calls."""
    if reason == "covered":
        sentence = _what_finished(tally, requested)
        if state != "complete":
            sentence += ", and the parent has yet to finish"
        elif problem := overlap.finding:
            sentence += f", but {problem.message}"
    else:
        sentence = findings[0].message
        alike = dict.fromkeys(finding.branch for finding in findings if _is_like(finding, findings[0]))
        if reason in ("deadline_expired", "parent_failed", "quorum_not_met"):
            owed = [f.branch for f in findings if f.branch and f.code in _OWED[reason == "quorum_not_met"]]
            sentence += f"; not covered: {listing(list(dict.fromkeys(owed)))}" if owed else ""
        elif others := [branch for branch in list(alike)[1:] if branch]:
            what, separator, remedy = sentence.partition("; ")
            sentence = f"{what} (likewise {listing(others)}){separator}{remedy}"
        if state is State.FALSE_COMPLETE and reason not in MERGE_FELL_SHORT:
            sentence = f"the parent reported success, but {sentence}"
    if len(tally.snapshot.manifests) > 1 and (revision := tally.manifest.revision):
        sentence += f" (revised to version {tally.manifest.version}, approved by {quote(revision.approved_by)})"
    return sentence


def _is_like(finding: Finding, first: Finding) -> bool:
    """Calls are ambiguous for many causes, and the advice for one, such as to ignore it, could hide another's fault."""
    has_its_advice = finding.message.partition("; ")[2] == first.message.partition("; ")[2]
    return finding.code == first.code and (has_its_advice or first.code != "call_ambiguous")


_OWED = {
    False: ("required_missing", "optional_missing", "request_dropped"),
    True: ("optional_missing", "optional_failed", *UNPROVEN),
}
_PROVEN_BY = {
    "verified": " with proof",
    "status": ", going by span status alone",
    "mixed": ", some going by span status alone",
}


def _what_finished(tally: Tally, requested: int | None) -> str:
    manifest = tally.manifest
    required = tally.count_required()
    counts = [f"{required:,} of {required:,} required"] if required else []
    if manifest.optional:
        counts.append(f"{tally.count_covered(manifest.optional):,} of {len(manifest.optional):,} optional")
    parts = [f"{' and '.join(counts)} branches"] if counts else []
    if requested:
        parts.append(f"the {plural(requested, 'call')} that the model asked for")
    if not parts and requested is None:
        return "nothing was owed, and no rule was broken"
    if not parts and not tally.unmatched:
        return "the model asked for no call and no tool ran, so steps that code starts are unchecked without a manifest"
    parts = parts or ["the model asked for no call, and the tools and sub-agents that ran"]
    return f"{' and '.join(parts)} finished{_PROVEN_BY[manifest.proof_label]}"
