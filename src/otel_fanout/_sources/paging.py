"""Saved pages of an API's answer, and whether the input has all of them."""

from typing import NamedTuple


class Page(NamedTuple):
    api: str
    cursor: str | None
    """The cursor that leads to this page, if the page shows it."""
    next_cursor: str | None
    traces: frozenset[int]


def partial_traces(pages: list[Page]) -> dict[int, str]:
    """If a page is missing, any trace on the other pages of that API may have spans on it."""
    partial: dict[int, str] = {}
    for api in {page.api for page in pages}:
        own = [page for page in pages if page.api == api]
        if not _are_all_present(own):
            reason = f"{api}'s answer has a first or next page that is not in the input; give every page"
            partial |= {trace: reason for page in own for trace in page.traces}
    return partial


def _are_all_present(pages: list[Page]) -> bool:
    if all(page.cursor is not None for page in pages if page.traces):
        return {page.next_cursor for page in pages} <= {None, *(page.cursor for page in pages)}
    # These pages do not show their place, so only the lack of the last one can be seen.
    return any(page.next_cursor is None for page in pages)
