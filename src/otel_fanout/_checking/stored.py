"""A list that is too long for memory, such as the verdicts of a day's runs."""

import pickle
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from tempfile import TemporaryFile
from typing import TypeVar, overload

from .._sources.scratch import writing_temporary_files

T = TypeVar("T")
Packed = tuple[int, bytes]
"""A value's rank in the list's order, and the value as a pickle."""


def pack(rank: int, value: object) -> Packed:
    return rank, pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


class StoredList(Sequence[T]):
    """The values are in a temporary file that has no name, so the system removes it however the process ends."""

    def __init__(self) -> None:
        with writing_temporary_files():
            self._file = TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets, self._ranks, self._order = array("q", [0]), array("q"), array("q")

    def extend(self, packed: Iterable[Packed]) -> None:
        """Call `sort` after the last values have been added."""
        content = bytearray()
        for rank, value in packed:
            self._ranks.append(rank)
            self._offsets.append(self._offsets[-1] + len(value))
            content += value
        with writing_temporary_files():
            while content:
                del content[: self._file.write(content)]

    def sort(self) -> None:
        self._order = array("q", sorted(range(len(self._ranks)), key=self._ranks.__getitem__))

    def __len__(self) -> int:
        return len(self._ranks)

    def __iter__(self) -> Iterator[T]:
        return map(self._read, self._order)

    @overload
    def __getitem__(self, index: int) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> list[T]: ...

    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return list(map(self._read, self._order[index]))
        return self._read(self._order[index])

    def _read(self, number: int) -> T:
        self._file.seek(self._offsets[number])
        value: T = pickle.loads(self._file.read(self._offsets[number + 1] - self._offsets[number]))
        return value
