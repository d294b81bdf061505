"""A branch's CEL expressions over a call's `args` and `result`. No message ever quotes either of the two."""

import re
from functools import cache, lru_cache
from typing import Any

import msgspec

from .._extras import MissingExtraError, require
from . import limits
from .digest import digest
from .text import clip, printable, to_json
from .values import attribute_text

VARIABLES = ("args", "result")
_LOOPS = frozenset({"all", "exists", "exists_one", "existsOne", "map", "filter"})
_GROWTH = 100_000
_ITERATIONS = 10_000
"""The CEL runtime stops an expression after this many."""
_TOKEN = re.compile(
    r"""//[^\n]*|(?i:b?r)(?:\"\"\".*?\"\"\"|'''.*?'''|"[^"]*"|'[^']*')"""
    r"""|b?(?:\"\"\"(?:\\.|[^\\])*?\"\"\"|'''(?:\\.|[^\\])*?'''|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
    r"""|(\w+|[][(){},:+.])""",
    re.DOTALL,
)


class ContentError(Exception):
    """The expression needs a value that is absent, or too large for it."""


@cache
def _environment() -> Any:
    cel = require("cel_expr_python.cel", "an expression", "cel")
    return cel.NewEnv(variables=dict.fromkeys(VARIABLES, cel.Type.DYN))


class Expression:
    """Raises ValueError if the source is no valid expression."""

    def __init__(self, source: str) -> None:
        if len(source) > limits.EXPRESSION_LENGTH:
            raise ValueError(f"longer than the limit of {limits.EXPRESSION_LENGTH:,} characters; shorten it")
        self._cost = _Cost([token for token in _TOKEN.findall(source) if token])
        if self._cost.growth > _GROWTH:  # even compiling it could take hours
            raise ValueError("its loops could copy a value too often; use fewer loops, or fewer lists and sums in them")
        try:
            self._program = _environment().compile(source)
        except MissingExtraError as error:
            raise ValueError(str(error)) from None
        except (RuntimeError, TypeError) as error:
            cause = re.sub(r"^\w+: (ERROR: <input>:\S+ )?| \(in container ''\)", "", str(error).partition("\n")[0])
            raise ValueError(f"{printable(clip(cause, 200))}; write CEL over `args` and `result`") from None
        self.source = source
        self.result_type = str(self._program.return_type())
        self.variables = self._cost.variables

    def evaluate(self, content: dict[str, object]) -> object:
        """Its value, or None after an error. Raises ContentError."""
        if not self.variables <= content.keys():
            raise ContentError
        data: Any = {name: content[name] for name in self.variables}
        text = to_json(data)
        if self._cost.on(text) > limits.EXPRESSION_WORK:
            raise ContentError
        # The runtime cuts a string at a NUL, and refuses all of a variable for one integer past 64 bits.
        if b"\\u0000" in text or (value := self._run(data)) is None:
            return self._run(_within_cel(data))
        return value

    def _run(self, data: object) -> object:
        try:
            value = self._program.eval(data=data)
        except RuntimeError as error:
            if "budget exceeded" in str(error):
                raise ContentError from None
            return None
        plain = value.plain_value()
        # An error comes back as its message, which may quote the content.
        return None if isinstance(plain, str) and str(value.type()) != "STRING" else plain


def _within_cel(data: object) -> object:
    if isinstance(data, dict):
        return {_within_cel(key): _within_cel(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_within_cel(each) for each in data]
    if isinstance(data, str):
        return re.sub("[\0\ud800-\udfff]", "\ufffd", data)
    if isinstance(data, int) and not -(2**63) <= data < 2**64:
        return float(max(min(data, 10**308), -(10**308)))
    return data


class _Cost:
    """An upper estimate of an expression's work. The runtime counts iterations, but not what each of them does."""

    def __init__(self, tokens: list[str]) -> None:
        self._tokens = len(tokens)
        self._builds_lists = self._rereads = False
        self._loops = self._copies = self._inner_maps = 0
        self.variables: set[str] = set()
        brackets: list[str] = []
        for before, token in zip(["", *tokens], tokens, strict=False):
            if token == "(" and before in _LOOPS:
                self._loops += 1
                self._builds_lists |= before in ("map", "filter")
                self._rereads |= "loop" in brackets
                self._inner_maps += before == "map" and "loop" in brackets
                brackets.append("loop")
            elif token in "([{":
                brackets.append(token)
            elif token in ")]}":
                del brackets[-1:]
            elif token == "+" or (token in ",:" and brackets[-1:] in (["["], ["{"]) and before not in "[{,:"):
                self._copies += 1
            elif token in VARIABLES and not (before == "." and self._is_field(tokens, token)):
                self.variables.add(token)
                self._rereads |= "loop" in brackets

    @staticmethod
    def _is_field(tokens: list[str], name: str) -> bool:
        """In `result.args` the second word is a field. In `.args` it is the variable."""
        places = [place for place, token in enumerate(tokens) if token == name and tokens[place - 1] == "."]
        return all(place > 1 and tokens[place - 2] not in "([{,+" for place in places)

    @property
    def growth(self) -> int:
        """How many copies of a value it could make."""
        return int((self._copies + 1) ** self._loops)

    def on(self, content: bytes) -> int:
        one_pass = len(content) // 8 + 1
        if not self._loops:
            return self._tokens * one_pass
        longest_list = content.count(b",") + self._tokens
        iterations = min(longest_list**self._loops, _ITERATIONS)
        passes = self.growth * (iterations if self._rereads else 1)
        passes *= longest_list ** max(self._inner_maps - 1, 0)  # each can put one value in every place of a list
        return int(self._tokens * one_pass * passes + self._builds_lists * iterations**2)


compile_expression = lru_cache(maxsize=256)(Expression)


class Expressions(msgspec.Struct, frozen=True):
    """Those of one branch, as their sources."""

    expect: str | None
    evidence: str | None
    key: str | None
    name: str
    """Tells whether an outcome on a span came from these very expressions."""

    @classmethod
    def of(cls, expect: str | None, evidence: str | None, key: str | None) -> "Expressions":
        return cls(expect, evidence, key, digest([expect, evidence, key])[-16:])

    def variables(self) -> set[str]:
        """Those that must be read for them."""
        sources = filter(None, (self.expect, self.evidence or (self.expect and "result"), self.key))
        return set().union(*(compile_expression(source).variables for source in sources))

    def key_of(self, content: dict[str, object]) -> str | None:
        """The digest of the call's key, or None if the expression gives none. Raises ContentError."""
        value = None if self.key is None else compile_expression(self.key).evaluate(content)
        return None if value is None else key_digest(value)

    def check(self, content: dict[str, object], attested: str | None = None) -> tuple[bool, str | None]:
        """Whether `expect` holds, and the digest of the evidence unless one was attested. Raises ContentError."""
        assert self.expect is not None
        passed = compile_expression(self.expect).evaluate(content) is True
        if attested is not None:
            return passed, attested
        if self.evidence is not None:
            evidence = compile_expression(self.evidence).evaluate(content)
            return (False, None) if evidence is None else (passed, _digest_of(evidence))
        if "result" not in content:
            raise ContentError
        return passed, _digest_of(content["result"])


def _digest_of(value: object) -> str | None:
    try:
        return digest(value)
    except UnicodeError:
        return _digest_of(_within_cel(value))
    except TypeError:
        return None
    except ValueError:
        raise ContentError from None


def key_digest(value: object) -> str | None:
    """Keys are compared as text, so that the order 7 and the order "7" are one."""
    return _digest_of(attribute_text(value) if isinstance(value, bool | int | float) else value)
