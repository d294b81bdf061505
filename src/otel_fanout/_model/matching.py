"""Finds the selectors that a span's record fits. Exact ones are looked up; only those with a `*` are scanned."""

import fnmatch
import re
from collections.abc import Callable, Iterable
from itertools import product

from msgspec.structs import replace

from .record import SpanRecord
from .schema import Selector, names_in
from .values import attribute_text

# A selector's shape says which of tool, agent and span it gives, and which attribute keys it has.
_Shape = tuple[bool, bool, bool, tuple[str, ...]]
_Table = dict[tuple[object, ...], list[str]]


def glob(*patterns: str) -> Callable[[str], object]:
    """Return a test for the names that fit any of the patterns. `*` matches any text, and nothing else is special."""
    return re.compile("|".join(fnmatch.translate(re.sub(r"[?[]", r"[\g<0>]", each)) for each in patterns)).match


def comparable(value: object) -> str:
    """`3.0` is `3`, whether it is a number or a text: a backend that keeps only text may write either."""
    text = attribute_text(value)
    return text[:-2] if text.endswith(".0") and text[:-2].removeprefix("-").isdecimal() else text


def _attributes_of(record: SpanRecord) -> dict[str, str]:
    return {key: comparable(text) for key, text in record.attributes.items()} if record.attributes else {}


class _Pattern:
    """A selector with a `*`, or with more than one list of names."""

    def __init__(self, selector: Selector) -> None:
        given = {"tool": selector.tool, "agent": selector.agent, "name": selector.span}
        self._names = [(field, glob(*names_in(names))) for field, names in given.items() if names]
        self._attributes = {key: comparable(value) for key, value in selector.attributes.items()}

    def fits(self, record: SpanRecord) -> bool:
        return (
            all((name := getattr(record, field)) and matches(name) for field, matches in self._names)
            and self._attributes.items() <= _attributes_of(record).items()
        )


class Index:
    """Finds the ids of the selectors that a span fits. An id in `by_name` fits the tool or agent of that name."""

    def __init__(self, selectors: Iterable[tuple[str, Selector]], by_name: Iterable[str] = ()) -> None:
        self._by_name: dict[str, tuple[str, ...]] = {name: (name,) for name in by_name}
        # Shapes are filed under their first attribute key, so a record meets only those it could fit.
        self._shapes: dict[str | None, dict[_Shape, _Table]] = {}
        self.patterns: list[tuple[str, _Pattern]] = []
        attribute_keys: set[str] = set()
        for id, selector in selectors:
            attribute_keys.update(selector.attributes)
            lists = [names_in(given) for given in (selector.tool, selector.agent, selector.span)]
            if any("*" in name for names in lists for name in names) or sum(len(names) > 1 for names in lists) > 1:
                self.patterns.append((id, _Pattern(selector)))
                continue
            keys = tuple(sorted(selector.attributes))
            shape = bool(selector.tool), bool(selector.agent), bool(selector.span), keys
            table = self._shapes.setdefault(keys[0] if keys else None, {}).setdefault(shape, {})
            values = [comparable(selector.attributes[key]) for key in keys]
            for names in product(*(each or (None,) for each in lists)):
                table.setdefault((*names, *values), []).append(id)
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
            found += self._exact_fits(record)
        for id, pattern in self.patterns:
            if pattern.fits(record):
                found += (id,)
        return found

    def _exact_fits(self, record: SpanRecord) -> tuple[str, ...]:
        found: list[str] = []
        attributes = _attributes_of(record)
        for first_key in (None, *attributes):
            for (tool, agent, span, keys), table in self._shapes.get(first_key, {}).items():
                values = (
                    (record.tool or "") if tool else None,
                    (record.agent or "") if agent else None,
                    record.name if span else None,
                    *map(attributes.get, keys),
                )
                found += table.get(values, ())
        return tuple(found)
