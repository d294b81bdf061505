"""The answers that `allows` has given to calls under `max_calls`, as processes that share a ledger know them.

Calls that ask at once all see one another running, and would all be turned down. Within a process a lock makes them
take turns. Between processes the ledger does: the decisions on one subject are numbered, and of two with the same
number the ledger keeps only the first. The loser reads the winner's decision, and decides again.
"""

from collections.abc import Callable

import msgspec

from .record import SpanRecord


class Decision(msgspec.Struct, frozen=True, gc=False, tag="decision"):
    subject: str
    """A digest of the branch and the key whose calls are counted together."""
    number: int
    """It was made with all the subject's decisions of lower numbers in view."""
    call: tuple[SpanRecord, ...]
    """The open spans of the call that asked. They are marked as refused if the answer was no."""
    at: int
    """When it was made, on the clock of the process that runs the call."""

    @property
    def key(self) -> str:
        return f"decision:{self.subject}:{self.number}"


class Decisions:
    """What is known of one run's decisions. Their order of arrival does not matter."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._latest: dict[tuple[int, int], Decision] = {}
        """The last decision on each call that is not known to have ended."""

    def learn(self, decision: Decision) -> None:
        self._counts[decision.subject] = max(self.count(decision.subject), decision.number)
        known = self._latest.setdefault(_call_of(decision), decision)
        if (decision.at, decision.number) > (known.at, known.number):
            self._latest[_call_of(decision)] = decision

    def count(self, subject: str) -> int:
        return self._counts.get(subject, 0)

    def has(self, decision: Decision) -> bool:
        """Whether the ledger has kept this decision, and not another with its number."""
        known = self._latest.get(_call_of(decision))
        return known is not None and (known.key, known.at) == (decision.key, decision.at)

    def open_calls(self, has_ended: Callable[[SpanRecord], bool]) -> list[SpanRecord]:
        """Return the spans of the calls that have had an answer and may still run, and forget all others."""
        self._latest = {call: it for call, it in self._latest.items() if not all(map(has_ended, it.call))}
        return [record for decision in self._latest.values() for record in decision.call]


def _call_of(decision: Decision) -> tuple[int, int]:
    span = decision.call[0]
    return span.id, span.start + span.timing.offset
