"""A validated manifest, ready for matching."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import msgspec

from . import limits, schema
from .expressions import Expressions, Query
from .matching import Index
from .record import SpanRecord
from .schema import (
    Branch,
    Group,
    ManifestError,
    ManifestKeys,
    Proof,
    RequestedCalls,
    Revision,
    Rule,
    Selector,
    names_in,
    refuse,
)
from .terms import Quorum, Terms, planned_in_order, read_branches, read_quorums
from .text import quote, spell_duration

M = TypeVar("M", bound="FrozenManifest")
_encode = msgspec.json.Encoder(order="deterministic").encode


class FrozenManifest:
    """What a fan-out owes. Immutable; two are equal when they say the same."""

    name: str
    version: int
    deadline: timedelta
    required: tuple[str, ...]
    optional: tuple[str, ...]
    optional_quorum: int
    authority: Rule
    proof: Proof
    max_clock_skew: timedelta
    overlap: tuple[Group, ...]
    parent: Selector | None
    join: Selector | None
    revision: Revision | None
    forbidden: tuple[str | Selector, ...]
    quorums: tuple[Quorum, ...]
    """The quorums, of which `optional_quorum` is the first."""
    requested_calls: bool | RequestedCalls
    show_keys: bool

    label: str
    """`name@version`."""
    digest: str
    deadline_ns: int
    skew_ns: int
    terms: Mapping[str, Terms]
    selectors: Mapping[str, Branch]
    """The branches that have selector keys."""
    index: Index
    join_index: Index | None
    forbidden_index: Index | None
    attribute_keys: frozenset[str]
    """The span attributes that its selectors look at."""
    selects_plain_spans: bool
    """Whether a branch could fit a span that is no tool or agent."""
    proof_label: str
    """`verified`, `status` or `mixed`."""
    running_matters: bool
    """Whether a call that still runs can take coverage away, or break a rule."""
    rules_calls: bool
    """Whether any branch has `after` or `max_calls`."""
    has_expressions: bool
    has_plans: bool
    """Whether any `items`, `min_calls` or `when` takes its value from the run."""
    planned: list[str]
    """The branches that have such a value, each after the sources of its `items` and `min_calls`."""
    parent_queries: tuple[Query, ...]
    """The queries of the plans whose source is the parent."""
    tool_queries: tuple[Query, ...]
    """The queries of the branches that a tool could fit."""
    model_queries: tuple[Query, ...]
    """The queries that run on a model call's messages: the parent's, and those of branches that an agent could fit."""
    conditional: list[str]
    """The required branches that have `when`."""
    _json: str

    def __init__(
        self,
        *,
        name: str,
        deadline: str | float | timedelta,
        version: int = 1,
        required: Iterable[str | Mapping[str, Any]] = (),
        optional: Iterable[str | Mapping[str, Any]] = (),
        optional_quorum: int = 0,
        authority: Rule = "unique",
        proof: Proof = "verified",
        max_clock_skew: str | float | timedelta = "5s",
        overlap: Iterable[Mapping[str, Any]] = (),
        parent: Mapping[str, Any] | None = None,
        join: Mapping[str, Any] | None = None,
        revision: Mapping[str, str] | None = None,
        forbidden: Iterable[str | Mapping[str, Any]] = (),
        quorums: Iterable[Mapping[str, Any]] = (),
        requested_calls: bool | Mapping[str, Any] = False,
        show_keys: bool = False,
    ) -> None: ...

    if not TYPE_CHECKING:
        # The signature above is for editors. This one gives a wrong keyword the message of a wrong key.
        def __init__(self, **keys):
            self._compile({key: _plain(value) for key, value in keys.items()})

    @classmethod
    def from_data(cls: type[M], data: object) -> M:
        """Make a manifest from the parsed content of a file."""
        manifest = cls.__new__(cls)
        if isinstance(data, dict):
            data = {key: value for key, value in data.items() if key != "$schema"}
        manifest._compile(data)
        return manifest

    @classmethod
    def auto(cls: type[M], ignore: Iterable[str] = ()) -> M:
        """The model's own plan as the manifest: all the work of a run is owed, apart from what is ignored."""
        owed = {"ignore": names} if (names := sorted(set(ignore))) else True
        return cls.from_data({"name": "auto", "deadline": "1d", "parent": {"agent": "*"}, "requested_calls": owed})

    @property
    def is_auto(self) -> bool:
        return self.name == "auto" and self.parent == Selector(agent="*")

    @classmethod
    def from_json(cls: type[M], text: str) -> M:
        return cls.from_data(schema.parse_json(text))

    def to_json(self) -> str:
        """Return the inline form, which can be the value of the attribute `fanout.manifest`."""
        return self._json

    def replace(self: M, **changes: Any) -> M:
        """Return a copy with some keys changed, as for a revision."""
        return type(self)(**{**msgspec.json.decode(self._json), **changes})

    @property
    def evaluation_key(self) -> object:
        """Manifests with equal keys run the same expressions on the same spans, as those built for each run do."""
        selectors = [(id, repr(it.criteria)) for id, it in self.selectors.items()]
        expressions = [(id, terms.expressions) for id, terms in self.terms.items() if terms.expressions]
        return *selectors, *expressions, *self.parent_queries

    def fits(self, record: SpanRecord) -> tuple[str, ...]:
        """Return the branch that the span names, or else those whose selectors it fits.

        A span that checks a branch is not also an attempt at that branch.
        """
        if record.branch is not None:
            return (record.branch,)
        found = self.index.fits(record)
        return () if record.check is not None and found == (record.check,) else found

    def branch_of(self, record: SpanRecord) -> str | None:
        found = self.fits(record)
        return found[0] if len(found) == 1 and found[0] in self.terms else None

    def branch_of_tool(self, name: str) -> str | None:
        """Return the branch that a call of this tool would fit, for a call that has no span."""
        return self.branch_of(SpanRecord(0, None, f"execute_tool {name}", 0, None, tool=name))

    def expressions_of(self, branch: str | None) -> Expressions | None:
        return None if branch is None else self.terms[branch].expressions

    def forbids(self, record: SpanRecord) -> tuple[str, ...]:
        """Return the entries of `forbidden` that the span fits. A branch that it names counts as a tool's name."""
        if self.forbidden_index is None:
            return ()
        found = self.forbidden_index.fits(record)
        if found or record.branch is None:
            return found
        return self.forbidden_index.fits(msgspec.structs.replace(record, tool=record.branch))

    def selects(self, record: SpanRecord) -> bool:
        """Whether the span fits a branch, the join or something forbidden."""
        return bool(
            self.index.fits(record) or self.forbids(record) or (self.join_index and self.join_index.fits(record))
        )

    def is_relevant(self, record: SpanRecord) -> bool:
        """Whether a verdict could depend on more than the span's place in the tree."""
        declares = (
            record.has_evidence
            or record.merge is not None
            or record.readings is not None
            or record.inner is not None
            or record.paused
        )
        is_call = not record.is_plain or record.model is not None or record.traits.protocol_call
        return is_call or declares or self.selects(record)

    def _compile(self, data: object) -> None:
        keys = schema.convert(data, ManifestKeys)
        if "@" in keys.name or keys.name.lstrip().startswith("{"):
            refuse("name", f"{quote(keys.name)} could not be told from `name@version` or JSON; leave out '@' and '{{'")
        deadline = schema.nanos_of("deadline", keys.deadline, 1)
        skew = schema.nanos_of("max_clock_skew", keys.max_clock_skew, 0)
        terms, selectors = read_branches(keys)
        kinds = {id(each): each for each in terms.values()}.values()
        rules_calls = any(each.after or each.max_calls for each in kinds)
        quorums = read_quorums(keys, terms)
        _check_rules(keys, terms, rules_calls)

        keys = msgspec.structs.replace(keys, deadline=spell_duration(deadline), max_clock_skew=spell_duration(skew))
        encoded = _canonical(keys)
        index = Index(selectors.items(), [name for name in terms if name not in selectors] if selectors else terms)
        join_index = Index([("join", keys.join)]) if keys.join else None
        forbidden_index = _forbidden_index(keys.forbidden) if keys.forbidden else None
        indexes = [each for each in (index, join_index, forbidden_index) if each]
        if sum(len(each.patterns) for each in indexes) > limits.PATTERNS:
            refuse("", f"more selectors with `*` than the limit of {limits.PATTERNS:,}; name them in full")
        proofs = {each.proof for each in kinds} | ({"status"} if keys.requested_calls else set()) or {keys.proof}
        ids = tuple(terms)
        vars(self).update(
            msgspec.structs.asdict(keys),
            deadline=timedelta(microseconds=deadline / 1000),
            max_clock_skew=timedelta(microseconds=skew / 1000),
            required=ids[: len(keys.required)],
            optional=ids[len(keys.required) :],
            quorums=quorums,
            forbidden_index=forbidden_index,
            rules_calls=rules_calls,
            conditional=[it.id for it in keys.required if not isinstance(it, str) and it.when],
            **_queries_of(terms, selectors),
            label=f"{keys.name}@{keys.version}",
            digest="sha256:" + hashlib.sha256(encoded).hexdigest(),
            deadline_ns=deadline,
            skew_ns=skew,
            terms=terms,
            selectors=selectors,
            index=index,
            join_index=join_index,
            attribute_keys=frozenset().union(*(each.attribute_keys for each in indexes)),
            selects_plain_spans=not all(each.tool or each.agent for each in selectors.values()),
            proof_label=proofs.pop() if len(proofs) == 1 else "mixed",
            running_matters=bool(rules_calls or keys.forbidden)
            or any(it.keyed or it.when or it.plans or it.authority in ("each", "last_attempt") for it in kinds),
            _json=encoded.decode(),
        )

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("a Manifest is immutable; make another with replace()")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, FrozenManifest):
            return NotImplemented
        return self.digest == other.digest or self._meaning() == other._meaning()

    def __hash__(self) -> int:
        return hash(self.label)

    def _meaning(self) -> tuple[object, ...]:
        # The order of the branches is left out, since branches from a set differ in order from process to process.
        selectors = {id: it.criteria for id, it in self.selectors.items()}
        quorums = [(quorum.name, set(quorum.members), quorum.at_least) for quorum in self.quorums]
        rules = self.deadline_ns, self.skew_ns, quorums, self.overlap, self.forbidden, self.requested_calls
        return self.label, self.terms, selectors, rules, self.show_keys, self.parent, self.join, self.revision

    def __repr__(self) -> str:
        return f"<Manifest {self.label}: {len(self.required)} required, {len(self.optional)} optional>"


def _plain(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return tuple(value)
    return value


def _canonical(keys: ManifestKeys) -> bytes:
    try:
        encoded = _encode(msgspec.structs.replace(keys, **_defaults_in(keys)))
    except UnicodeError:
        raise ManifestError("a name holds a lone surrogate; write it as valid Unicode") from None
    schema.check_size(len(encoded))
    return encoded


def _defaults_in(keys: ManifestKeys) -> dict[str, object]:
    # msgspec omits a default only if it is the very object, and equal manifests must give equal text.
    defaults = {"authority": "unique", "proof": "verified", "max_clock_skew": "5s"}
    return {key: default for key, default in defaults.items() if getattr(keys, key) == default}


def _forbidden_index(forbidden: Iterable[str | Selector]) -> Index:
    """A bare name forbids both the tool and the agent of that name."""
    selectors: list[tuple[str, Selector]] = []
    for each in forbidden:
        given = (Selector(tool=each), Selector(agent=each)) if isinstance(each, str) else (each,)
        selectors += [(_describe(selector), selector) for selector in given]
    return Index(selectors)


def _describe(selector: Selector) -> str:
    return ", ".join(names_in(selector.tool or selector.agent or selector.span) or selector.attributes)


def _queries_of(terms: Mapping[str, Terms], selectors: Mapping[str, Selector]) -> dict[str, object]:
    """The manifest's attributes that say which expressions run on which spans."""
    planned = planned_in_order(terms)
    of_parent = {plan.query: None for id in planned for plan in terms[id].plans if plan.source is None}
    of_tools: dict[Query, None] = {}
    of_models = of_parent.copy()
    for id, own in terms.items():
        if own.expressions is not None:
            selector, queries = selectors.get(id, Selector()), dict.fromkeys(own.expressions.queries)
            of_tools |= {} if selector.agent else queries
            of_models |= {} if selector.tool else queries
    return {
        "has_expressions": bool(planned) or any(own.expressions for own in terms.values()),
        "has_plans": bool(planned),
        "planned": planned,
        "parent_queries": tuple(of_parent),
        "tool_queries": tuple(of_tools),
        "model_queries": tuple(of_models),
    }


def _check_rules(keys: ManifestKeys, terms: Mapping[str, Terms], rules_calls: bool) -> None:
    checks = any(own.expressions for own in terms.values()) if not keys.required else True
    if not (checks or rules_calls or keys.optional_quorum or keys.quorums or keys.forbidden or keys.requested_calls):
        refuse("required", "the manifest owes nothing; add a required branch, or an optional_quorum of 1 or more")
    for key, selector in (("parent", keys.parent), ("join", keys.join), *(("forbidden", it) for it in keys.forbidden)):
        if isinstance(selector, Selector) and selector.is_empty():
            refuse(key, "the selector is empty; give it tool, agent, span or attributes")
    schema.check_groups("overlap", keys.overlap, terms)
