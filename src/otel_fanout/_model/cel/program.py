"""Compiles a CEL expression over a call's `args` and `result`, and runs it. No error ever quotes either of the two."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from ..._extras import MissingExtraError, require
from .. import limits
from ..text import to_json
from .cost import ITERATIONS, Extent, most_copies, work_of
from .hints import compile_problem, describe_error, error_code
from .syntax import VARIABLES, parse, start_of_list_loops, variables_in

_MOST_COPIES = 100_000
_SLICE = "_slice"
_SLICE_LENGTH = 100
_SHORT_CONTENT = 2000
"""Content of fewer bytes holds no list that is worth slicing."""


class EvaluationError(Exception):
    """The expression ended in an error. `hints.describe_error` puts the code into words."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code)
        self.code = code
        self.detail = detail
        """The runtime's own message, which may quote the content."""


class TooCostlyError(Exception):
    """The expression was not run to its end, because it would do too much work on this content."""


@cache
def _environment(*more_variables: str) -> Any:
    cel, strings, optional = (
        require(f"cel_expr_python.{module}", "an expression", "cel")
        for module in ("cel", "ext.ext_strings", "ext.ext_optional")
    )
    return cel.NewEnv(
        variables=dict.fromkeys(VARIABLES + more_variables, cel.Type.DYN),
        extensions=[strings.ExtStrings(), optional.ExtOptional()],
    )


class Program:
    """Raises ValueError if the source is no valid expression."""

    def __init__(self, source: str) -> None:
        if len(source) > limits.EXPRESSION_LENGTH:
            raise ValueError(f"longer than the limit of {limits.EXPRESSION_LENGTH:,} characters; shorten it")
        self._source, self._tokens = source, parse(source)
        if most_copies(self._tokens) > _MOST_COPIES:  # even compiling it could take hours
            raise ValueError("its loops could copy a value too often; use fewer loops, or fewer lists and sums in them")
        try:
            self._compiled = _environment().compile(source)
            self.result_type = str(self._compiled.return_type())
        except MissingExtraError as error:
            raise ValueError(str(error)) from None
        except (RuntimeError, TypeError) as error:
            raise ValueError(compile_problem(error, self._tokens)) from None
        if self.result_type.startswith("optional"):
            raise ValueError(describe_error("optional"))
        self.variables = variables_in(self._tokens)
        self._list_and_loops = self._split_at_loops()
        self._most_iterations = limits.EXPRESSION_WORK if self._list_and_loops else ITERATIONS
        self._is_always_affordable: dict[int, bool] = {}

    def evaluate(self, content: Mapping[str, object]) -> object:
        """`content` must hold its `variables`. Raises EvaluationError or TooCostlyError."""
        data: Any = {name: content[name] for name in self.variables}
        text = to_json(data)
        if not self._is_affordable(data, len(text)):
            raise TooCostlyError
        run = self._run_in_slices if self._list_and_loops and len(text) > _SHORT_CONTENT else self._run_whole
        # The runtime cuts a string at a NUL, and refuses all of a variable for one integer past 64 bits.
        if b"\\u0000" not in text:
            try:
                return run(data)
            except EvaluationError as error:
                if error.code != "other":
                    raise
        return run({name: within_cel(value) for name, value in data.items()})

    def _is_affordable(self, data: Mapping[str, object], size: int) -> bool:
        """Most content is so small that its shape need not be looked at."""
        bits = size.bit_length()
        if bits not in self._is_always_affordable:
            self._is_always_affordable[bits] = self._is_within_limit(dict.fromkeys(data, Extent(2**bits, 2**bits)))
        return self._is_always_affordable[bits] or self._is_within_limit({it: Extent.of([data[it]]) for it in data})

    def _is_within_limit(self, variables: Mapping[str, Extent]) -> bool:
        return work_of(self._tokens, variables, self._most_iterations) <= limits.EXPRESSION_WORK

    def _split_at_loops(self) -> tuple[Any, Any] | None:
        """For `list.filter(...).map(...)`, one program that gives the list, and one that loops over a slice of it."""
        if (start := start_of_list_loops(self._tokens)) is None:
            return None
        return _environment().compile(self._source[:start]), _environment(_SLICE).compile(_SLICE + self._source[start:])

    def _run_in_slices(self, data: dict[str, object]) -> object:
        """The runtime takes quadratic time to build a list, and gives up before its 10,000th element."""
        assert self._list_and_loops is not None
        gives_list, loops = self._list_and_loops
        whole = self._run(gives_list, data)
        if not isinstance(whole, list):
            return self._run_whole(data)
        slices = (whole[start : start + _SLICE_LENGTH] for start in range(0, len(whole), _SLICE_LENGTH))
        return [element for each in slices for element in self._run(loops, data | {_SLICE: each})]

    def _run_whole(self, data: dict[str, object]) -> object:
        return self._run(self._compiled, data)

    def _run(self, compiled: Any, data: dict[str, object]) -> Any:
        try:
            value = compiled.eval(data=data)
            plain = value.plain_value()
        except (RuntimeError, SystemError) as error:  # the second is for an optional value inside a list
            if "budget exceeded" in str(error):
                raise TooCostlyError from None
            raise EvaluationError("other", str(error)) from None
        # An error comes back as its message, which may quote the content.
        if isinstance(plain, str) and str(value.type()) != "STRING":
            raise EvaluationError(error_code(plain, self._source), plain)
        return plain


compile_expression = lru_cache(maxsize=256)(Program)


def within_cel(data: object) -> object:
    """The data without what the runtime cannot hold: NULs, lone surrogates and integers past 64 bits."""
    if isinstance(data, dict):
        return {within_cel(key): within_cel(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [within_cel(each) for each in data]
    if isinstance(data, str):
        return re.sub("[\0\ud800-\udfff]", "\ufffd", data)
    if isinstance(data, int) and not -(2**63) <= data < 2**64:
        return float(max(min(data, 10**308), -(10**308)))
    return data
