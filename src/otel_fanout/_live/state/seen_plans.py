"""The plans of suspended runs. A ledger has only digests of their items, so the texts are kept here for a resume."""

from collections import OrderedDict

from ..._model.record import SpanRecord
from ..._runs.assembly import Assembly

_MOST_RUNS = 1000
"""Beyond this many, a run that is resumed numbers its items, as it would in another process."""


class SeenPlans:
    def __init__(self) -> None:
        self._by_run: OrderedDict[str, list[SpanRecord]] = OrderedDict()

    def keep(self, assembly: Assembly) -> None:
        if assembly.manifest is None or not assembly.manifest.has_plans:
            return
        if records := [record for record in assembly.records() if _has_item_texts(record)]:
            self._by_run[assembly.run_id] = records
            if len(self._by_run) > _MOST_RUNS:
                self._by_run.popitem(last=False)

    def restore(self, assembly: Assembly) -> None:
        """Call this before the ledger is read, since an assembly keeps the first copy of a record."""
        for record in self._by_run.pop(assembly.run_id, ()):
            assembly.add(record)


def _has_item_texts(record: SpanRecord) -> bool:
    places = [record.evaluation.outcomes or {}, *(reading.outcomes for reading in (record.readings or {}).values())]
    return any(it.local_texts and it.local_texts.get() for outcomes in places for it in outcomes.values())
