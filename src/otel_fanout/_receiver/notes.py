"""What the receiver stores beside a verdict, so that it can tell later whether another verdict is news."""

from typing import NamedTuple

import msgspec

from .._ledger.verdicts import StoredVerdict
from .._runs.replay import JudgedRun
from .losses import Cause


class Notes(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    seen_until: int
    """The verdict took in the batches that had come by then."""
    open_until: int
    """A span that comes later changes nothing."""
    outage: Cause | None = None
    placeholders: tuple[str, ...] = ()
    """The branches for which a placeholder span has been exported."""


_decode_notes = msgspec.json.Decoder(Notes).decode


class Earlier(NamedTuple):
    run: JudgedRun
    notes: Notes

    @classmethod
    def of(cls, stored: StoredVerdict) -> "Earlier":
        return cls(stored.run, _decode_notes(stored.notes))
