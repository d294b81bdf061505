"""A validated manifest, ready for matching."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import msgspec

from . import limits, schema
from .matching import Index
from .record import SpanRecord
from .schema import Branch, Group, ManifestError, ManifestKeys, NamedAttempt, Proof, Revision, Rule, Selector, refuse
from .text import quote, spell_duration


class Terms(msgspec.Struct, frozen=True, gc=False):
    """What one branch owes, with the manifest's defaults filled in."""

    required: bool
    authority: Rule | NamedAttempt
    proof: Proof
    min_calls: int = 1


M = TypeVar("M", bound="FrozenManifest")
_LISTS = ("required", "optional", "overlap")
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

    label: str
    """`name@version`."""
    digest: str
    deadline_ns: int
    skew_ns: int
    terms: Mapping[str, Terms]
    selectors: Mapping[str, Branch]
    """Of the branches that have selector keys."""
    index: Index
    join_index: Index | None
    attribute_keys: frozenset[str]
    """The span attributes that its selectors look at."""
    proof_label: str
    """`verified`, `status` or `mixed`."""
    minds_running: bool
    """Whether an attempt that still runs can take coverage away."""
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
    ) -> None: ...

    if not TYPE_CHECKING:
        # The signature above is for editors. This one gives a wrong keyword the message of a wrong key.
        def __init__(self, **keys):
            self._compile({key: _plain(value) for key, value in keys.items()})

    @classmethod
    def from_data(cls: type[M], data: object) -> M:
        """From the parsed content of a manifest file."""
        manifest = cls.__new__(cls)
        if isinstance(data, dict):
            # In YAML, a list whose items are all commented out is null.
            data = {k: () if v is None and k in _LISTS else v for k, v in data.items() if k != "$schema"}
        manifest._compile(data)
        return manifest

    @classmethod
    def from_json(cls: type[M], text: str) -> M:
        return cls.from_data(schema.parse_json(text))

    def to_json(self) -> str:
        """The inline form, for the attribute `fanout.manifest`."""
        return self._json

    def replace(self: M, **changes: Any) -> M:
        """A copy with some keys changed, as for a revision."""
        return type(self)(**{**msgspec.json.decode(self._json), **changes})

    def branch_of(self, step: SpanRecord) -> str | None:
        if step.branch is not None:
            return step.branch if step.branch in self.terms else None
        fits = self.index.fits(step)
        return fits[0] if len(fits) == 1 and fits[0] != step.check else None

    def counts_each_call(self, branch: str) -> bool:
        return self.terms[branch].authority == "each"

    def selects(self, step: SpanRecord) -> bool:
        """Whether the step fits a branch or the join."""
        return bool(self.index.fits(step) or (self.join_index and self.join_index.fits(step)))

    def minds(self, step: SpanRecord) -> bool:
        """Whether a verdict could depend on more than the step's place in the tree."""
        declares = step.has_evidence or step.merged is not None or step.inner is not None
        return not step.is_plain or declares or self.selects(step)

    def _compile(self, data: object) -> None:
        keys = schema.convert(data, ManifestKeys)
        if "@" in keys.name or keys.name.lstrip().startswith("{"):
            refuse("name", f"{quote(keys.name)} could not be told from `name@version` or JSON; leave out '@' and '{{'")
        if len(keys.required) + len(keys.optional) > limits.BRANCHES:
            refuse("required", f"more branches than the limit of {limits.BRANCHES:,}; split the run")
        deadline = schema.nanos_of("deadline", keys.deadline, 1)
        skew = schema.nanos_of("max_clock_skew", keys.max_clock_skew, 0)
        terms: dict[str, Terms] = {}
        selectors: dict[str, Branch] = {}
        required = _read_branches(keys, "required", terms, selectors)
        optional = _read_branches(keys, "optional", terms, selectors)
        if len(terms) < len(required) + len(optional):
            schema.refuse_repeats(
                "required" if len(set(required)) < len(required) else "optional", "id", required + optional
            )
        _check_rules(keys, terms)

        keys = msgspec.structs.replace(keys, deadline=spell_duration(deadline), max_clock_skew=spell_duration(skew))
        encoded = _canonical(keys)
        index = Index(selectors.items(), [name for name in terms if name not in selectors] if selectors else terms)
        join_index = Index([("join", keys.join)]) if keys.join else None
        kinds = {id(each): each for each in terms.values()}.values()
        proofs = {each.proof for each in kinds}
        vars(self).update(
            msgspec.structs.asdict(keys),
            deadline=timedelta(microseconds=deadline / 1000),
            max_clock_skew=timedelta(microseconds=skew / 1000),
            required=required,
            optional=optional,
            label=f"{keys.name}@{keys.version}",
            digest="sha256:" + hashlib.sha256(encoded).hexdigest(),
            deadline_ns=deadline,
            skew_ns=skew,
            terms=terms,
            selectors=selectors,
            index=index,
            join_index=join_index,
            attribute_keys=index.attribute_keys.union(keys.join.attributes if keys.join else ()),
            proof_label=proofs.pop() if len(proofs) == 1 else "mixed",
            minds_running=any(each.authority in ("each", "last_attempt") for each in kinds),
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
        # The order of the branches is left out: one built from a set differs from process to process.
        limits = self.deadline_ns, self.skew_ns, self.optional_quorum, self.overlap
        return self.label, self.terms, self.selectors, limits, self.parent, self.join, self.revision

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


def _read_branches(
    keys: ManifestKeys, key: str, terms: dict[str, Terms], selectors: dict[str, Branch]
) -> tuple[str, ...]:
    usual = Terms(key == "required", keys.authority, keys.proof)
    ids = []
    for branch in getattr(keys, key):
        if isinstance(branch, str):
            terms[branch] = usual
            ids.append(branch)
            continue
        own = Terms(usual.required, branch.authority or usual.authority, branch.proof or usual.proof, branch.min_calls)
        if own.min_calls > 1 and own.authority != "each":
            refuse(f"{key}[{len(ids)}].min_calls", "counts calls only under `authority: each`; add that to the branch")
        terms[branch.id] = usual if own == usual else own
        if not branch.is_empty():
            selectors[branch.id] = branch
        ids.append(branch.id)
    return tuple(ids)


def _check_rules(keys: ManifestKeys, terms: Mapping[str, Terms]) -> None:
    if keys.optional_quorum > len(keys.optional):
        refuse(
            "optional_quorum",
            f"{keys.optional_quorum} is above the {len(keys.optional)} optional branches; lower it or add branches",
        )
    if not keys.required and not keys.optional_quorum:
        refuse("required", "the manifest owes nothing; add a required branch, or an optional_quorum of 1 or more")
    for key, selector in (("parent", keys.parent), ("join", keys.join)):
        if selector and selector.is_empty():
            refuse(key, "the selector is empty; give it tool, agent, span or attributes")
    schema.check_groups("overlap", keys.overlap, terms)
