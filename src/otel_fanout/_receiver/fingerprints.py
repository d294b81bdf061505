"""Lets selectors find a span after the text that they select by has been dropped.

A selector needs only equality, so a dropped attribute leaves a short hash, from which the selector's own value is put
back when the span is judged. A short value can be guessed from its hash. So an attribute that may hold a prompt, an
argument or a result leaves none: it only leaves the answers to the selectors that were known when the span came. The
same holds for the name of a plain span, if it is too long to be a mere label.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from hashlib import blake2b

from .._dialects.message_shapes import INPUT_KEYS, OUTPUT_KEYS
from .._dialects.shapes import ARGUMENT_KEYS, RESULT_KEYS
from .._model.manifest import FrozenManifest
from .._model.matching import comparable, glob
from .._model.schema import Selector, names_in
from .._model.span import Span

FINGERPRINTS = "fanout.replay.fingerprints"
WITHHELD_NAME = "(name not stored)"
_NAME = "\0name"
"""Stands for the span's name among the keys of attributes."""
_CONTENT_KEYS = frozenset({_NAME, *ARGUMENT_KEYS, *RESULT_KEYS, *INPUT_KEYS, *OUTPUT_KEYS})
_CONTENT_WORDS = re.compile("arg|completion|content|input|instruction|message|output|param|prompt|result|text", re.I)
_CACHED_LENGTH = 200

Condition = tuple[str, str]
"""A key, and the value that a selector asks of it."""


def conditions_of(manifest: FrozenManifest) -> set[Condition]:
    """Return what the manifest's selectors ask of attributes, and of names that a span may have lost."""
    conditions: set[Condition] = set()
    for selector in (*manifest.selectors.values(), manifest.parent, manifest.join, *manifest.forbidden):
        if isinstance(selector, Selector):
            conditions.update((key, comparable(value)) for key, value in selector.attributes.items())
            conditions.update(
                (_NAME, name) for name in names_in(selector.span) if "*" in name or may_hold_content(name)
            )
    return conditions


def on_content(conditions: Iterable[Condition]) -> set[Condition]:
    return {condition for condition in conditions if _may_be_content(condition[0])}


def may_hold_content(name: str) -> bool:
    """Return True if a span's name may hold a query or a prompt."""
    return len(name) > 80 or name.count(" ") > 2


class Fingerprinter:
    def __init__(self, known: Iterable[Condition]) -> None:
        self._values: dict[str, list[str]] = {}
        for key, value in on_content(known):
            self._values.setdefault(key, []).append(value)
        self._names = [glob(pattern) for pattern in self._values.get(_NAME, ())]

    def mark(self, copy: Span, original: Span) -> None:
        """Give the copy the fingerprints of the attributes that it lacks."""
        kept, hashes = copy.attributes, []
        for key, value in original.attributes.items():
            if kept.get(key) is value:
                continue
            if not _may_be_content(key):
                text = comparable(value)
                hashes.append(_hash(key, text) if len(text) > _CACHED_LENGTH else _cached_hash(key, text))
                continue
            hashes.append(_cached_hash(key, "", "withheld"))
            for asked in self._values.get(key, ()):
                hashes.append(_cached_hash(key, asked, "" if asked == comparable(value) else "differs"))
        kept[FINGERPRINTS] = hashes

    def withhold_name(self, copy: Span) -> None:
        """A name that a known selector asks for is no content, and stays."""
        if not any(matches(copy.name) for matches in self._names):
            copy.name = WITHHELD_NAME
            answers = (_cached_hash(_NAME, asked, "differs") for asked in self._values.get(_NAME, ()))
            copy.attributes[FINGERPRINTS] += [_cached_hash(_NAME, "", "withheld"), *answers]


def restore(spans: Iterable[Span], conditions: Iterable[Condition]) -> None:
    """Give the spans back those of their attributes that the conditions ask for."""
    by_hash = {_cached_hash(*condition): condition for condition in conditions if condition[0] != _NAME}
    for span in spans if by_hash else ():
        span.attributes.update(by_hash[each] for each in span.attributes[FINGERPRINTS] if each in by_hash)


def unanswered(spans: Iterable[Span], conditions: Iterable[Condition]) -> Iterator[Span]:
    """Yield the spans that lost content before one of the conditions on it was known."""
    questions = [
        (_cached_hash(key, "", "withheld"), {_cached_hash(key, value), _cached_hash(key, value, "differs")})
        for key, value in on_content(conditions)
    ]
    for span in spans if questions else ():
        hashes = span.attributes[FINGERPRINTS]
        if any(withheld in hashes and answers.isdisjoint(hashes) for withheld, answers in questions):
            yield span


@lru_cache(maxsize=4096)
def _may_be_content(key: str) -> bool:
    return key in _CONTENT_KEYS or _CONTENT_WORDS.search(key) is not None


def _hash(key: str, value: str, remark: str = "") -> int:
    """The ledger stores the result, so this must never change."""
    text = f"{key}\0{value}\0{remark}".encode(errors="backslashreplace")
    return int.from_bytes(blake2b(text, digest_size=6).digest(), "big")


_cached_hash = lru_cache(maxsize=8192)(_hash)
