"""The phrases that the text, Markdown and HTML reports share."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .._model.text import MS, plural, quote, show_duration
from .._model.verdict import Batch, State, Status, Verdict
from .summary import BranchSummary, ManifestSummary

COLUMNS = ("Branch", "Runs", "Missing", "Failed", "Unverified", "Conflicting", "p50", "p95")
_MOST_NAMED = 5


class Highlight(NamedTuple):
    label: str
    text: str
    status: Status


def highlights(summary: ManifestSummary) -> Iterator[Highlight]:
    """What a reader should know first about one manifest's runs."""
    if never_ran := _in_runs({branch.id: branch.never_ran for branch in summary.branches}):
        yield Highlight("Never ran", never_ran, "fail")
    if papered_over := _in_runs({branch.id: branch.papered_over for branch in summary.branches}):
        yield Highlight("Papered over", f"the parent reported success after a failure of {papered_over}", "fail")
    if summary.overlap_failed:
        yield Highlight("Overlap", f"a group failed in {plural(summary.overlap_failed, 'run')}", "fail")
    if _is_worth_saving(summary):
        text = f"running the calls at once could save up to {show_ms(summary.excess_ms)} of {show_ms(summary.total_ms)}"
        if summary.serial_batches:
            text += f"; {summary.serial_batches:,} of {plural(summary.batches, 'batch')} ran one by one"
        yield Highlight("Serial work", text, "inconclusive")
    if unread := summary.reasons.get("content_unavailable"):
        text = f"{plural(unread, 'run')} could not be checked in full; record the content of model and tool calls"
        yield Highlight("No content", text, "inconclusive")
    if summary.overlap_unproven:
        runs = plural(summary.overlap_unproven, "run")
        text = f"in {runs} the spans do not prove that the work overlapped, so more of it may be serial"
        yield Highlight("Unproven", text, "inconclusive")


def _is_worth_saving(summary: ManifestSummary) -> bool:
    """Calls that are started together still start a moment apart."""
    return bool(summary.serial_batches) or summary.excess_ms > 0.05 * summary.total_ms > 0


def _in_runs(counts: Mapping[str, int]) -> str:
    found = sorted((id for id in counts if counts[id]), key=lambda id: -counts[id])
    named = ", ".join(f"{quote(id)} in {plural(counts[id], 'run')}" for id in found[:_MOST_NAMED])
    return named if len(found) <= _MOST_NAMED else f"{named} and {len(found) - _MOST_NAMED:,} more"


def branch_cells(branch: BranchSummary) -> list[str]:
    """The figures under `COLUMNS`, after the branch's id."""
    counts = branch.runs, branch.missing, branch.failed, branch.unverified, branch.conflicting
    return [*(f"{count:,}" if count else "-" for count in counts), show_ms(branch.p50_ms), show_ms(branch.p95_ms)]


def counted(counts: Mapping[str, int], noun: str) -> str:
    """Such as `3 runs: 2 complete, 1 waiting`."""
    return f"{plural(sum(counts.values()), noun)}: {', '.join(f'{n:,} {value}' for value, n in counts.items())}"


def qualifier(verdict: Verdict) -> str:
    """What goes with a run's state: its reason, or how a complete run's overlap fell short."""
    if verdict.state is not State.COMPLETE:
        return verdict.reason
    return "" if verdict.status == "pass" else f"overlap {verdict.status}"


def describe_batches(batches: tuple[Batch, ...]) -> Iterator[str]:
    """A sentence for each turn whose calls lost time by not running together."""
    for number, batch in enumerate(batches, 1):
        if batch.serial_cause:
            how = "one by one" if batch.peak <= 1 else f"at most {batch.peak:,} at a time"
            yield (
                f"batch {number:,}: the model asked for {len(batch.tools):,} calls at once, and calls ran {how}; "
                f"up to {show_ms(batch.excess_ms)} of {show_ms(batch.group_ms)} could be saved"
            )


def show_ms(milliseconds: float | None) -> str:
    return "-" if milliseconds is None else show_duration(milliseconds * MS)


def show_share(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"
