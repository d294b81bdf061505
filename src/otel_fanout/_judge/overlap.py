"""The overlap of a whole run: of its groups, of each model turn, and of all its calls."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from .._model.text import MS
from .._model.verdict import Batch, Overlap, worst
from .ancestry import NearestAncestor
from .attempts import Attempt, is_receipt
from .groups import judge_groups
from .hidden_serial import Waits
from .intervals import covered_time
from .meter import Measured, Meter
from .serial import SerialWork
from .tally import Tally
from .timed_calls import TimedCalls, TimedTurn

# A client span vouches for this many levels of calls above it, which bounds the work on a very deep tree.
_DEEPEST_CALL = 8


def overlap_of(tally: Tally, calls: TimedCalls) -> Overlap:
    receipts = {id: call for id, call in calls.by_id.items() if is_receipt(call) and not call.refused}
    serial = SerialWork(tally.records, calls.names, tally.manifest.terms)
    meter = Meter(tally.window.skew, _waits_of(tally, receipts), serial, calls.counted_once)
    groups, in_groups = judge_groups(tally, calls, meter)
    in_turns = [_measure_turn(turn, receipts, meter) for turn in calls.turns]
    parts = in_turns + in_groups
    whole = meter.measure(list(receipts.values())).figures
    unproven = whole.unproven or next(filter(None, [part.figures.unproven for part in parts]), None)
    cause = next(filter(None, [part.figures.serial_cause for part in parts]), None)
    serial_ms = None if unproven and not cause else _serial_ms(parts)
    status = worst([group.status for group in groups]) if groups else None
    return Overlap(*whole[:5], serial_ms, unproven, cause, status, groups, tuple(map(_batch, calls.turns, in_turns)))


def _measure_turn(turn: TimedTurn, receipts: Mapping[int, Attempt], meter: Meter) -> Measured:
    measured = meter.measure([call for call in turn.calls if call.id in receipts])
    if turn.has_unseen_call and len(turn.names) > 1 and not measured.figures.serial_cause:
        return replace(measured, figures=measured.figures._replace(excess_ms=None, unproven="overlap_unmeasured"))
    return measured


def _batch(turn: TimedTurn, measured: Measured) -> Batch:
    span_id = turn.model.id if turn.model else None
    return Batch(*measured.figures, tools=tuple(turn.names), absent=tuple(turn.absent), model_span_id=span_id)


def _serial_ms(parts: Sequence[Measured]) -> float:
    """Add up the serial work of turns and groups.

    Each part would have ended sooner by its serial work. Where those stretches coincide, as those of sub-agents that
    run side by side do, the run loses that time only once.
    """
    return covered_time([part.lost for part in parts]) / MS


def _waits_of(tally: Tally, receipts: Mapping[int, Attempt]) -> Waits:
    """Find the client spans that each call's body opened. A protocol's request says nothing of its server's work."""
    clients = [it for it in tally.records.values() if it.timing.client and not it.traits.protocol_call]
    if not clients:
        return {}
    above = NearestAncestor(tally.records, lambda record: record.id in receipts or record.traits.protocol_call)
    waits: dict[int, list[Attempt]] = {}
    for client in (it for it in clients if it.end is not None):
        call = above(client)
        # What a sub-agent or its tools wait for, the calls around them wait for too.
        for _ in range(_DEEPEST_CALL):
            if call is None or (call.traits.protocol_call and call.timing.client):
                break
            waits.setdefault(call.id, []).append(client)
            call = above(call)
    return waits
