"""Keeps, of any number of calls that can no longer change, the few that decide their branch's status.

`after` asks for a branch's status at the start of each later call, and so does each gate. To assess every earlier call
each time would take quadratic time. Nothing is decided here: the calls that are kept still go to `assess`.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from msgspec.structs import replace

from .._model.terms import Terms
from .attempts import Attempt, is_receipt
from .authority import NEVER_STARTED, ResultWindow, assess, deciding_receipts, pending_of
from .keys import by_key, unreadable


class SettledCalls:
    """The settled calls of one branch."""

    def __init__(self, terms: Terms, window: ResultWindow) -> None:
        self._terms, self._window = terms, window
        self.counts: Counter[str | None] = Counter()
        """How many calls each key has had. None stands for no key, as in `by_key`."""
        self._deciding: dict[str | None, list[Attempt]] = {}
        self._keys_by_status: dict[object, dict[str, None]] = {}
        """The keys that are owed, grouped by what they lack."""
        if terms.keyed and terms.items:
            self._keys_by_status[NEVER_STARTED.codes] = dict.fromkeys(terms.items)

    def can_take(self, finished: Sequence[Attempt], unfinished: Sequence[Attempt]) -> bool:
        """Whether the finished calls may be added. They may not while another call could still need one of them.

        A later call answers a pause, and a redelivery takes over from a call with the same attempt id.
        """
        if not any(map(awaits_another_call, [*finished, *unfinished])):
            return True
        groups = [calls for key, calls in self._by_key(finished).items() if key is not None]
        return not unfinished and not any(pending_of(calls, ()) for calls in (finished, *groups))

    def add(self, finished: Sequence[Attempt]) -> None:
        for key, receipts in self._by_key(filter(is_receipt, finished)).items():
            self.counts[key] += len(receipts)
            calls = self.of_key(key) + receipts
            kept = deciding_receipts(calls, self._terms, self._window)
            if key is None and self._terms.keyed:
                kept += [call for call in unreadable(calls, self._terms)[:1] if call not in kept]
            self._deciding[key] = kept
            if key is not None and self._is_owed(key):
                self._regroup(key)

    def of_key(self, key: str | None) -> list[Attempt]:
        return self._deciding.get(key, [])

    def of_branch(self, keys_in_use: Collection[str | None]) -> tuple[list[Attempt], Terms]:
        """Return calls and terms that give the status of the whole branch, along with further calls for these keys."""
        if not self._terms.keyed:
            return self.of_key(None), self._terms
        keys = [key for key in keys_in_use if key is not None]
        # Of the other keys, one with each status is enough, or as many as `min_calls` may count.
        enough = len(keys) + max(self._terms.min_calls, 1)
        shown = dict.fromkeys(
            [*keys, *(key for group in self._keys_by_status.values() for key in islice(group, enough))]
        )
        calls = [call for key in (None, *shown) for call in self.of_key(key)]
        if not (items := self._terms.items):
            return calls, self._terms
        return calls, replace(self._terms, items={key: items[key] for key in shown if key in items})

    def _by_key(self, calls: Iterable[Attempt]) -> dict[str | None, list[Attempt]]:
        return by_key(calls, self._terms) if self._terms.keyed else {None: list(calls)}

    def _is_owed(self, key: str) -> bool:
        return self._terms.items is None or key in self._terms.items

    def _regroup(self, key: str) -> None:
        for group in self._keys_by_status.values():
            group.pop(key, None)
        codes = assess(self._deciding[key], self._terms, self._window).codes
        self._keys_by_status.setdefault(codes, {})[key] = None


def awaits_another_call(call: Attempt) -> bool:
    return call.paused or (call.end is None and call.attempt is not None)
