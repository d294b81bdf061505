"""From the spans of one branch to its attempts: wrappers are folded in, then checks are added."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import inf

from msgspec.structs import replace

from .._model.record import SpanRecord

Attempt = SpanRecord
"""A record that is one try at a branch. Once it has ended, and unless it paused, it is a receipt."""
REFUSAL_PREFIX = "refused "
"""When `allows` refuses a call before it begins, the span that records the refusal has a name with this prefix."""


def take_evidence(record: SpanRecord, donor: SpanRecord) -> SpanRecord:
    """Return the record with the evidence that it lacks taken from the donor. A failed check always carries over."""
    if not donor.has_evidence:
        return record
    own, given = record.evidence, donor.evidence
    verified, observed = own.verified, own.observed
    gives_way = own.digest_from_expect and given.is_attested
    source = given if own.digest is None or gives_way else own
    # A check of another result says nothing about this one. But `expect` checks the call, whichever digest it has.
    if given.digest in (None, source.digest) or given.digest_from_expect:
        verified = given.verified if verified is None else verified
        observed = given.observed if observed is None else observed
    evidence = replace(
        source,
        verified=False if given.verified is False else verified,
        observed=observed,
        unreadable_check=own.unreadable_check or given.unreadable_check,
    )
    timing = replace(record.timing, thread=donor.timing.thread) if donor.timing.thread else record.timing
    return replace(record, evidence=evidence, timing=timing)


def attempts_of(spans: Sequence[SpanRecord], records: Mapping[int, SpanRecord]) -> Sequence[Attempt]:
    """Return the spans that wrap no other span of the branch, each with what it inherits from its wrappers."""
    if len(spans) < 2:
        return spans
    by_id = {span.id: span for span in spans}
    wrapper_of = _wrappers_above(by_id, records)
    if any(span.branch is None for span in spans):
        wrapper_of |= _wrappers_beside(by_id, wrapper_of)
    folded: dict[int, SpanRecord] = {}
    wrappers = Counter(wrapper_of.values())
    leaves = [span for span in spans if span.id not in wrappers]
    for leaf in leaves:
        chain = [leaf.id]
        while chain[-1] not in folded and chain[-1] in wrapper_of and len(chain) <= len(spans):
            chain.append(wrapper_of[chain[-1]])
        outer = folded.setdefault(chain[-1], by_id[chain[-1]])
        for id in reversed(chain[:-1]):
            outer = folded[id] = _inherit(by_id[id], outer, is_shared=wrappers[outer.id] > 1)
    return [folded[leaf.id] for leaf in leaves]


def _inherit(inner: SpanRecord, wrapper: SpanRecord, *, is_shared: bool) -> SpanRecord:
    """A wrapper that several calls share has neither the content of any one of them, nor its refusal."""
    paused = inner.paused or wrapper.paused
    failed = (inner.failed or wrapper.failed) and not paused
    ends = inner.end, wrapper.end
    # Of the two, the outer span is the likelier to have the call's own arguments and result.
    evaluations = [each.evaluation for each in ((inner, wrapper) if is_shared else (wrapper, inner))]
    timing = replace(
        inner.timing,
        # Without its server's span, a protocol's request adds nothing to what the tool's own span shows.
        may_be_queued=(wrapper if inner.traits.protocol_call and inner.timing.client else inner).timing.may_be_queued,
        thread=inner.timing.thread or wrapper.timing.thread,
        offset=max(inner.timing.offset, wrapper.timing.offset, key=abs),
    )
    if is_shared and inner.evidence.digest_from_expect:
        inner = replace(inner, evidence=replace(inner.evidence, digest_from_expect=False))
    return replace(
        take_evidence(inner, wrapper),
        failed=failed,
        paused=paused,
        cancelled=inner.cancelled or wrapper.cancelled,
        # A wrapper that still runs can yet fail, so only a failure settles the attempt before both have ended.
        end=inner.end if None not in ends else (inner.end or wrapper.end) if failed or paused else None,
        timing=timing,
        attempt=inner.attempt or wrapper.attempt,
        inner=False if wrapper.inner is False else inner.inner,
        doubt=inner.doubt or wrapper.doubt,
        refused=inner.refused or (wrapper.refused and not is_shared),
        evaluation=min(evaluations, key=lambda each: (each.name is None, each.content_missing, each.key is None)),
        wrapper_id=wrapper.wrapper_id or wrapper.id,
    )


def _wrappers_above(spans: Mapping[int, SpanRecord], records: Mapping[int, SpanRecord]) -> dict[int, int]:
    """Map each span's id to the id of its nearest ancestor among the spans."""
    earliest = min(span.start for span in spans.values())
    hosts = {span.timing.host for span in spans.values()}
    nearest: dict[int | None, int | None] = {None: None}
    found = {}
    for span in spans.values():
        path, id = [], span.parent_id
        while id not in nearest and id not in spans:
            path.append(id)
            nearest[id] = None
            record = records.get(id) if id is not None else None
            # On one clock, a span that began before all of these has none of them among its ancestors.
            is_top = record is None or (record.start < earliest and hosts == {record.timing.host})
            id = None if record is None or is_top else record.parent_id
        wrapper = id if id in spans else nearest[id]
        nearest.update(dict.fromkeys(path, wrapper))
        if wrapper is not None:
            found[span.id] = wrapper
    return found


def _wrappers_beside(spans: Mapping[int, SpanRecord], above: Mapping[int, int]) -> dict[int, int]:
    """Pair each `branch()` span that has no wrapper above it with the shortest selected span around it in time."""
    named = [span for span in spans.values() if may_have_a_wrapper_beside(span) and span.id not in above]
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
    # These list the candidates that have started, in rising order. One is dropped if another is shorter and ends later.
    ends: list[float] = []
    widths: list[tuple[float, int, bool, int]] = []  # Of two equally long spans, a failure goes first.
    found = {}
    for span in sorted(named, key=lambda span: span.start):
        while waiting and waiting[-1].start <= span.start:
            other = waiting.pop()
            width = _end(other) - other.start, -other.start, not other.failed, other.id
            place = bisect_left(ends, _end(other))
            if place == len(ends) or width < widths[place]:
                dominated = slice(bisect_left(widths, width), bisect_right(ends, _end(other)))
                ends[dominated], widths[dominated] = [_end(other)], [width]
        if (place := bisect_left(ends, _end(span))) < len(ends):
            found[span.id] = widths[place][-1]
    return found


def may_have_a_wrapper_beside(span: SpanRecord) -> bool:
    """Whether this `branch()` span may pair with a span around it in time. A call that never began may not."""
    is_refusal = span.refused and span.name.startswith(REFUSAL_PREFIX)
    return span.branch is not None and span.parent_id is not None and not is_refusal


def _end(record: SpanRecord) -> float:
    return inf if record.end is None else record.end


def is_receipt(attempt: Attempt) -> bool:
    return attempt.end is not None and not attempt.paused


def is_success(attempt: Attempt) -> bool:
    return is_receipt(attempt) and not attempt.failed


def assign_checks(attempts: Sequence[Attempt], checks: Iterable[SpanRecord]) -> dict[int, list[SpanRecord]]:
    """Return each attempt's checks by its id. A check goes to the successes with its digest, or else to the latest."""
    successes = sorted(filter(is_success, attempts), key=lambda each: each.start)
    starts = [success.start for success in successes]
    with_digest: defaultdict[str | None, dict[int, None]] = defaultdict(dict)
    for success in successes:
        with_digest[success.evidence.digest][success.id] = None
    assigned: defaultdict[int, list[SpanRecord]] = defaultdict(list)
    seen = set()
    for check in sorted(checks, key=lambda check: (check.end, check.evidence.digest or "")):
        digest = check.evidence.digest
        ids: Collection[int] = with_digest[digest] if digest else ()
        # The same check of the same successes adds nothing.
        signature = digest, check.evidence.verified, check.failed, check.evidence.unreadable_check, len(ids)
        if ids and signature in seen:
            continue
        seen.add(signature)
        if not ids and (last := bisect_right(starts, _end(check))):
            ids = [success.id for success in successes[bisect_left(starts, starts[last - 1]) : last]]
        for id in tuple(ids):
            assigned[id].append(check)
            if digest and id in with_digest[None]:
                with_digest[digest][id] = with_digest[None].pop(id)
    return assigned


def with_checks(attempt: Attempt, checks: Iterable[SpanRecord]) -> Attempt:
    """A check supplies a missing digest, and a different digest fails it. A failed check beats a passed one."""
    evidence = attempt.evidence
    for check in checks:
        # A check that crashed has not passed.
        passed = None if check.failed and check.evidence.verified else check.evidence.verified
        digest = evidence.digest or check.evidence.digest
        failed = False in (passed, evidence.verified) or check.evidence.digest not in (None, digest)
        evidence = replace(
            evidence,
            digest=digest,
            verified=False if failed else passed or evidence.verified,
            unreadable_check=evidence.unreadable_check or check.evidence.unreadable_check,
        )
    return attempt if evidence is attempt.evidence else replace(attempt, evidence=evidence)


def as_of(attempt: Attempt, moment: int) -> Attempt | None:
    """Return the attempt as it stood at that moment, either ended or still running, or None if it had not started."""
    if attempt.ended_by(moment):
        return attempt
    return replace(attempt, end=None) if attempt.start <= moment else None
