"""The phrases that the text, Markdown and HTML reports share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from .._model.text import MS, listing, plural, quote, show_duration
from .._model.verdict import Batch, Figures, Overlap, State, Status, Verdict
from .summary import BranchSummary, Counts, ManifestSummary, SetupGap

COLUMNS = ("Branch", "Runs", "Missing", "Failed", "Unverified", "Conflicting", "p50", "p95")
GAPS_HEADING = "Gaps in the set-up"
NOT_MEASURED = "not measured"
_MOST_NAMED = 5

_SERIAL_CAUSES = {
    "one_by_one": (
        "They were probably awaited in a loop, or their bodies block the event loop; start them together, and move "
        "blocking work to a thread."
    ),
    "blocked_loop": "Their bodies blocked the event loop; await inside them, or move blocking work to a thread.",
    "limited_concurrency": "A pool, a semaphore or a concurrency setting probably held them back; raise its limit.",
    "server_queue": (
        "The MCP server probably handles one request at a time; make its tools async, and move blocking work to a "
        "thread."
    ),
}
_UNPROVEN_CAUSES = {
    "loop_blocked": "the event loop stood still while their spans were open; move blocking work to a thread",
    "overlap_unmeasured": (
        "their spans do not show when the work ran; give each call a span, trace the HTTP or model calls in it, or "
        "call install() if the application does not yet"
    ),
    "clock_skew": "they ran on hosts whose clocks may differ; lower max_clock_skew if the clocks are closer",
}


class Highlight(NamedTuple):
    label: str
    text: str
    status: Status


def highlights(summary: ManifestSummary) -> Iterator[Highlight]:
    """Yield what a reader should know first about one manifest's runs."""
    if text := _by_branch(summary.branches, lambda branch: (branch.never_ran, branch.never_ran_calls)):
        yield Highlight("Never ran", text, "fail")
    if text := _by_branch(summary.branches, lambda branch: (branch.not_retried, branch.not_retried_calls)):
        yield Highlight("Failed, not retried", text, "fail")
    if text := _by_branch(summary.branches, lambda branch: (branch.broke_rule, 0)):
        yield Highlight("Broke a rule", text, "fail")
    if summary.overlap_failed:
        yield Highlight("Overlap", f"a group failed in {plural(summary.overlap_failed, 'run')}", "fail")
    if text := _serial_work(summary):
        yield Highlight("Serial work", text, "inconclusive")


def _serial_work(counts: Counts) -> str:
    parts = []
    if counts.serial_runs:
        parts.append(
            f"calls waited for each other in {plural(counts.serial_runs, 'run')}; running them at once could save up "
            f"to {show_ms(counts.excess_ms)} of {show_ms(counts.total_ms)}"
        )
    if counts.overlap_unproven:
        runs = plural(counts.overlap_unproven, "run")
        parts.append(f"{NOT_MEASURED} in {runs}, where the spans do not prove that the work overlapped")
    return "; ".join(parts)


def _by_branch(branches: Sequence[BranchSummary], figures: Callable[[BranchSummary], tuple[int, int]]) -> str:
    """Name the branches with the most runs. `figures` gives a branch's runs, and its calls or 0."""
    found = sorted((branch for branch in branches if figures(branch)[0]), key=figures, reverse=True)
    named = ", ".join(
        f"{plural(calls, 'call') + ' of ' if calls else ''}{quote(branch.id)} in {plural(runs, 'run')}"
        for branch in found[:_MOST_NAMED]
        for runs, calls in [figures(branch)]
    )
    return named if len(found) <= _MOST_NAMED else f"{named} and {plural(len(found) - _MOST_NAMED, 'more branch')}"


def describe_gap(gap: SetupGap) -> str:
    return f"{plural(gap.runs, 'run')} could not be judged ({gap.reason}): {gap.remedy}"


def branch_cells(branch: BranchSummary) -> list[str]:
    """Return the figures under `COLUMNS`, after the branch's id."""
    counts = branch.runs, branch.missing, branch.failed, branch.unverified, branch.conflicting
    return [*(f"{count:,}" if count else "-" for count in counts), show_ms(branch.p50_ms), show_ms(branch.p95_ms)]


def counted(counts: Mapping[str, int], noun: str) -> str:
    """Return a phrase such as `3 runs: 2 complete, 1 waiting`."""
    return f"{plural(sum(counts.values()), noun)}: {', '.join(f'{n:,} {value}' for value, n in counts.items())}"


def outcomes(counts: Counts) -> dict[str, int]:
    """Count the failed runs by their states, and the others as `inconclusive` or `complete`."""
    failed = {state: counts.failed_states[state] for state in counts.states if state != State.COMPLETE}
    found = failed | {
        "overlap fail": counts.failed_states[State.COMPLETE],
        "inconclusive": counts.statuses["inconclusive"],
        "complete": counts.statuses["pass"],
    }
    return {outcome: count for outcome, count in found.items() if count}


def outcome_of(verdict: Verdict) -> str:
    """Return the key under which `outcomes` counts the run."""
    if verdict.status == "inconclusive":
        return "inconclusive"
    return "overlap fail" if verdict.ok and verdict.status == "fail" else verdict.state.value


def qualifier(verdict: Verdict) -> str:
    """Return what goes with a run's state: its reason, or how a complete run's overlap fell short."""
    if verdict.state is not State.COMPLETE:
        return verdict.reason
    return "" if verdict.status == "pass" else f"overlap {verdict.status}"


def turn_titles(batches: Sequence[Batch]) -> Iterator[str]:
    """Number the turns of models. Calls that follow no model span are known by their names instead."""
    number = 0
    for batch in batches:
        if batch.model_span_id is None:
            yield f"calls of {listing(dict.fromkeys(batch.tools))}"
        else:
            number += 1
            yield f"turn {number:,}"


def describe_timing(figures: Figures) -> str:
    """Say how a turn's or a group's calls lost time and what to do about it. Return nothing if they lost none."""
    if figures.unproven:
        return f"serial work is {NOT_MEASURED}, because {_UNPROVEN_CAUSES[figures.unproven]}."
    if not figures.serial_cause:
        return ""
    how = "one by one" if figures.peak <= 1 else f"at most {figures.peak:,} at a time"
    return (
        f"the calls ran {how}, and up to {show_ms(figures.excess_ms)} of {show_ms(figures.group_ms)} could be saved. "
        + _SERIAL_CAUSES[figures.serial_cause]
        + (" If one of them must wait for another, say so with `after`." if _may_be_steps(figures) else "")
    )


def _may_be_steps(figures: Figures) -> bool:
    """Calls that no model is seen to have asked for together may be steps of the code, which depend on each other."""
    return isinstance(figures, Batch) and figures.model_span_id is None and len(set(figures.tools)) > 1


def describe_serial_work(overlap: Overlap) -> Iterator[str]:
    """Yield a sentence for each serial turn or, without one, for each serial group or the first unproven turn."""
    turns = list(zip(turn_titles(overlap.batches), overlap.batches, strict=True))
    parts: list[tuple[str, Figures]] = [(title, batch) for title, batch in turns if batch.serial_cause]
    parts = parts or [(f"group {quote(group.name)}", group) for group in overlap.groups if group.serial_cause]
    parts += [(title, batch) for title, batch in turns if batch.unproven and not overlap.groups][:1]
    return (f"{title}: {describe_timing(figures)}" for title, figures in parts)


def show_ms(milliseconds: float | None) -> str:
    return "-" if milliseconds is None else show_duration(milliseconds * MS)


def show_share(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def show_shares(first: float, second: float) -> tuple[str, str]:
    """Show two different shares with as many decimals as it takes to tell them from each other, 0% and 100%."""
    shares = {first, second, 0, 1}
    digits = next((n for n in range(12) if len({f"{share:.{n}%}" for share in shares}) == len(shares)), 12)
    return f"{first:.{digits}%}", f"{second:.{digits}%}"
