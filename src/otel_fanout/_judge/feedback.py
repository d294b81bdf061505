"""What is still to do, in words for a model."""

from collections.abc import Mapping

from .._model.schema import names_in
from .._model.text import listing, plural, quote
from .authority import GAPS, BranchStatus, distinct_calls
from .expression_messages import name_items, show
from .tally import Tally

_MOST = 20
_HAPPENED = {
    "never_started": "has not been called",
    "items_missing": "has not been called",
    "request_dropped": "was asked for but did not run",
    "running": "is still running",
    "paused": "is waiting for approval",
    "too_few_calls": "needs more calls",
    "plan_pending": "waits for the plan",
    "late": "finished too late",
    "failed": "failed",
    "conflicting_receipts": "gave results that disagree",
    "error_result": "returned an error",
    "output_truncated": "was cut off",
    "check_failed": "gave a result that did not pass its check",
}


def todo_and_feedback(tally: Tally, requested: Mapping[str, BranchStatus]) -> tuple[tuple[str, ...], str]:
    todo = dict.fromkeys(tally.required_gaps)
    lines = [line for branch in tally.required_gaps[: _MOST + 1] for line in _lines(tally, branch)]
    for quorum in tally.unmet_quorums:
        members = [member for member in quorum.members if member in tally.gaps]
        lines.append(f"{quorum.at_least - tally.count_covered(quorum.members)} more of {listing(members, _MOST)}")
        todo |= dict.fromkeys(members)
    for tool, status in requested.items():
        if status.gap and tool not in todo:
            todo[tool] = None
            lines.append(f"{quote(tool)} {_happened(status)}")
    if len(lines) > _MOST:
        lines[_MOST:] = [f"and more, in {plural(len(todo), 'step')} in all"]
    return tuple(todo), "\n- ".join(["The work is not finished. Still to do:", *lines]) if todo else ""


def _happened(status: BranchStatus) -> str:
    return _HAPPENED.get(status.codes[0], "gave no result with proof")


def _lines(tally: Tally, branch: str) -> list[str]:
    """A model knows the tool, which may be named otherwise than its branch."""
    terms, status = tally.terms[branch], tally.statuses[branch]
    selector = tally.manifest.selectors.get(branch)
    tools = names_in(selector.tool or selector.agent) if selector else ()
    name = quote(branch) + (f" (by calling {' or '.join(map(quote, tools))})" if set(tools) - {branch} else "")
    first = [other for other in terms.after if other in tally.gaps]
    advice = f"; call it after {listing(first)}" if first else ""

    def line(status: BranchStatus, which: str) -> str:
        expect = terms.expressions and "check_failed" in status.codes and terms.expressions.expect
        if "too_few_calls" in status.codes and tally.plans.of(branch, "min_calls"):
            made = len(status.by_key) if status.by_key is not None else distinct_calls(status.chosen)
            which += f": {made:,} of the {terms.min_calls:,} that were planned were made"
        return f"{name} {_happened(status)}{which}" + (f"; it must meet {show(expect)}" if expect else "") + advice

    alike: dict[BranchStatus, list[str]] = {}
    for key in terms.items or ():
        if status.by_key and (own := status.by_key[key]).gap:
            alike.setdefault(BranchStatus(own.gap, own.codes), []).append(key)
    worst_first = sorted(alike, key=lambda each: GAPS.index(each.gap or "missing"))
    lines = [line(each, f" for {name_items(tally, branch, alike[each], _MOST)}") for each in worst_first]
    return lines or [line(status, "")]
