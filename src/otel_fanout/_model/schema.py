"""The keys of manifests and contracts, and the messages for those that are wrong."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, NoReturn, TypeVar

import msgspec
from msgspec import Meta

from . import limits
from .spelling import OddNumber, as_meant, read_number
from .text import parse_duration, printable, quote


class ManifestError(ValueError):
    """A manifest or contract that cannot be used. The message names the file, the key and the remedy."""

    key = ""
    """The path of the key that is wrong, such as `required[1].items`, if one is."""


Name = Annotated[str, Meta(min_length=1)]
Names = Name | Annotated[tuple[Name, ...], Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1, le=2**31)]
Millis = Annotated[float, Meta(ge=0)]
Duration = Annotated[str | float, Meta(description="500ms, 30s, 5m, 1h30m, 2d, 90 seconds, or a number of seconds.")]
Rule = Literal["unique", "first_success", "last_attempt", "each"]
Proof = Literal["verified", "status"]


class _Keys(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    pass


class Selector(_Keys, frozen=True, kw_only=True):
    """Picks spans. Every key that is given must fit. A list means any of its names, and `*` matches any text."""

    tool: Names | None = None
    agent: Names | None = None
    span: Names | None = None
    attributes: dict[Name, str | bool | int | float] = {}

    def is_empty(self) -> bool:
        return not any(self.criteria)

    @property
    def criteria(self) -> tuple[object, ...]:
        """What the selector asks of a span, without the other keys that a branch has."""
        return self.tool, self.agent, self.span, dict(sorted(self.attributes.items()))


def names_in(given: str | tuple[str, ...] | None) -> tuple[str, ...]:
    """The names that a selector's `tool`, `agent` or `span` gives."""
    return (given,) if isinstance(given, str) else tuple(dict.fromkeys(given or ()))


class FromRun(_Keys, frozen=True, kw_only=True, rename={"source": "from"}):
    """A value that the run itself gives, such as the plan that a model made."""

    source: Annotated[Name, Meta(description="The branch whose calls give it. Default: the parent.")] | None = None
    value: Annotated[Name, Meta(description="CEL over `args` and `result`, such as result.topics.")]


class NamedAttempt(_Keys, frozen=True, kw_only=True):
    """Only the attempt with this id counts."""

    attempt: Name | int


class Branch(Selector, frozen=True, kw_only=True):
    """Work that is owed. Without a selector key it fits the tool or agent named like its id."""

    id: Name
    authority: Rule | NamedAttempt | None = None
    min_calls: Count | FromRun = 1
    proof: Proof | None = None
    expect: Annotated[Name, Meta(description="CEL over `args` and `result` that must be true.")] | None = None
    evidence: Annotated[Name, Meta(description="CEL: what `expect` digests. Default: result.")] | None = None
    key: Annotated[Name, Meta(description="CEL: what a call is for, such as args.order.")] | None = None
    items: tuple[str | int, ...] | FromRun | None = None
    max_calls: Count | None = None
    after: tuple[Name, ...] = ()
    when: Name | FromRun | None = None


class QuorumKeys(_Keys, frozen=True, kw_only=True):
    """How many of some optional branches must be covered. A share is rounded up."""

    name: Name
    of: Annotated[tuple[Name, ...], Meta(min_length=1)]
    at_least: Count | Annotated[str, Meta(pattern=r"^[0-9]{1,3}(\.[0-9]{1,6})? ?%$")]


class RequestedCalls(_Keys, frozen=True, kw_only=True):
    """Every tool call that the model asks for is owed, but for these tools."""

    ignore: tuple[Name, ...] = ()


class Group(_Keys, frozen=True, kw_only=True):
    """Members whose overlap must keep at least one limit. Bounds are inclusive."""

    name: Name
    members: Annotated[tuple[Name, ...], Meta(min_length=1)] | None = None
    per: Annotated[Literal["turn"], Meta(description="Hold the limits for each model turn on its own.")] | None = None
    min_peak: Count | Literal["all"] | None = None
    max_peak: Count | None = None
    min_overlap_ms: Millis | None = None
    min_overlap_ratio: Annotated[float, Meta(ge=0, le=1)] | None = None
    max_launch_skew_ms: Millis | None = None
    max_group_ms: Millis | None = None


GROUP_LIMITS = Group.__struct_fields__[3:]


class Revision(_Keys, frozen=True, kw_only=True):
    """The approval that lets a higher version replace the manifest of a frozen run."""

    reason: Annotated[str, Meta(pattern=r"\S")]
    approved_by: Annotated[str, Meta(pattern=r"\S")]


class ManifestKeys(_Keys, frozen=True, kw_only=True):
    """What one fan-out owes."""

    name: Name
    version: Count = 1
    deadline: Duration
    required: tuple[Name | Branch, ...] = ()
    optional: tuple[Name | Branch, ...] = ()
    optional_quorum: Annotated[int, Meta(ge=0)] = 0
    authority: Rule = "unique"
    proof: Proof = "verified"
    max_clock_skew: Duration = "5s"
    overlap: tuple[Group, ...] = ()
    parent: Selector | None = None
    join: Selector | None = None
    revision: Revision | None = None
    forbidden: tuple[Name | Selector, ...] = ()
    quorums: tuple[QuorumKeys, ...] = ()
    requested_calls: bool | RequestedCalls = False
    show_keys: Annotated[bool, Meta(description="Name a plan's items in telemetry, ledgers and reports.")] = False


class Contract(_Keys, frozen=True, kw_only=True):
    """Overlap limits alone, for spans that name their group and member."""

    version: Literal[1]
    groups: Annotated[tuple[Group, ...], Meta(min_length=1)]
    allow_unlisted_groups: bool = False
    max_clock_skew: Duration = "5s"


_OWNERS: dict[str, type[_Keys]] = {
    "required": Branch,
    "optional": Branch,
    "overlap": Group,
    "groups": Group,
    "parent": Selector,
    "join": Selector,
    "revision": Revision,
    "authority": NamedAttempt,
    "forbidden": Selector,
    "quorums": QuorumKeys,
    "requested_calls": RequestedCalls,
    **dict.fromkeys(("items", "min_calls", "when"), FromRun),
}
_BRANCHES = "write a list of ids or mappings, such as [docs, {id: eu, tool: crawl}]"
_REMEDIES = {
    "required": _BRANCHES,
    "optional": _BRANCHES,
    "deadline": "write a duration, such as deadline: 30s",
    "authority": "write unique, first_success, last_attempt, each or, on a branch, {attempt: ID}",
    "proof": "write verified or status",
    "version": "write a whole number from 1 (a contract's is 1)",
    "members": "write a list of ids, such as [docs, code]",
    "min_overlap_ratio": "write a number from 0 to 1, such as 0.8",
    "optional_quorum": "write a whole number",
    "min_calls": "write a whole number, or {from: BRANCH, value: EXPRESSION}",
    **dict.fromkeys(
        ("max_peak", "max_calls"), "write a whole number from 1; list what must never run under `forbidden`"
    ),
    "min_peak": "write a whole number from 1, or all",
    "at_least": "write a whole number from 1, or a share such as 60%",
    **dict.fromkeys(("after", "of"), "write a list of ids, such as [docs, code]"),
    **dict.fromkeys(
        ("expect", "evidence", "key", "value"), 'write CEL as text, such as "size(result) > 0" or args.order'
    ),
    "items": "write a list of keys, such as [eu, us], or {from: BRANCH, value: EXPRESSION}",
    "when": "write the id of one branch, or {from: BRANCH, value: EXPRESSION}",
    "from": "write the id of one branch",
    "per": "write per: turn, or leave it out",
    "show_keys": "write true or false",
    **dict.fromkeys(("tool", "agent", "span"), "write a name, or a list of names"),
    "forbidden": "write a list of names or selectors, such as [delete_account]",
    "requested_calls": "write true, or {ignore: [names]}",
    **dict.fromkeys(("min_overlap_ms", "max_launch_skew_ms", "max_group_ms"), "write milliseconds as a plain number"),
    "revision": "write revision: {reason: ..., approved_by: ...}",
    "name": "write a name as text, such as name: research",
    "": "write a mapping of keys to values",
}

K = TypeVar("K", bound=_Keys)


def refuse(key: str, problem: str) -> NoReturn:
    error = ManifestError(f"{key}: {problem}" if key else problem)
    error.key = key
    raise error


def convert(data: object, model: type[K]) -> K:
    try:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(data, model)
        return msgspec.convert(as_meant(data, model), model)
    except msgspec.ValidationError as error:
        message = str(error)
    except UnicodeError:
        refuse("", "a name holds a lone surrogate; write it as valid Unicode")
    problem, _, place = message.rpartition(" - at ") if " - at `" in message else (message, "", "")
    path = place.rpartition("`$")[2].strip(".`")
    key = re.sub(r"\[.*?\]", "", path).rpartition(".")[2]
    if unknown := re.fullmatch("Object contains unknown field `(.*)`", problem, re.DOTALL):
        known = _OWNERS.get(key, model).__struct_encode_fields__
        refuse(path, f"unknown key {quote(unknown[1])}; {suggest(unknown[1], known, 'the keys are')}")
    if absent := re.fullmatch("Object missing required field `(.*)`", problem):
        refuse(path, f"the key {quote(absent[1])} is missing; {_REMEDIES.get(absent[1], 'add it')}")
    remedy = _REMEDIES.get(key, "change the value")
    problem = problem.replace(f"{OddNumber.__module__}.", "").replace(OddNumber.__name__, "number")
    refuse(path, f"{printable(problem[0].lower() + problem[1:200])}; {remedy}")


def suggest(word: str, known: Sequence[str], otherwise: str) -> str:
    from difflib import get_close_matches

    close = get_close_matches(word[:100], known[:1000], 1)
    return f"did you mean {quote(close[0])}?" if close else f"{otherwise} {', '.join(map(quote, known[:15]))}"


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = dict(pairs)
    if len(keys) < len(pairs):
        refuse_repeats("", "key", [key for key, _ in pairs])
    return keys


def _number(text: str) -> float | OddNumber:
    # JSON has one kind of number, and some writers give each a decimal point.
    number = float(text)
    return read_number(text, int(number) if number.is_integer() and abs(number) < 2**53 else number)


def parse_json(text: str | bytes) -> object:
    """Parse JSON, and refuse it if a key is repeated."""
    check_size(len(text))
    try:
        return json.loads(text, object_pairs_hook=_unique_keys, parse_float=_number)
    except ManifestError:
        raise
    except RecursionError:
        refuse("", f"nested deeper than the limit of {limits.NESTING} levels; flatten it")
    except ValueError as error:
        cut = isinstance(error, json.JSONDecodeError) and (
            0 < error.pos == len(error.doc) or "Unterminated" in error.msg
        )
        remedy = "it is cut short, perhaps by a length limit on attributes" if cut else "correct it"
        refuse("", f"not valid JSON ({error}); {remedy}")


def check_size(size: int) -> None:
    if size > limits.MANIFEST_BYTES:
        refuse("", f"larger than the limit of {limits.MANIFEST_BYTES >> 20} MiB; split it")


def refuse_repeats(key: str, noun: str, names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        refuse(key, f"the {noun} {quote(Counter(names).most_common(1)[0][0])} is repeated; keep one of them")


def nanos_of(key: str, value: str | float, least: int) -> int:
    if isinstance(value, float) and not math.isfinite(value):
        refuse(key, f"{value} is no duration; write one such as 30s")
    try:
        nanos = parse_duration(value)
    except ValueError as error:
        refuse(key, str(error))
    if not least <= nanos <= 2**61:
        refuse(key, f"must be {'positive' if least else 'zero or more'} and under 70 years; write one such as 30s")
    return nanos


def check_groups(key: str, groups: Sequence[Group], branches: Iterable[str] | None) -> None:
    """`branches` is None in a contract, whose groups must list their members."""
    if len(groups) > limits.GROUPS:
        refuse(key, f"more groups than the limit of {limits.GROUPS:,}; split them")
    refuse_repeats(key, "group name", [group.name for group in groups])
    for number, group in enumerate(groups):
        place = f"{key}[{number}]"
        bounds = {limit: bound for limit in GROUP_LIMITS if (bound := getattr(group, limit)) is not None}
        if not bounds:
            refuse(place, f"group {quote(group.name)} has no limit; add one of {', '.join(GROUP_LIMITS)}")
        for limit, bound in bounds.items():
            if bound != "all" and not math.isfinite(bound):
                refuse(f"{place}.{limit}", "must be a finite number; leave the limit out to have none")
        if isinstance(group.min_peak, int) and group.max_peak and group.min_peak > group.max_peak:
            refuse(place, "min_peak is above max_peak, so nothing could pass; change one of them")
        if branches is None and group.per:
            refuse(f"{place}.per", "needs the model's turns, which only a manifest's groups know; leave it out")
        if branches is None and not group.members:
            refuse(place, f"group {quote(group.name)} has no members; {_REMEDIES['members']}")
        refuse_repeats(f"{place}.members", "member", group.members or ())
        for member in group.members or ():
            if branches is not None and member not in branches:
                remedy = suggest(member, list(branches), "the branches are")
                refuse(f"{place}.members", f"{quote(member)} is no branch; {remedy}")


def read_contract(data: object) -> Contract:
    contract = convert(data, Contract)
    check_groups("groups", contract.groups, None)
    nanos_of("max_clock_skew", contract.max_clock_skew, 0)
    return contract


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema of a manifest file, for editors."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(ManifestKeys)}
    schema["$defs"]["ManifestKeys"]["properties"]["$schema"] = {"type": "string"}
    return schema
