"""What each branch of a manifest owes, with the defaults filled in and the references between branches checked."""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter

import msgspec
from msgspec.structs import replace

from . import limits
from .cel.program import compile_expression
from .expressions import Expressions, Kind, Query, key_digest
from .schema import Branch, FromRun, ManifestKeys, NamedAttempt, Proof, Rule, refuse, refuse_repeats, suggest
from .text import listing, quote
from .values import attribute_text

_WRONG_TYPES = {
    "expect": (("BOOL",), "is never true or false; compare it with something, as in size(result) > 0"),
    "when": (("BOOL",), "is never true or false; compare it with something, as in size(result) > 0"),
    "items": (("LIST",), "is never a list; write one such as result.topics or args.todos.map(t, t.content)"),
    "min_calls": (("INT", "UINT", "DOUBLE"), "is never a number; write one such as size(result.topics)"),
}


class Plan(msgspec.Struct, frozen=True):
    """A branch's `items`, `min_calls` or `when`, where it takes its value from the run."""

    source: str | None
    """The branch on whose calls the query runs, or None for the parent."""
    query: Query

    @property
    def key(self) -> str:
        return self.query.kind.removesuffix("_said")


class Terms(msgspec.Struct, frozen=True, gc=False):
    required: bool
    authority: Rule | NamedAttempt
    proof: Proof
    min_calls: int = 1
    max_calls: int | None = None
    after: tuple[str, ...] = ()
    when: str | None = None
    """The branch whose call makes this one owed."""
    expressions: Expressions | None = None
    keyed: bool = False
    items: Mapping[str, str] | None = None
    """The keys that are owed, under their digests."""
    plans: tuple[Plan, ...] = ()
    """The judge puts the values of these into `items` and `min_calls`."""
    plan_gap: str | None = None
    """Set by the judge while a plan is not known: `plan_pending`, or the reason why it could not be read."""


class Quorum(msgspec.Struct, frozen=True):
    name: str | None
    """None for `optional_quorum`."""
    members: tuple[str, ...]
    at_least: int


def read_branches(keys: ManifestKeys) -> tuple[dict[str, Terms], dict[str, Branch]]:
    """Return the terms of every branch, and the branches that have selector keys."""
    if len(keys.required) + len(keys.optional) > limits.BRANCHES:
        refuse("required", f"more branches than the limit of {limits.BRANCHES:,}; split the run")
    terms: dict[str, Terms] = {}
    detailed: dict[str, Branch] = {}
    for key in ("required", "optional"):
        defaults = Terms(key == "required", keys.authority, keys.proof)
        for number, branch in enumerate(getattr(keys, key)):
            id = branch if isinstance(branch, str) else branch.id
            if id in terms:
                refuse_repeats(key, "id", [id, id])
            terms[id] = defaults
            if not isinstance(branch, str):
                terms[id] = _terms_of(branch, defaults, f"{key}[{number}]", keys.show_keys)
                detailed[f"{key}[{number}]"] = branch
    references = {place: _references_of(branch) for place, branch in detailed.items()}
    _refuse_unknown_branches(references, terms)
    for cycle_keys in (("after", "items.from", "min_calls.from"), ("when.from", "items.from", "min_calls.from")):
        _refuse_cycles(detailed, references, cycle_keys)
    _give_plans_to_their_sources(terms, [plan for branch in detailed.values() for plan in terms[branch.id].plans])
    return terms, {branch.id: branch for branch in detailed.values() if not branch.is_empty()}


def _terms_of(branch: Branch, defaults: Terms, place: str, show_keys: bool) -> Terms:
    items = None
    if isinstance(branch.items, tuple):
        items = {key_digest(each) or "": attribute_text(each) for each in branch.items}
    key = _query("key", branch.key, f"{place}.key")
    expect = _query("expect", branch.expect, f"{place}.expect")
    evidence = _query("evidence", branch.evidence, f"{place}.evidence")
    terms = Terms(
        defaults.required,
        branch.authority or defaults.authority,
        branch.proof or defaults.proof,
        branch.min_calls if isinstance(branch.min_calls, int) else 0,
        branch.max_calls,
        tuple(dict.fromkeys(branch.after)),
        branch.when if isinstance(branch.when, str) else None,
        Expressions.of(key, expect, evidence) if key or expect else None,
        branch.key is not None,
        items,
        tuple(_plan(kind, given, f"{place}.{kind}.value", show_keys) for kind, given in _from_run(branch).items()),
    )
    for wrong_key, mistake in _mistakes(branch, terms):
        refuse(f"{place}.{wrong_key}", mistake)
    return terms


def _mistakes(branch: Branch, terms: Terms) -> Iterable[tuple[str, str]]:
    """The keys of a branch that do not go with its other keys."""
    if branch.min_calls != 1 and not (terms.keyed or terms.authority == "each"):
        yield (
            "min_calls",
            "counts calls only under `authority: each`, or keys with `key`; add one of them to the branch",
        )
    if terms.keyed and terms.authority == "each":
        yield (
            "key",
            "makes each key work of its own, so it does not go with `each`; give the branch another `authority`",
        )
    if branch.items is not None and not terms.keyed:
        yield "items", "lists keys, so add `key`, such as key: args.topic"
    if branch.evidence and not branch.expect:
        yield "evidence", "says what `expect` digests, so add `expect`"
    if branch.when and not terms.required:
        yield "when", "makes a branch owed, so move the branch to `required`"
    if not terms.keyed and terms.min_calls > (terms.max_calls or math.inf):
        yield "max_calls", "is below min_calls, so nothing could pass; change one of them"
    if terms.items and terms.min_calls > len(terms.items):
        yield "min_calls", "is above the number of `items`, so nothing could pass; leave it out"


def _from_run(branch: Branch) -> dict[Kind, FromRun]:
    given: dict[Kind, object] = {"items": branch.items, "min_calls": branch.min_calls, "when": branch.when}
    return {kind: value for kind, value in given.items() if isinstance(value, FromRun)}


def _plan(kind: Kind, given: FromRun, place: str, show_keys: bool) -> Plan:
    query = _query(kind, given.value, place)
    assert query is not None
    if kind == "when" and given.source is None and "result" in query.variables:
        kind = "when_said"
    return Plan(given.source, Query.of(kind, given.value, show_keys=show_keys and kind == "items"))


def _query(kind: Kind, source: str | None, place: str) -> Query | None:
    if source is None:
        return None
    try:
        result_type = compile_expression(source).result_type
    except ValueError as error:
        refuse(place, str(error))
    if kind in _WRONG_TYPES and not result_type.startswith(("DYN", *_WRONG_TYPES[kind][0])):
        refuse(place, _WRONG_TYPES[kind][1])
    return Query.of(kind, source)


def _references_of(branch: Branch) -> list[tuple[str, str]]:
    """The branches that this one names, each with the key that names it."""
    references = [("after", other) for other in branch.after]
    references += [(f"{kind}.from", given.source) for kind, given in _from_run(branch).items() if given.source]
    return [*references, ("when", branch.when)] if isinstance(branch.when, str) else references


def _refuse_unknown_branches(references: Mapping[str, list[tuple[str, str]]], terms: Mapping[str, Terms]) -> None:
    for place, named in references.items():
        for key, other in named:
            if other not in terms:
                remedy = suggest(other, list(terms), "the branches are")
                refuse(f"{place}.{key}", f"{quote(other)} is no branch; {remedy}")


def _refuse_cycles(
    branches: Mapping[str, Branch], references: Mapping[str, list[tuple[str, str]]], keys: tuple[str, ...]
) -> None:
    """A branch may be owed for what its own calls gave, so a `when` that names the branch itself is no cycle."""
    waits_for: dict[str, dict[str, str]] = {}
    for place, named in references.items():
        id = branches[place].id
        for key, other in named:
            if key in keys and (key, other) != ("when.from", id):
                waits_for.setdefault(id, {})[other] = f"{place}.{key}"
    try:
        TopologicalSorter(waits_for).prepare()
    except CycleError as error:
        cycle = error.args[1]
        place = waits_for[cycle[1]][cycle[0]]
        key = place.rpartition(".")[2]
        refuse(place, f"{listing(cycle[1:])} wait in a cycle, so none could start; take one `{key}` out")


def _give_plans_to_their_sources(terms: dict[str, Terms], plans: Iterable[Plan]) -> None:
    """A plan's query runs on the calls of its source, along with that branch's own expressions."""
    queries: dict[str, list[Query]] = {}
    for plan in plans:
        if plan.source is not None:
            queries.setdefault(plan.source, []).append(plan.query)
    for source, of_plans in queries.items():
        own = terms[source].expressions or Expressions("")
        terms[source] = replace(terms[source], expressions=Expressions.of(own.key, own.expect, own.evidence, of_plans))


def planned_in_order(terms: Mapping[str, Terms]) -> list[str]:
    """The branches that have plans, each after the sources of its `items` and `min_calls`."""
    sources = {id: [it.source for it in own.plans if it.key != "when"] for id, own in terms.items() if own.plans}
    return [id for id in TopologicalSorter(sources).static_order() if id in sources] if sources else []


def read_quorums(keys: ManifestKeys, terms: Mapping[str, Terms]) -> tuple[Quorum, ...]:
    optional = {id: None for id, own in terms.items() if not own.required} if keys.optional else {}
    if keys.optional_quorum > len(optional):
        problem = f"{keys.optional_quorum} is above the {len(optional)} optional branches; lower it or add branches"
        refuse("optional_quorum", problem)
    quorums = [Quorum(None, tuple(optional), keys.optional_quorum)] if keys.optional_quorum else []
    refuse_repeats("quorums", "quorum name", [quorum.name for quorum in keys.quorums])
    for number, given in enumerate(keys.quorums):
        refuse_repeats(f"quorums[{number}].of", "id", given.of)
        for member in given.of:
            if member not in optional:
                remedy = suggest(member, list(optional), "list it under `optional`, which has")
                refuse(f"quorums[{number}].of", f"{quote(member)} is no optional branch; {remedy}")
        at_least = given.at_least
        if isinstance(at_least, str):
            at_least = math.ceil(Fraction(at_least.rstrip("% ")) * len(given.of) / 100)
        if not 0 < at_least <= len(given.of):
            refuse(f"quorums[{number}].at_least", f"must come to between 1 and {len(given.of)} branches; change it")
        quorums.append(Quorum(given.name, given.of, at_least))
    return tuple(quorums)
