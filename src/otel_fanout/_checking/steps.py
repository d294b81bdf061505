"""What a worker does with one piece or one partition of a large input."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from .._model.manifest import FrozenManifest
from .._model.schema import Contract
from .._model.span import Span
from .._runs.catalog import Catalog
from .._runs.lost_context import LostSpans
from .._runs.replay import lost_roots
from .._sources.files.pieces import Piece
from .._sources.files.unpacking import reading
from .._sources.paging import Page
from .._sources.traces import Item
from .lost import InlineManifests, LostCallFilter
from .partitions import Parcel, Partitions, append_to, order_of, read_from, traces_of
from .results import Totals, judge_traces
from .stored import Packed, pack
from .ties import Tie, ties_of


class Spread(NamedTuple):
    """What the main process has to know of the items that were written to partitions."""

    spans: int
    ties: set[Tie]
    inline: InlineManifests
    pages: list[Page]
    size: int = 0
    """How many bytes of files were read."""


class Judged(NamedTuple):
    runs: list[Packed]
    groups: list[Packed]
    sources: dict[int, str]
    totals: Totals


class Steps:
    def __init__(self, folder: Path, partitions: int, catalog: Catalog, contract: Contract | None) -> None:
        self.by_trace = Partitions(folder / "traces", partitions)
        self.tied = Partitions(folder / "tied", partitions)
        self._lost_folder = folder / "lost"
        # Compiled expressions cannot be pickled, so each process compiles the manifests again.
        self._manifests = [manifest.to_json() for manifest in catalog.manifests]
        self._contract = contract

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog(map(FrozenManifest.from_json, self._manifests))

    @cached_property
    def _lost(self) -> LostSpans:
        return LostSpans(span for _, span in sorted(read_from(self._lost_folder), key=order_of))

    def spread_pieces(self, pieces: list[tuple[int, Piece]]) -> Spread:
        """Each piece comes with its number in the input."""
        parcels: list[Parcel] = []
        pages: list[Page] = []
        for number, piece in pieces:
            with reading(piece.place):
                parcels += parcels_of(piece.read(), number, piece.file.label, pages)
        return self.spread_parcels(parcels)._replace(pages=pages, size=sum(piece.size for _, piece in pieces))

    def spread_parcels(self, parcels: list[Parcel]) -> Spread:
        self.by_trace.write((self.by_trace.number_of(parcel[2]), parcel) for parcel in parcels)
        spans = [item for _, _, _, items in parcels for item in items if isinstance(item, Span)]
        inline = InlineManifests()
        for span in spans:
            inline.note(span, self._catalog)
        return Spread(len(spans), {tie for span in spans for tie in ties_of(span)}, inline, [])

    def find_lost_calls(self, job: tuple[int, InlineManifests]) -> None:
        """Whether a root is a lost call or the parent of a run shows only in its whole trace."""
        number, inline = job
        parcels, passes = self.by_trace.read(number), LostCallFilter(self._catalog, inline).passes
        roots = (it for _, _, _, items in parcels for it in items if isinstance(it, Span) and it.parent_id is None)
        suspects = {root.trace for root in roots if passes(root)}
        parcels = [parcel for parcel in parcels if parcel[2] in suspects]
        first_places = {trace: place for place, _, trace, _ in reversed(parcels)}
        if lost := list(filter(passes, lost_roots(traces_of(parcels), self._catalog))):
            append_to(self._lost_folder, [(first_places[span.trace], span) for span in lost])

    def judge_partition(self, job: tuple[int, dict[int, int]]) -> Judged:
        """The job has the partition's number, and the leader of each of its traces that is tied to others."""
        number, leaders = job
        parcels = self.by_trace.take(number)
        self.tied.write((self.tied.number_of(leaders[parcel[2]]), parcel) for parcel in parcels if parcel[2] in leaders)
        return self._judge([parcel for parcel in parcels if parcel[2] not in leaders])

    def judge_tied(self, number: int) -> Judged:
        return self._judge(self.tied.take(number))

    def _judge(self, parcels: list[Parcel]) -> Judged:
        results = judge_traces(traces_of(parcels), self._catalog, self._contract, lost=self._lost)
        runs = [pack(run.started_at or 0, run) for run in results.runs]
        return Judged(runs, [pack(0, group) for group in results.groups], results.sources, results.totals)


def parcels_of(items: Iterable[Item], number: int, label: str, pages: list[Page]) -> list[Parcel]:
    """Group the items of one piece by trace. A page belongs to no one trace, and is appended to `pages`."""
    by_trace: dict[int, list[Item]] = {}
    for item in items:
        if isinstance(item, Page):
            pages.append(item)
        elif item.trace in by_trace:
            by_trace[item.trace].append(item)
        else:
            by_trace[item.trace] = [item]
    return [((number, place), label, trace, own) for place, (trace, own) in enumerate(by_trace.items())]
