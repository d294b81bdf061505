"""Just enough of CEL's syntax to see which variables an expression reads, and where its loops are.

The runtime does not show its own syntax tree. An expression becomes a list of tokens, in which each pair of brackets is
one token that holds its comma-separated parts.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

VARIABLES = ("args", "result")
LIST_LOOPS = frozenset({"map", "filter"})
LOOPS = LIST_LOOPS | {"all", "exists", "exists_one", "existsOne", "optMap", "optFlatMap"}

_TOKEN = re.compile(
    r"""//[^\n]*|(?i:b?r)(?:\"\"\".*?\"\"\"|'''.*?'''|"[^"]*"|'[^']*')"""
    r"""|(?i:b?)(?:\"\"\"(?:\\.|[^\\])*?\"\"\"|'''(?:\\.|[^\\])*?'''|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
    r"""|\d+\.\d\w*|\w+|\.\??|\S""",
    re.DOTALL,
)


class Token(NamedTuple):
    text: str
    """For a pair of brackets, the opening one."""
    start: int
    parts: list[list[Token]]
    """For a pair of brackets, the tokens between its commas."""

    @property
    def is_string(self) -> bool:
        return self.text.endswith(("'", '"'))

    @property
    def is_dot(self) -> bool:
        return self.text in (".", ".?")

    @property
    def is_operand(self) -> bool:
        """Whether a value can start or end with this token."""
        return bool(self.parts) or self.is_string or (self.text != "in" and re.match(r"\w", self.text) is not None)


def parse(source: str) -> list[Token]:
    """Brackets that do not match are left for the runtime to refuse."""
    root = Token("(", 0, [[]])
    open_brackets = [root]
    for found in _TOKEN.finditer(source):
        text, parts = found[0], open_brackets[-1].parts
        if text in ("(", "[", "{"):
            open_brackets.append(Token(text, found.start(), [[]]))
            parts[-1].append(open_brackets[-1])
        elif text in (")", "]", "}") and len(open_brackets) > 1:
            open_brackets.pop()
        elif text == "," and len(open_brackets) > 1:
            parts.append([])
        elif not text.startswith("//"):
            parts[-1].append(Token(text, found.start(), []))
    return root.parts[0]


def sequences(tokens: list[Token]) -> Iterator[list[Token]]:
    """The tokens, and then those of every part of every pair of brackets among them, at any depth."""
    found = [tokens]
    for sequence in found:
        yield sequence
        found += [part for token in sequence for part in token.parts]


def variables_in(tokens: list[Token]) -> frozenset[str]:
    """In `result.args` the second word is a field. In `.args` it is the variable."""
    return frozenset(
        token.text
        for sequence in sequences(tokens)
        for place, token in enumerate(sequence)
        if token.text in VARIABLES and not (place > 1 and sequence[place - 1].is_dot and sequence[place - 2].is_operand)
    )


def start_of_list_loops(tokens: list[Token]) -> int | None:
    """For `a.b.filter(...).map(...)`, the position in the source of the dot before `filter`.

    None unless the whole expression is one value that is followed by calls of `map` and `filter`.
    """
    if not all(token.is_operand or token.is_dot for token in tokens):
        return None
    end = len(tokens)
    while end > 3 and tokens[end - 1].text == "(" and tokens[end - 2].text in LIST_LOOPS and tokens[end - 3].is_dot:
        end -= 3
    return tokens[end].start if end < len(tokens) else None
