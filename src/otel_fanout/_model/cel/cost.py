"""An upper estimate of an expression's work, in bytes copied. Reading a byte counts as an eighth of copying it.

The runtime counts the iterations of loops, but not what each of them does, and it cannot be interrupted. So the work is
estimated beforehand. The estimate follows the expression through the content: a field costs only its own size, and a
loop runs only as often as its own list is long.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..text import to_json
from .syntax import LIST_LOOPS, LOOPS, Token, sequences

ITERATIONS = 10_000
"""The runtime stops an expression once its loops have run this many times in all."""
_TESTS = frozenset(
    {"size", "has", "contains", "startsWith", "endsWith", "matches", "indexOf", "lastIndexOf", "hasValue"}
)
_SCALAR_BYTES = 8
_FORMATTED_BYTES = 1000


@dataclass(frozen=True)
class Extent:
    """How large the values of a part of an expression are."""

    size: int
    """Their bytes, summed over every time that the part is evaluated."""
    longest: int
    """No list or map in them, at any depth, has more entries."""
    values: Sequence[Any] | None = None
    """The values themselves, if they come straight from the content."""
    repeats: int = 1
    """How often each of `values` occurs."""

    @classmethod
    def of(cls, values: Sequence[Any], repeats: int = 1) -> Extent:
        return cls(len(to_json(values)) * repeats, _longest_in(values), values, repeats)

    def times(self, count: int) -> Extent:
        return replace(self, size=self.size * count, repeats=self.repeats * count)

    def field(self, name: str) -> Extent:
        if self.values is None:
            return self
        return Extent.of([each[name] for each in self.values if isinstance(each, dict) and name in each], self.repeats)

    def elements(self) -> Extent:
        if self.values is None:
            return self
        return Extent.of([item for each in self.values if isinstance(each, dict | list) for item in each], self.repeats)

    @property
    def length(self) -> int:
        """The most times that one loop over one of the values could run."""
        if self.values is None:
            return max(self.longest, 1)
        return max((len(each) for each in self.values if isinstance(each, dict | list)), default=1)


def _longest_in(values: Sequence[Any]) -> int:
    containers = [each for each in values if isinstance(each, dict | list)]
    for outer in containers:
        inner = outer.values() if isinstance(outer, dict) else outer
        containers += [each for each in inner if isinstance(each, dict | list)]
    return max(map(len, containers), default=0)


def _sum_of(extents: Sequence[Extent]) -> Extent:
    return Extent(sum(each.size for each in extents), sum(each.longest for each in extents))


def work_of(tokens: list[Token], variables: Mapping[str, Extent], most_iterations: int = ITERATIONS) -> int:
    estimate = _Estimate(most_iterations)
    value = estimate.expression(tokens, variables, 1)
    return estimate.work + value.size


class _Estimate:
    """Each method adds up the work of a part that is evaluated `runs` times, and returns the extent of its values."""

    def __init__(self, most_iterations: int) -> None:
        self.work = 0
        self._most_iterations = most_iterations

    def expression(self, tokens: list[Token], variables: Mapping[str, Extent], runs: int) -> Extent:
        self.work += runs * len(tokens) * _SCALAR_BYTES
        chains: list[list[Token]] = [[]]
        for token in tokens:
            if token.is_operand or token.is_dot:
                chains[-1].append(token)
            else:
                chains.append([])
        operands = [self._chain(chain, variables, runs) for chain in chains if chain]
        if len(operands) == 1:
            return operands[0]
        total, operators = _sum_of(operands), [token.text for token in tokens]
        self.work += total.size // 8 + total.size * operators.count("+")
        return total if "+" in operators or "?" in operators or ":" in operators else Extent(runs * _SCALAR_BYTES, 0)

    def _chain(self, tokens: list[Token], variables: Mapping[str, Extent], runs: int) -> Extent:
        """A name, a literal or a pair of brackets, with the fields, indexes and calls that follow it."""
        tokens = [token for token in tokens if not token.is_dot]
        value = Extent(0, 0)
        for place, token in enumerate(tokens):
            if token.text == "(" and place:
                value = self._call(tokens[place - 1].text, value, token.parts, variables, runs)
            elif token.parts:
                parts = [self.expression(part, variables, runs) for part in token.parts]
                value = Extent(value.size, value.longest) if place else self._literal(parts)
            elif place + 1 < len(tokens) and tokens[place + 1].text == "(":
                continue  # the name of a function
            elif place:
                value = value.field(token.text)
            else:
                value = variables.get(token.text) or Extent(runs * len(token.text), 0)
        return value

    def _literal(self, parts: Sequence[Extent]) -> Extent:
        total = _sum_of(parts)
        self.work += total.size
        return Extent(total.size, max(total.longest, len(parts)))

    def _call(
        self, name: str, target: Extent, parts: list[list[Token]], variables: Mapping[str, Extent], runs: int
    ) -> Extent:
        if name in LOOPS and len(parts) > 1 and parts[0]:
            return self._loop(name, target, parts, variables, runs)
        arguments = [self.expression(part, variables, runs) for part in parts]
        total = _sum_of([target, *arguments])
        if name in _TESTS:
            is_quick = name == "has" or (name == "size" and any(map(_holds_no_text, (target, *arguments))))
            self.work += 0 if is_quick else total.size // 8
            return Extent(runs * _SCALAR_BYTES, 0)
        if name in ("replace", "join"):
            # What they insert may go between any two characters.
            place = min(name == "replace", len(parts) - 1)
            is_literal = len(parts[place]) == 1 and parts[place][0].is_string
            inserted = len(parts[place][0].text) - 2 if is_literal else arguments[place].size
            places = runs * target.length if name == "join" else _places_in(target, parts[0])
            total = Extent(total.size + places * inserted, 0)
        elif name == "format":
            total = Extent(total.size + target.size * _FORMATTED_BYTES, 0)
        elif name == "split":
            total = Extent(total.size, target.size)
        self.work += total.size
        return total

    def _loop(
        self, name: str, target: Extent, parts: list[list[Token]], variables: Mapping[str, Extent], runs: int
    ) -> Extent:
        is_optional = name.startswith("opt")
        length = 1 if is_optional else min(target.length, self._most_iterations)
        iterations = min(runs * length, self._most_iterations)
        inner = {variable: extent.times(length) for variable, extent in variables.items()}
        inner[parts[0][0].text] = target if is_optional else target.elements()
        body = [self.expression(part, inner, iterations) for part in parts[1:]][-1]
        if name in LIST_LOOPS and runs > 1:
            # The runtime copies the list so far for each element that it adds.
            self.work += min(iterations * length, self._most_iterations**2) // 2
        if name == "filter":
            return target
        if name == "map" or is_optional:
            return Extent(body.size, max(body.longest, length))
        return Extent(runs * _SCALAR_BYTES, 0)


def _holds_no_text(extent: Extent) -> bool:
    """The size of a list or a map is known at once, while the characters of a text are counted."""
    return extent.values is not None and not any(isinstance(each, str) for each in extent.values)


def _places_in(text: Extent, sought: list[Token]) -> int:
    """How often `replace` could find what it seeks. An escape of up to ten characters stands for one."""
    literal = sought[0].text if len(sought) == 1 and sought[0].is_string else ""
    return text.size // max(len(literal) - 8 - 9 * literal.count("\\"), 1)


def most_copies(tokens: list[Token]) -> int:
    """How many copies of a value the loops could make, whatever the content is."""
    loops = copies = 0
    for sequence in sequences(tokens):
        for before, token in zip([None, *sequence], sequence, strict=False):
            loops += token.text == "(" and before is not None and before.text in LOOPS
            copies += token.text == "+"
            if token.text in ("[", "{"):
                colons = sum(each.text == ":" for part in token.parts for each in part)
                copies += max(sum(map(bool, token.parts)) - 1, 0) + colons
    return int((copies + 1) ** loops)
