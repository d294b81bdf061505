"""What expressions gave on some content. Outcomes are kept and stored in place of that content."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")


class Unstored(msgspec.Struct, Generic[T], dict=True):
    """Holds content that must not leave the process. It has no fields, so encoding or printing it shows nothing."""

    @classmethod
    def of(cls, value: T) -> Unstored[T]:
        holder = cls()
        vars(holder)["value"] = value
        return holder

    def get(self) -> T | None:
        """None if the holder was read back from storage."""
        return vars(self).get("value")


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one expression gave."""

    value: bool | int | str | tuple[str, ...] | None = None
    """A truth, a count, a digest, or the ids of a plan's items. None if the expression gave nothing of use."""
    error: str | None = None
    """The code of its error, as in `cel.hints`."""
    limit: str | None = None
    """The limit that kept it from an answer: its `cost`, the `size` of the content, the number of a plan's `items`, or
    that the content lay on `two_spans`."""
    texts: tuple[str, ...] = ()
    """The items of a plan, if the manifest has `show_keys`."""
    local_texts: Unstored[tuple[str, ...]] | None = None
    """The items of a plan, in the process that saw them."""


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    """The outcomes of expressions on one piece of a span's content, by the ids of their queries."""

    outcomes: dict[str, Outcome] = {}
    content: Unstored[Mapping[str, object]] | None = None
    """The content itself, if an expression may need it together with that of another span."""


NO_READING = Reading()

# A span's readings are filed under these places.
OWN = "own"
"""The span's own arguments and result."""
PARENT = "parent"
"""The span's own arguments and result, as read for the plans of the run whose parent it is."""
MESSAGES = "messages"
"""A model call's last user message and its output, which may stand for an agent's arguments and result."""


def request_place(index: int) -> str:
    return f"request {index}"


def reply_place(index: int) -> str:
    return f"reply {index}"
