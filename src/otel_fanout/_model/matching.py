"""Finds the selectors that a span's record fits. Exact ones are looked up; only those with a `*` are scanned."""

import fnmatch
import re
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from .record import SpanRecord
from .schema import Selector
from .values import attribute_text

# Which of tool, agent and span a selector gives, and its attribute keys.
_Shape = tuple[bool, bool, bool, tuple[str, ...]]
_Table = dict[tuple[object, ...], list[str]]


def glob(pattern: str) -> Callable[[str], object]:
    """Tests a name against a pattern in which `*` matches any text, and no other character is special."""
    return re.compile(fnmatch.translate(re.sub(r"[?[]", r"[\g<0>]", pattern))).match


def _comparable(value: object) -> str:
    """`3.0` is `3`, whether it is a number or a text: a backend that keeps only text may write either."""
    text = attribute_text(value)
    return text[:-2] if text.endswith(".0") and text[:-2].removeprefix("-").isdecimal() else text


def _held_by(record: SpanRecord) -> dict[str, str]:
    return {key: _comparable(text) for key, text in record.attributes.items()} if record.attributes else {}


class _Pattern:
    """A selector with a `*`."""

    def __init__(self, selector: Selector) -> None:
        given = {"tool": selector.tool, "agent": selector.agent, "name": selector.span}
        self._names = [(field, glob(pattern)) for field, pattern in given.items() if pattern]
        self._attributes = {key: _comparable(value) for key, value in selector.attributes.items()}

    def fits(self, record: SpanRecord) -> bool:
        return (
            all((name := getattr(record, field)) and matches(name) for field, matches in self._names)
            and self._attributes.items() <= _held_by(record).items()
        )


class Index:
    """Selectors under their ids. Each of `by_name` fits the tool or agent that is named like it."""

    def __init__(self, selectors: Iterable[tuple[str, Selector]], by_name: Iterable[str] = ()) -> None:
        self._by_name: dict[str, tuple[str, ...]] = {name: (name,) for name in by_name}
        # Shapes are filed under their first attribute key, so a record meets only those it could fit.
        self._shapes: dict[str | None, dict[_Shape, _Table]] = {}
        self.patterns: list[tuple[str, _Pattern]] = []
        attribute_keys: set[str] = set()
        for id, selector in selectors:
            attribute_keys.update(selector.attributes)
            names = selector.tool, selector.agent, selector.span
            if any(name and "*" in name for name in names):
                self.patterns.append((id, _Pattern(selector)))
                continue
            keys = tuple(sorted(selector.attributes))
            shape = bool(selector.tool), bool(selector.agent), bool(selector.span), keys
            table = self._shapes.setdefault(keys[0] if keys else None, {}).setdefault(shape, {})
            table.setdefault((*names, *[_comparable(selector.attributes[key]) for key in keys]), []).append(id)
        self.attribute_keys = frozenset(attribute_keys)

    def fits(self, record: SpanRecord) -> tuple[str, ...]:
        """A span's alias counts only if its own name fits nothing."""
        found = self._fits(record)
        if found or (alias := record.traits.alias) is None:
            return found
        return self._fits(replace(record, agent=alias) if record.agent else replace(record, tool=alias))

    def _fits(self, record: SpanRecord) -> tuple[str, ...]:
        found = self._by_name.get(record.tool or record.agent or "", ())
        if self._shapes:
            found += self._looked_up(record)
        for id, pattern in self.patterns:
            if pattern.fits(record):
                found += (id,)
        return found

    def _looked_up(self, record: SpanRecord) -> tuple[str, ...]:
        found: list[str] = []
        held = _held_by(record)
        for first_key in (None, *held):
            for (tool, agent, span, keys), table in self._shapes.get(first_key, {}).items():
                values = (
                    (record.tool or "") if tool else None,
                    (record.agent or "") if agent else None,
                    record.name if span else None,
                    *map(held.get, keys),
                )
                found += table.get(values, ())
        return tuple(found)
