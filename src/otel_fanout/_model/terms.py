"""What each branch of a manifest owes, with the defaults filled in and the references between branches checked."""

import math
from collections.abc import Mapping
from fractions import Fraction

import msgspec

from . import limits
from .expressions import Expressions, compile_expression, key_digest
from .schema import Branch, ManifestKeys, NamedAttempt, Proof, Rule, refuse, refuse_repeats, suggest
from .text import listing, quote
from .values import attribute_text


class Terms(msgspec.Struct, frozen=True, gc=False):
    required: bool
    authority: Rule | NamedAttempt
    proof: Proof
    min_calls: int = 1
    max_calls: int | None = None
    after: tuple[str, ...] = ()
    when: str | None = None
    expressions: Expressions | None = None
    keyed: bool = False
    items: Mapping[str, str] | None = None
    """The keys that are owed, under their digests."""


class Quorum(msgspec.Struct, frozen=True):
    name: str | None
    """None for `optional_quorum`."""
    members: tuple[str, ...]
    at_least: int


def read_branches(keys: ManifestKeys) -> tuple[dict[str, Terms], dict[str, Branch]]:
    """The terms of every branch, and the branches that have selector keys."""
    if len(keys.required) + len(keys.optional) > limits.BRANCHES:
        refuse("required", f"more branches than the limit of {limits.BRANCHES:,}; split the run")
    terms: dict[str, Terms] = {}
    detailed: dict[str, Branch] = {}
    for key in ("required", "optional"):
        usual = Terms(key == "required", keys.authority, keys.proof)
        for number, branch in enumerate(getattr(keys, key)):
            id = branch if isinstance(branch, str) else branch.id
            if id in terms:
                refuse_repeats(key, "id", [id, id])
            terms[id] = usual
            if not isinstance(branch, str):
                terms[id] = _terms_of(branch, usual, f"{key}[{number}]")
                detailed[f"{key}[{number}]"] = branch
    for place, branch in detailed.items():
        _check_references(branch, terms, place)
    _refuse_cycles({branch.id: branch.after for branch in detailed.values() if branch.after})
    return terms, {branch.id: branch for branch in detailed.values() if not branch.is_empty()}


def _terms_of(branch: Branch, usual: Terms, place: str) -> Terms:
    authority, keyed = branch.authority or usual.authority, branch.key is not None
    items = None if branch.items is None else {key_digest(each) or "": attribute_text(each) for each in branch.items}
    mistakes = {
        "min_calls": branch.min_calls > 1
        and not (keyed or authority == "each")
        and "counts calls only under `authority: each`, or keys with `key`; add one of them to the branch",
        "key": keyed
        and authority == "each"
        and "makes each key work of its own, so it does not go with `each`; give the branch another `authority`",
        "items": items is not None and not keyed and "lists keys, so add `key`, such as key: args.topic",
        "evidence": branch.evidence and not branch.expect and "says what `expect` digests, so add `expect`",
        "when": branch.when and not usual.required and "makes a branch owed, so move the branch to `required`",
        "max_calls": not keyed
        and branch.min_calls > (branch.max_calls or math.inf)
        and "is below min_calls, so nothing could pass; change one of them",
    }
    for key, mistake in mistakes.items():
        if mistake:
            refuse(f"{place}.{key}", mistake)
    if items and branch.min_calls > len(items):
        refuse(f"{place}.min_calls", "is above the number of `items`, so nothing could pass; leave it out")
    return Terms(
        usual.required,
        authority,
        branch.proof or usual.proof,
        branch.min_calls,
        branch.max_calls,
        tuple(dict.fromkeys(branch.after)),
        branch.when,
        _expressions_of(branch, place),
        keyed,
        items,
    )


def _expressions_of(branch: Branch, place: str) -> Expressions | None:
    sources = {"expect": branch.expect, "evidence": branch.evidence, "key": branch.key}
    for key, source in sources.items():
        try:
            gives = source and compile_expression(source).result_type
        except ValueError as error:
            refuse(f"{place}.{key}", str(error))
        if key == "expect" and gives not in (None, "BOOL", "DYN"):
            refuse(f"{place}.{key}", "is never true or false; compare it with something, as in size(result) > 0")
    return Expressions.of(**sources) if any(sources.values()) else None


def _check_references(branch: Branch, terms: Mapping[str, Terms], place: str) -> None:
    for key, other in (*(("after", each) for each in branch.after), ("when", branch.when)):
        if other is not None and other not in terms:
            refuse(f"{place}.{key}", f"{quote(other)} is no branch; {suggest(other, list(terms), 'the branches are')}")
    if branch.when == branch.id:
        refuse(f"{place}.when", "names the branch itself; name the other branch that makes it owed")


def _refuse_cycles(after: Mapping[str, tuple[str, ...]]) -> None:
    if not after:
        return
    from graphlib import CycleError, TopologicalSorter

    try:
        TopologicalSorter(after).prepare()
    except CycleError as error:
        refuse("after", f"{listing(error.args[1][1:])} wait in a cycle, so none could start; take one `after` out")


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
