"""Takes a large input through the four steps, and collects the results on disk."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import count, islice
from pathlib import Path

from .._model import limits
from .._model.schema import Contract
from .._reports.terminal import Progress
from .._runs.catalog import Catalog
from .._runs.contracts import JudgedGroup, judge_undecided
from .._runs.replay import JudgedRun
from .._sources.files.formats import PROTOBUF, format_of
from .._sources.files.pieces import Piece, pieces_of
from .._sources.files.unpacking import is_framed, reading
from .._sources.inputs import Input, Stream
from .._sources.paging import Page, partial_traces
from .._sources.scratch import writing_temporary_files
from .._sources.traces import Partial, TraceError
from .lost import InlineManifests, LostCallFilter
from .partitions import Parcel
from .results import Results, Totals
from .steps import Judged, Spread, Steps, parcels_of
from .stored import StoredList, pack
from .ties import TiedTraces
from .workers import Workers

PIECE_BYTES = 4 * 2**20
"""About this much of a file is one worker's job."""
_PARTITION_BYTES = 8 * 2**20
"""About this much JSON goes into each partition."""
_FEWEST_PARTITIONS, _MOST_PARTITIONS = 16, 8192
_STREAM_BYTES = 2**32
"""A stream's size is not known, so it gets as many partitions as a file of this size."""
_STREAM_BATCH = 2000


def judge_large(
    inputs: list[Input], folder: Path, catalog: Catalog, contract: Contract | None, progress: Progress
) -> Results:
    """The partitions go into the folder, which the caller removes."""
    partitions = min(max(sum(map(_weight, inputs)) // _PARTITION_BYTES, _FEWEST_PARTITIONS), _MOST_PARTITIONS)
    steps = Steps(folder, partitions, catalog, contract)
    with writing_temporary_files():
        steps.by_trace.folder.mkdir()
        steps.tied.folder.mkdir()
    with closing(Workers(steps, folder)) as workers:
        leaders, inline = _spread_input(inputs, steps, workers, progress)
        if LostCallFilter(catalog, inline).is_needed:
            jobs = [(number, inline) for number in range(partitions)]
            for done, _ in enumerate(workers.map(Steps.find_lost_calls, jobs), 1):
                progress("looking for calls without trace context", done, partitions)
        return _collect(_judge_partitions(leaders, steps, workers, progress), contract)


def _weight(input: Input) -> int:
    """About as many bytes as the input would have in JSON. Protobuf holds the same spans in far fewer."""
    if isinstance(input, Stream):
        return _STREAM_BYTES
    with reading(input.label):
        head = input.read(0, 4096)
    return input.size * (3 if format_of(head[4:] if is_framed(head) else head) is PROTOBUF else 1)


def _spread_input(
    inputs: list[Input], steps: Steps, workers: Workers[Steps], progress: Progress
) -> tuple[dict[int, int], InlineManifests]:
    """Write the input to partitions. Returns the leader of each trace that is tied to another, and the manifests."""
    tied, spans, done = TiedTraces(), 0, 0
    total = sum(each.size for each in inputs if not isinstance(each, Stream))
    inline = InlineManifests()
    pages: list[Page] = []
    for spread in _spread(inputs, steps, workers):
        tied.add(spread.ties)
        inline.add(spread.inline)
        pages += spread.pages
        spans += spread.spans
        if spans > limits.INPUT_SPANS:
            raise TraceError(f"the input has more spans than the limit of {limits.INPUT_SPANS:,}; check it in parts")
        # A stream shows its own progress.
        if spread.size:
            done += spread.size
            progress("reading the input, in MB", done // 10**6, total // 10**6)
    marks = (Partial(trace, reason) for trace, reason in partial_traces(pages).items())
    steps.by_trace.write((steps.by_trace.number_of(each[2]), each) for each in parcels_of(marks, sys.maxsize, "", []))
    return tied.leaders(), inline


def _spread(inputs: list[Input], steps: Steps, workers: Workers[Steps]) -> Iterator[Spread]:
    """Each input has a range of numbers for its pieces, by which a partition is put back into the input's order."""
    numbered = [(count(place << 32), each) for place, each in enumerate(inputs)]
    pieces = (
        (next(numbers), piece)
        for numbers, each in numbered
        if not isinstance(each, Stream)
        for piece in pieces_of(each, PIECE_BYTES)
    )
    yield from workers.map(Steps.spread_pieces, _batches(pieces))
    for numbers, each in numbered:
        if isinstance(each, Stream):
            yield from workers.map(Steps.spread_parcels, _parcels_of_stream(each, numbers))


def _batches(pieces: Iterable[tuple[int, Piece]]) -> Iterator[list[tuple[int, Piece]]]:
    """A folder may have many small files, which are not worth a job each."""
    batch, size = [], 0
    for number, piece in pieces:
        batch.append((number, piece))
        size += piece.size
        if size >= PIECE_BYTES // 2:
            yield batch
            batch, size = [], 0
    yield batch


def _parcels_of_stream(stream: Stream, numbers: Iterator[int]) -> Iterator[list[Parcel]]:
    items = iter(stream.items)
    while batch := list(islice(items, _STREAM_BATCH)):
        yield parcels_of(batch, next(numbers), stream.label, [])


def _judge_partitions(
    leaders: dict[int, int], steps: Steps, workers: Workers[Steps], progress: Progress
) -> Iterator[Judged]:
    by_partition: dict[int, dict[int, int]] = defaultdict(dict)
    for trace, leader in leaders.items():
        by_partition[steps.by_trace.number_of(trace)][trace] = leader
    jobs = [(number, by_partition[number]) for number in range(steps.by_trace.total)]
    tied_jobs = sorted({steps.tied.number_of(leader) for leader in leaders.values()})
    done = count(1)
    for results in (workers.map(Steps.judge_partition, jobs), workers.map(Steps.judge_tied, tied_jobs)):
        for judged in results:
            progress("judging the parts of the input", next(done), len(jobs) + len(tied_jobs))
            yield judged


def _collect(parts: Iterable[Judged], contract: Contract | None) -> Results:
    """The runs are in the order of their starts."""
    runs, groups = StoredList[JudgedRun](), StoredList[JudgedGroup]()
    sources: dict[int, str] = {}
    totals = Totals()
    for part in parts:
        runs.extend(part.runs)
        groups.extend(part.groups)
        sources.update((trace, sys.intern(label)) for trace, label in part.sources.items())
        totals.add(part.totals)
    if contract:
        groups.extend(pack(0, group) for group in judge_undecided(totals.undecided, contract))
    runs.sort()
    groups.sort()
    return Results(runs, groups, sources, totals)
