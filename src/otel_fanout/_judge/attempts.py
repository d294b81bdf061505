"""From the spans of one branch to its attempts: wrappers are folded in, then checks are applied."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import inf

from msgspec.structs import replace

from .._model.record import SpanRecord

Attempt = SpanRecord
"""A step that is one try at a branch. Once it has ended, and unless it paused, it is a receipt."""


def take_evidence(step: SpanRecord, donor: SpanRecord) -> SpanRecord:
    """The step with the evidence that it lacks. A failed check always carries over."""
    if not donor.has_evidence:
        return step
    verified, observed = step.verified, step.observed
    # What was said of another result says nothing of this one.
    if step.digest is None or donor.digest in (None, step.digest):
        verified = donor.verified if verified is None else verified
        observed = donor.observed if observed is None else observed
    return replace(
        step,
        digest=step.digest or donor.digest,
        verified=False if donor.verified is False else verified,
        observed=observed,
        thread=donor.thread or step.thread,
    )


def attempts_of(spans: Sequence[SpanRecord], steps: Mapping[int, SpanRecord]) -> list[Attempt]:
    """The spans that wrap no other, each with what it inherits from its wrappers."""
    if len(spans) < 2:
        return list(spans)
    by_id = {span.id: span for span in spans}
    wrapper_of = _wrappers_above(by_id, steps)
    if any(span.branch is None for span in spans):
        wrapper_of |= _wrappers_beside(by_id, wrapper_of)
    folded: dict[int, SpanRecord] = {}
    wrappers = set(wrapper_of.values())
    leaves = [span for span in spans if span.id not in wrappers]
    for leaf in leaves:
        chain = [leaf.id]
        while chain[-1] not in folded and chain[-1] in wrapper_of and len(chain) <= len(spans):
            chain.append(wrapper_of[chain[-1]])
        outer = folded.setdefault(chain[-1], by_id[chain[-1]])
        for id in reversed(chain[:-1]):
            outer = folded[id] = _inherit(by_id[id], outer)
    return [folded[leaf.id] for leaf in leaves]


def _inherit(inner: SpanRecord, wrapper: SpanRecord) -> SpanRecord:
    paused = inner.paused or wrapper.paused
    failed = (inner.failed or wrapper.failed) and not paused
    ends = inner.end, wrapper.end
    return replace(
        take_evidence(inner, wrapper),
        failed=failed,
        paused=paused,
        cancelled=inner.cancelled or wrapper.cancelled,
        # A wrapper that still runs can yet fail, so only a failure settles the attempt before both have ended.
        end=inner.end if None not in ends else (inner.end or wrapper.end) if failed or paused else None,
        attempt=inner.attempt or wrapper.attempt,
        thread=inner.thread or wrapper.thread,
        inner=False if wrapper.inner is False else inner.inner,
        offset=max(inner.offset, wrapper.offset, key=abs),
    )


def _wrappers_above(spans: Mapping[int, SpanRecord], steps: Mapping[int, SpanRecord]) -> dict[int, int]:
    """For each span, the nearest of the others above it."""
    earliest = min(span.start for span in spans.values())
    hosts = {span.host for span in spans.values()}
    nearest: dict[int | None, int | None] = {None: None}
    found = {}
    for span in spans.values():
        path, id = [], span.parent_id
        while id not in nearest and id not in spans:
            path.append(id)
            nearest[id] = None
            step = steps.get(id) if id is not None else None
            # On one clock, nothing above an older span can be one of these.
            id = None if step is None or (step.start < earliest and hosts == {step.host}) else step.parent_id
        wrapper = id if id in spans else nearest[id]
        nearest.update(dict.fromkeys(path, wrapper))
        if wrapper is not None:
            found[span.id] = wrapper
    return found


def _wrappers_beside(spans: Mapping[int, SpanRecord], above: Mapping[int, int]) -> dict[int, int]:
    """For each span that names its branch and has no wrapper above, the tightest selector-matched one around it."""
    named = [span for span in spans.values() if span.branch is not None and span.id not in above]
    if not named:
        return {}
    inner: defaultdict[int, list[int]] = defaultdict(list)
    for id, wrapper in above.items():
        inner[wrapper].append(id)
    below_named = [span.id for span in named]
    for id in below_named:
        below_named += inner[id]
    others = (spans[id] for id in spans.keys() - below_named)
    waiting = sorted((span for span in others if span.branch is None), key=lambda span: -span.start)
    around: list[tuple[float, int, bool, int]] = []  # tightest first; of equals, a failure
    found = {}
    for span in sorted(named, key=lambda span: span.start):
        while waiting and waiting[-1].start <= span.start:
            other = waiting.pop()
            insort(around, (_end(other) - other.start, -other.start, not other.failed, other.id))
        place = bisect_left(around, (_end(span) - span.start,))
        while place < len(around):
            other = spans[around[place][-1]]
            if _end(other) >= _end(span):
                found[span.id] = other.id
                break
            if _end(other) < span.start:
                del around[place]
            else:
                place += 1
    return found


def _end(step: SpanRecord) -> float:
    return inf if step.end is None else step.end


def is_receipt(attempt: Attempt) -> bool:
    return attempt.end is not None and not attempt.paused


def is_success(attempt: Attempt) -> bool:
    return is_receipt(attempt) and not attempt.failed


def apply_checks(attempts: Sequence[Attempt], checks: Iterable[SpanRecord]) -> list[Attempt]:
    successes = sorted(filter(is_success, attempts), key=lambda each: each.start)
    starts = [success.start for success in successes]
    by_digest: defaultdict[str | None, list[int]] = defaultdict(list)
    for place, success in enumerate(successes):
        by_digest[success.digest].append(place)
    applied = set()
    for check in sorted(checks, key=lambda check: (check.end, check.digest or "")):
        # A check that crashed has not passed.
        passed = None if check.failed and check.verified else check.verified
        places: Sequence[int] = by_digest[check.digest] if check.digest else ()
        if places and (check.digest, passed, len(places)) in applied:
            continue
        applied.add((check.digest, passed, len(places)))
        if not places:
            last = bisect_right(starts, _end(check))
            places = range(bisect_left(starts, starts[last - 1]), last) if last else ()
        for place in tuple(places):
            success = successes[place]
            if success.digest is None and check.digest:
                by_digest[check.digest].append(place)
            digest = success.digest or check.digest
            failed = False in (passed, success.verified) or check.digest not in (None, digest)
            successes[place] = replace(success, digest=digest, verified=False if failed else passed or success.verified)
    return successes + [each for each in attempts if not is_success(each)]
