"""What to write instead, for people who are used to Python or JavaScript.

The runtime's own errors may quote the content. So an error of an evaluation is reduced to a short code, which can be
stored anywhere, and the code is put into words when it is shown.
"""

import re

from ..text import clip, printable, quote
from .syntax import Token, sequences

_OPTIONAL_FIELD = "x.?field.orValue(default)"
_NUMBERS = "CEL does not mix int and double, so write 100.0 for 100, or convert with double(x) or int(x)"
_LOOP = "list.map(x, x.name), list.filter(x, x > 0), list.all(x, ...) or list.exists(x, ...)"
_WORDS = {
    "and": "&&",
    "or": "||",
    "not": "!(...), as in !(x in list)",
    "is": "== or !=",
    "if": "condition ? a : b",
    **dict.fromkeys(("None", "undefined", "nil"), "null"),
    "True": "true",
    "False": "false",
    **dict.fromkeys(("for", "lambda"), _LOOP),
}
_FUNCTIONS = {
    **dict.fromkeys(("len", "length", "count"), "size(x)"),
    **dict.fromkeys(("str", "String", "toString"), "string(x)"),
    **dict.fromkeys(("float", "Number", "parseFloat"), "double(x)"),
    "parseInt": "int(x)",
    **dict.fromkeys(("lower", "toLowerCase"), "x.lowerAscii()"),
    **dict.fromkeys(("upper", "toUpperCase"), "x.upperAscii()"),
    "strip": "x.trim()",
    "startswith": "x.startsWith(...)",
    "endswith": "x.endsWith(...)",
    "includes": "text.contains(x) or x in list",
    **dict.fromkeys(("any", "some"), "list.exists(x, ...)"),
    "every": "list.all(x, ...)",
    "get": _OPTIONAL_FIELD,
    "keys": "x.map(key, key)",
    "values": "x.map(key, x[key])",
    "isinstance": "type(x) == string",
}
_SYMBOLS = {"===": "==", "!==": "!=", "=>": _LOOP, "?.": _OPTIONAL_FIELD, "??": _OPTIONAL_FIELD}
_MIXED_NUMBERS = re.compile(r"\((u?int(64)?, double|double, u?int(64)?)\)")

_ERRORS = {
    "length": "`.length` is not CEL; write size(x)",
    "numbers": _NUMBERS,
    "no_fields": "it reads a field of a value that has none, such as a text, a list or null",
    "in_text": "`in` works on lists and maps; for a text, write text.contains(x)",
    "types": "it gives an operator or a function a value of the wrong type",
    "index": "it reads past the end of a list; write list[?0].orValue(default), or list[size(list) - 1] for the last",
    "optional": "it gives an optional value; add .orValue(default)",
}


def compile_problem(error: Exception, tokens: list[Token]) -> str:
    """Why the runtime refused an expression, and what to write."""
    cause = re.sub(r"^\w+: (ERROR: <input>:\S+ )?| \(in container ''\)", "", str(error).partition("\n")[0])
    remedy = _NUMBERS if _MIXED_NUMBERS.search(cause) else "write CEL over `args` and `result`"
    for sequence in sequences(tokens):
        for place in range(len(sequence)):
            if spelling := _spelling_at(sequence, place):
                return f"{printable(clip(cause, 200))}; {spelling}"
    return f"{printable(clip(cause, 200))}; {remedy}"


def _spelling_at(tokens: list[Token], place: int) -> str | None:
    word, following = tokens[place].text, "".join(token.text for token in tokens[place : place + 3])
    is_field = place > 0 and tokens[place - 1].is_dot
    if word in _FUNCTIONS and following.startswith(f"{word}("):
        return f"for `{word}(...)`, write {_FUNCTIONS[word]}"
    if word in _WORDS and not is_field:
        return f"for `{word}`, write {_WORDS[word]}"
    if word == "length" and is_field:
        return "for `.length`, write size(x)"
    return next((f"for `{it}`, write {_SYMBOLS[it]}" for it in _SYMBOLS if following.startswith(it)), None)


def error_code(message: str, source: str) -> str:
    """The code of an error of the runtime. It names a field only if the expression itself does."""
    missing = re.search(r'Key not found in map : "(.*)"', message)
    if (missing[1] == "length" if missing else "SELECT" in message) and re.search(r"\.length\b", source):
        return "length"
    if missing and missing[1] in re.findall(r"[\w-]+", source):
        return f"field {missing[1]}"
    signs = {
        "field": "Key not found" in message,
        "numbers": bool(_MIXED_NUMBERS.search(message)),
        "no_fields": "SELECT" in message or "_?._" in message,
        "in_text": "@in" in message,
        "types": "No matching overloads" in message,
        "index": "Index error" in message,
    }
    return next((code for code, applies in signs.items() if applies), "other")


def describe_error(code: str) -> str:
    kind, _, detail = code.partition(" ")
    if kind == "field":
        name = printable(clip(detail, 80)) or "field"
        return (
            f"{f'the field {quote(detail)}' if detail else 'a field'} is missing; if it may be, "
            f"write has(x.{name}) or x.?{name}.orValue(default)"
        )
    if kind == "wanted":
        return f"it must give {printable(clip(detail, 80))}"
    return _ERRORS.get(kind, "it ended in an error")
