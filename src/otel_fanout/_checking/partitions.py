"""Files that hold the input's items by trace id, so that each can be loaded alone and has whole traces."""

import os
import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from .._sources.scratch import writing_temporary_files
from .._sources.traces import Item, TraceError, Traces

Parcel = tuple[tuple[int, int], str, int, list[Item]]
"""The items of one trace in one piece of the input: their place in the input, the input's label, the trace's id and
the items. It is a plain tuple, since there may be one for each span and tuples are the quickest to pickle."""
order_of = itemgetter(0)


class Partitions(NamedTuple):
    folder: Path
    total: int

    def number_of(self, trace: int) -> int:
        """Some trace ids count up, and some begin with a time. Python's hash of a tuple spreads those too."""
        return hash((trace,)) % self.total

    def write(self, numbered: Iterable[tuple[int, Parcel]]) -> None:
        """Append each parcel to the partition whose number it comes with."""
        by_number: dict[int, list[Parcel]] = defaultdict(list)
        for number, parcel in numbered:
            by_number[number].append(parcel)
        for number, parcels in by_number.items():
            append_to(self.folder / str(number), parcels)

    def read(self, number: int) -> list[Parcel]:
        """The parcels of a partition, in the order of the input."""
        return sorted(read_from(self.folder / str(number)), key=order_of)

    def take(self, number: int) -> list[Parcel]:
        """Read a partition for the last time, and free its room on the disk."""
        parcels = self.read(number)
        for path in (self.folder / str(number)).glob("*"):
            path.unlink()
        return parcels


def append_to(folder: Path, values: list[Any]) -> None:
    """Each process has a file of its own in the folder, so none waits for another."""
    content, path = pickle.dumps(values, pickle.HIGHEST_PROTOCOL), folder / str(os.getpid())
    with writing_temporary_files():
        if not path.exists():
            folder.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.write(content)


def read_from(folder: Path) -> Iterator[Any]:
    """Unpickling is safe here, because this command wrote the files into a folder that only its user can open."""
    for path in folder.glob("*"):
        with path.open("rb") as file:
            while file.peek(1):
                yield from pickle.load(file)


def traces_of(parcels: Iterable[Parcel]) -> Traces:
    traces = Traces()
    for _, label, _, items in parcels:
        try:
            traces.add(items, label)
        except TraceError as error:
            raise TraceError(f"{label}: {error}") from None
    return traces.finish()
