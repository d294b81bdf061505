"""A `parent` selector that fits no span gives no run, and so no verdict could tell of it. The log does."""

from ..._faults import logger
from ..._model.text import clip, listing
from ..._runs.catalog import Catalog

_AGENTS_BEFORE_WARNING = 20
_NAMES_SHOWN = 10


class UnusedSelectors:
    """Warns once, after a number of agents have gone by or at shutdown, of the selectors that have fitted nothing."""

    def __init__(self) -> None:
        self.saw_a_span = False
        self._used: set[str] = set()
        self._agents: list[str] = []
        """The names of the first agent spans that fitted no selector."""

    def note_run(self, manifest_name: str, catalog: Catalog) -> None:
        if manifest_name in catalog.selected_by_parent:
            self._used.add(manifest_name)

    def note_miss(self, agent: str, catalog: Catalog) -> None:
        if len(self._agents) < _AGENTS_BEFORE_WARNING:
            self._agents.append(clip(agent, 100))
            if len(self._agents) == _AGENTS_BEFORE_WARNING:
                self.warn(catalog)

    def warn(self, catalog: Catalog) -> None:
        unused = [name for name in catalog.selected_by_parent if name not in self._used]
        if not unused or not (self.saw_a_span or self._agents):
            return
        self._used.update(unused)
        agents = list(dict.fromkeys(self._agents))[:_NAMES_SHOWN]
        logger.warning(
            "otel-fanout has judged no run of %s, because no span has fitted the `parent` selector so far. %s",
            listing(unused),
            f"The agents that it saw were {listing(agents)}." if agents else "Is the framework's tracing switched on?",
        )
