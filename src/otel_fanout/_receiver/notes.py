"""What the receiver stores beside a verdict, so that it can tell later whether another verdict is news."""

from typing import NamedTuple

import msgspec

from .._ledger.verdicts import StoredVerdict
from .._runs.replay import JudgedRun
from .losses import Cause


class Notes(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    seen_until: int
    """The verdict is based on the batches that had arrived by this time."""
    open_until: int
    """A span that arrives after this time no longer changes the verdict."""
    outage: Cause | None = None
    placeholders: tuple[str, ...] = ()
    """The branches for which a placeholder span has been exported."""


_decode_notes = msgspec.json.Decoder(Notes).decode


class EarlierVerdict(NamedTuple):
    run: JudgedRun
    notes: Notes

    @classmethod
    def of(cls, stored: StoredVerdict) -> "EarlierVerdict":
        return cls(stored.run, _decode_notes(stored.notes))
