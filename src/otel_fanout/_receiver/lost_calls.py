"""Keeps the calls that came without trace context. Each is a trace of its own, yet may put other runs in doubt."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec

from .._dialects.reading import read_record
from .._ledger.connection import Transaction
from .._ledger.verdicts import label
from .._model.manifest import FrozenManifest
from .._model.span import Span
from .._model.text import to_json
from .._runs.evaluation import OUTCOMES
from .settings import Settings

_SUCCESS, _PLAIN_FAILURE, _FAILED_CALL = range(3)
_MOST_READ = {_SUCCESS: 256, _PLAIN_FAILURE: 1000, _FAILED_CALL: 5000}
"""Each rank has a limit of its own, so that a flood of failed requests cannot crowd out a failed tool."""
_MOST_CORRECTED = 5000
_decode_span = msgspec.json.Decoder(Span).decode


class LostCall(NamedTuple):
    rank: int
    started_at: int
    process: str
    body: str

    @classmethod
    def of(cls, span: Span) -> "LostCall":
        """The span must hold no content any more."""
        record = read_record(span)
        # Whether an expectation failed depends on the manifest, which is not known yet.
        may_have_failed = record.has_failure or OUTCOMES in span.attributes
        rank = _SUCCESS if not may_have_failed else _PLAIN_FAILURE if record.is_plain else _FAILED_CALL
        return cls(rank, span.start, label(span.process), to_json(span).decode())


def add_lost_calls(transaction: Transaction, calls: Sequence[LostCall]) -> None:
    transaction.insert("fanout_lost_calls", [(*call, transaction.now) for call in calls])


def traces_judged_without(transaction: Transaction, calls: Sequence[LostCall], settings: Settings) -> set[int]:
    """Return the traces with a verdict that one of these calls may still correct. Usually there is none."""
    starts = sorted(call.started_at for call in calls if call.rank != _SUCCESS)
    if not starts:
        return set()
    runs = transaction.select(
        "SELECT trace, started_at, ended_at, updated_at FROM fanout_verdicts WHERE ended_at >= ?"
        f" ORDER BY ended_at LIMIT {_MOST_CORRECTED}",
        starts[0],
    )
    closed_before = transaction.now - settings.give_up
    return {
        int(trace, 16)
        for trace, started_at, ended_at, updated_at in runs
        if updated_at >= closed_before and bisect_left(starts, started_at) < bisect_right(starts, ended_at)
    }


class FoundCalls(NamedTuple):
    spans: Sequence[Span] = ()
    calls_cut_at: int = -1
    """If there were too many failed calls to read, those that started at this time or earlier may be lacking."""
    plain_spans_cut_at: int = -1
    """The same for failed spans that are no tool, agent, branch or check."""

    def may_lack_a_failure(self, manifest: FrozenManifest, frozen_at: int) -> bool:
        """Return True if a failure that was not read could put a run of this manifest in doubt."""
        if frozen_at <= self.calls_cut_at and (manifest.terms or manifest.requested_calls):
            return True
        return frozen_at <= self.plain_spans_cut_at and manifest.selects_plain_spans


def find_lost_calls(transaction: Transaction, processes: Collection[str | None], since: int, until: int) -> FoundCalls:
    """Return the calls of these processes that started in this time. A process that is None may be any."""
    sql = "SELECT body FROM fanout_lost_calls WHERE rank = ? AND started_at BETWEEN ? AND ?"
    by_rank = {}
    for rank, most in _MOST_READ.items():
        # A run looks at the first successes, and must know how far back the failures that were read reach.
        order = f"ORDER BY started_at {'ASC' if rank == _SUCCESS else 'DESC'} LIMIT {most}"
        if None in processes:
            rows = transaction.select(f"{sql} {order}", rank, since, until)
        else:
            keys = {"", *map(label, processes)}
            rows = transaction.select_in(f"{sql} AND process IN (...) {order}", keys, rank, since, until)
        by_rank[rank] = [_decode_span(body) for (body,) in rows]

    def cut_at(rank: int) -> int:
        starts, most = sorted(span.start for span in by_rank[rank]), _MOST_READ[rank]
        return starts[-most] if len(starts) >= most else -1

    found = [span for spans in by_rank.values() for span in spans]
    return FoundCalls(found, cut_at(_FAILED_CALL), cut_at(_PLAIN_FAILURE))


def prune_lost_calls(transaction: Transaction, before: int) -> None:
    transaction.execute("DELETE FROM fanout_lost_calls WHERE received_at < ?", before)
