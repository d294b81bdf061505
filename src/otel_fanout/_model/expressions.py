"""The expressions of a manifest, and what each kind of them must give."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import msgspec

from . import limits
from .cel.program import EvaluationError, TooCostlyError, compile_expression, within_cel
from .digest import digest
from .outcomes import Outcome, Unstored
from .text import clip, to_json
from .values import attribute_text

Kind = Literal["key", "expect", "evidence", "items", "min_calls", "when", "when_said"]
"""The manifest's key. `when_said` is a `when` that runs on the text of each model output."""
TEXT = "text"
"""Beside `args` and `result`, the content of a model call holds its output as text, even if that is JSON."""
_ITEM_TEXT = 200


class Query(msgspec.Struct, frozen=True):
    """An expression, and what it is for."""

    kind: Kind
    source: str
    """Empty for the default evidence, which is the whole result."""
    variables: frozenset[str]
    id: str
    """Equal queries have one id, whichever manifests they are in."""
    show_keys: bool = False

    @classmethod
    def of(cls, kind: Kind, source: str, *, show_keys: bool = False) -> Query:
        """Raises ValueError if the source is no valid expression."""
        variables = compile_expression(source).variables if source else frozenset({"result"})
        return cls(kind, source, variables, digest([kind, source])[-16:], show_keys)

    def ask(self, content: Mapping[str, object]) -> Outcome | None:
        """Run the expression. Return None if the content lacks a variable that it reads."""
        if self.kind == "when_said" and TEXT in content:
            return self._ask_of_text(content)
        if not self.variables <= content.keys():
            return None
        try:
            return _READERS[self.kind](self.value_in(content), self)
        except EvaluationError as error:
            return Outcome(error=error.code)
        except TooCostlyError:
            return Outcome(limit="cost")

    def value_in(self, content: Mapping[str, object]) -> object:
        """Raises EvaluationError or TooCostlyError."""
        return compile_expression(self.source).evaluate(content) if self.source else content["result"]

    def _ask_of_text(self, content: Mapping[str, object]) -> Outcome | None:
        """An output without text says nothing. One that is JSON may be read as text or as data."""
        as_data = {name: value for name, value in content.items() if name != TEXT}
        outcome = self.ask(as_data | {"result": content[TEXT]}) if content[TEXT] else Outcome(False)
        return (self.ask(as_data) or outcome) if outcome and outcome.error else outcome


def outcomes_in(content: Mapping[str, object], queries: Iterable[Query]) -> dict[str, Outcome]:
    """The outcomes of those queries that the content can answer, by their ids."""
    return {query.id: outcome for query in queries if (outcome := query.ask(content)) is not None}


class Expressions(msgspec.Struct, frozen=True):
    """The queries that run on the calls of one branch."""

    name: str
    """Tells whether an evaluation of a span came from these very expressions."""
    key: Query | None = None
    expect: Query | None = None
    evidence: Query | None = None
    plans: tuple[Query, ...] = ()
    """The queries of the plans that other branches take from this one."""

    @classmethod
    def of(
        cls, key: Query | None, expect: Query | None, evidence: Query | None, plans: Iterable[Query] = ()
    ) -> Expressions:
        plans = tuple(sorted(set(plans), key=lambda query: query.id))
        sources = [each.source if each and each.source else None for each in (expect, evidence, key)]
        name = digest(sources + [each.id for each in plans])[-16:]
        return cls(name, key, expect, evidence or (expect and Query.of("evidence", "")), plans)

    @property
    def queries(self) -> list[Query]:
        return [*filter(None, (self.key, self.expect, self.evidence)), *self.plans]


def key_digest(value: object) -> str | None:
    """Keys are compared as text, so that the order 7 and the order "7" are one."""
    return _digest_of(attribute_text(value) if isinstance(value, bool | int | float) else value)


def item_id(key_digest: str) -> str:
    """A plan may have many items, all of which go into one attribute, so each is known by 80 bits of its digest."""
    return key_digest[-20:]


def _digest_of(value: object) -> str | None:
    try:
        return digest(value)
    except UnicodeError:
        return _digest_of(within_cel(value))
    except TypeError:
        return None
    except ValueError:
        raise TooCostlyError from None


def _read_key(value: object, query: Query) -> Outcome:
    return Outcome(error="wanted a value other than null") if value is None else Outcome(key_digest(value))


def _read_evidence(value: object, query: Query) -> Outcome:
    is_null = value is None and query.source
    return Outcome(error="wanted a value other than null") if is_null else Outcome(_digest_of(value))


def _read_truth(value: object, query: Query) -> Outcome:
    return Outcome(value) if isinstance(value, bool) else Outcome(error="wanted true or false")


def _read_count(value: Any, query: Query) -> Outcome:
    if type(value) not in (int, float) or value < 0 or value % 1 != 0:
        return Outcome(error="wanted a whole number from 0")
    return Outcome(limit="items") if value > limits.BRANCHES else Outcome(int(value))


def _read_items(value: object, query: Query) -> Outcome:
    if not isinstance(value, list):
        return Outcome(error="wanted a list of keys")
    if len(value) > limits.BRANCHES:
        return Outcome(limit="items")
    items: dict[str, object] = {}
    for item in value:
        if item is None or (hashed := key_digest(item)) is None:
            return Outcome(error="wanted a list of keys without null")
        items.setdefault(item_id(hashed), item)
    texts = tuple(clip(_item_text(item), _ITEM_TEXT) for item in items.values())
    return Outcome(tuple(items), texts=texts if query.show_keys else (), local_texts=Unstored.of(texts))


def _item_text(item: object) -> str:
    return to_json(item).decode() if isinstance(item, dict | list) else attribute_text(item)


_READERS: dict[Kind, Callable[[object, Query], Outcome]] = {
    "key": _read_key,
    "evidence": _read_evidence,
    "items": _read_items,
    "min_calls": _read_count,
    **dict.fromkeys(("expect", "when", "when_said"), _read_truth),
}
