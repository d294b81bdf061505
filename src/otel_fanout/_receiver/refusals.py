"""Remembers which spans were refused, until the ledger can be told. A run that lacks one of them is uncertain."""

from collections.abc import Iterable

from .batches import POLLED, Batch, EncodedBatch, encode_batch
from .losses import Loss
from .outages import EVERY_SENDER, Outage
from .reading import Accepted

_MOST_BYTES = 16 * 2**20
_BYTES_PER_BATCH = 300
_MOST_SENDERS = 1000


class Refusals:
    """The refusals that the ledger has yet to be told of. Polled spans are left out, since their backend keeps them."""

    def __init__(self) -> None:
        self.batches: list[EncodedBatch] = []
        self.outages: dict[str, Outage] = {}
        self._size = 0

    def __bool__(self) -> bool:
        return bool(self.batches or self.outages)

    def add_known(self, sender: str, refused: Iterable[Accepted], now: int) -> None:
        """The sender will try again. Only if it gives up are these very spans lost."""
        if self._size > _MOST_BYTES:
            self.add_unknown(sender, now)
        elif sender != POLLED:
            for trace, span_ids, original in refused:
                loss = Loss("refused", original.latest_start, span_ids)
                self.batches.append(batch := encode_batch(trace, Batch(sender, losses=[loss]), ties=original.ties))
                self._size += len(batch.body) + _BYTES_PER_BATCH

    def add_unknown(self, sender: str, now: int) -> None:
        """The sender may have lost spans of any trace."""
        if sender == POLLED:
            return
        if sender not in self.outages and len(self.outages) >= _MOST_SENDERS:
            sender = EVERY_SENDER
        earlier = self.outages.get(sender)
        self.outages[sender] = Outage(sender, earlier.opened_at if earlier else now, now, "refused")
