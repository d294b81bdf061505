"""Finds the selectors that a step fits, by look-up rather than by scanning."""

from collections.abc import Iterable

from .record import SpanRecord
from .schema import Selector
from .values import attribute_text

# Which of tool, agent and span a selector gives, and its attribute keys.
_Shape = tuple[bool, bool, bool, tuple[str, ...]]
_Table = dict[tuple[object, ...], list[str]]


class Index:
    """Selectors under their ids. Each of `by_name` fits the tool or agent that is named like it."""

    def __init__(self, selectors: Iterable[tuple[str, Selector]], by_name: Iterable[str] = ()) -> None:
        self._by_name: dict[str, tuple[str, ...]] = {name: (name,) for name in by_name}
        # Shapes are filed under their first attribute key, so a step meets only those it could fit.
        self._shapes: dict[str | None, dict[_Shape, _Table]] = {}
        attribute_keys: set[str] = set()
        self.span_names: set[str] = set()
        for id, selector in selectors:
            keys = tuple(sorted(selector.attributes))
            shape = bool(selector.tool), bool(selector.agent), bool(selector.span), keys
            values = (
                selector.tool,
                selector.agent,
                selector.span,
                *[attribute_text(selector.attributes[k]) for k in keys],
            )
            table = self._shapes.setdefault(keys[0] if keys else None, {}).setdefault(shape, {})
            table.setdefault(values, []).append(id)
            attribute_keys.update(keys)
            if selector.span:
                self.span_names.add(selector.span)
        self.attribute_keys = frozenset(attribute_keys)

    def fits(self, step: SpanRecord) -> tuple[str, ...]:
        found = self._by_name.get(step.tool or step.agent or "", ())
        if not self._shapes:
            return found
        held = step.attributes or {}
        for first_key in (None, *held):
            for (tool, agent, span, keys), table in self._shapes.get(first_key, {}).items():
                values = (
                    (step.tool or "") if tool else None,
                    (step.agent or "") if agent else None,
                    step.name if span else None,
                    *map(held.get, keys),
                )
                found += tuple(table.get(values, ()))
        return found
