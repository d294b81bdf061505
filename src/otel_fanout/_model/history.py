"""The facts that a run leaves in a ledger, and what they allow next. Their order never matters."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import msgspec

from .decisions import Decision, Decisions
from .manifest import FrozenManifest
from .record import SpanRecord
from .text import quote, spell_duration
from .verdict import Finding, ParentOutcome

_TRANSITIONS = ("suspended", "lost", "resumed")


class Freeze(msgspec.Struct, frozen=True, gc=False, tag="freeze"):
    run_id: str
    manifest: str
    """The manifest as JSON."""
    at: int
    revision: int = 0
    """0 for the first freeze, else the version that replaces the manifest."""

    @property
    def key(self) -> str:
        return f"freeze:{self.revision}"


class ReportedVerdict(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, tag="report"):
    """A verdict as a ledger stores it. Each manifest version has at most one `final` and one `deadline`."""

    occasion: str
    """`final`, `corrected`, `deadline`, or a transition: `suspended`, `resumed` or `lost` (no parent ended)."""
    version: int
    state: str
    reason: str
    summary: str
    outcome: ParentOutcome
    at: int
    author: str
    """A token of the writer, by which it learns whether its own report won a race."""
    number: int = 0
    """The number of a correction, from 1."""
    status: str | None = None
    overlap: str | None = None
    """The status of the overlap, if the manifest has groups."""

    @property
    def key(self) -> str:
        which = self.author if self.occasion in _TRANSITIONS else self.number
        return f"{self.occasion}:{self.version}" + (f":{which}" if which else "")


Fact = Freeze | ReportedVerdict | Decision | SpanRecord


def run_key(run_id: str) -> str:
    """Return the digest that stands for a run id in a ledger and in a `tracestate` header."""
    return hashlib.sha256(run_id.encode(errors="backslashreplace")).hexdigest()[:32]


class History:
    """The freezes, reports and decisions of one run."""

    __slots__ = ("_decisions", "freezes", "manifests", "reports")

    def __init__(self) -> None:
        self.freezes: dict[int, Freeze] = {}
        self.manifests: list[FrozenManifest] = []
        """The run's manifests, oldest first."""
        self.reports: dict[str, ReportedVerdict] = {}
        self._decisions: Decisions | None = None

    @property
    def decisions(self) -> Decisions:
        self._decisions = self._decisions or Decisions()  # Few runs have any.
        return self._decisions

    def learn(self, facts: Iterable[Fact], *known: FrozenManifest) -> list[SpanRecord]:
        """Take in the facts, and return the records among them. A `known` manifest is not parsed again."""
        records = []
        for fact in facts:
            if isinstance(fact, SpanRecord):
                records.append(fact)
            elif isinstance(fact, ReportedVerdict):
                self.reports = self.reports | {fact.key: fact}  # other threads may be reading it
            elif isinstance(fact, Decision):
                self.decisions.learn(fact)
            elif fact.revision not in self.freezes:
                self.freezes[fact.revision] = fact
                same = next((each for each in known if each.to_json() == fact.manifest), None)
                manifest = same or FrozenManifest.from_json(fact.manifest)
                self.manifests = sorted([*self.manifests, manifest], key=lambda each: each.version)
        return records

    @property
    def first(self) -> Freeze:
        return self.freezes[0]

    def report(self, occasion: str) -> ReportedVerdict | None:
        """The `final` or `deadline` report under the manifest in force."""
        return self.reports.get(f"{occasion}:{self.manifests[-1].version}") if self.manifests else None

    @property
    def corrections(self) -> list[ReportedVerdict]:
        """The corrections of the final verdict under the manifest in force, oldest first."""
        found = [it for it in self.reports.values() if it.number and it.version == self.manifests[-1].version]
        return sorted(found, key=lambda report: report.number)

    @property
    def last_transition(self) -> str | None:
        turns = [(report.at, report.occasion) for report in self.reports.values() if report.occasion in _TRANSITIONS]
        return max(turns)[1] if turns else None


def refusal(manifests: list[FrozenManifest], offered: FrozenManifest, finalized: bool) -> Finding | None:
    """Return why a parent with this manifest may not resume the run, or None. Any earlier manifest may resume it."""
    current = manifests[-1]
    if offered not in manifests:
        problem = revision_problem(current, offered)
        if problem is None:
            return None
        if not finalized:
            return Finding("manifest_changed", None, f"the run was frozen with {quote(current.label)}, and {problem}")
    return FINALIZED if finalized else None


FINALIZED = Finding(
    "run_finalized",
    None,
    "this run id already has a final verdict; use a new id, or approve the retry with a higher version and `revision`",
)


def revision_problem(current: FrozenManifest, offered: FrozenManifest) -> str | None:
    if offered.name != current.name:
        return f"{quote(offered.name)} is another manifest; keep the name or use a new run id"
    if offered.version <= current.version or offered.revision is None:
        return f"replacing it needs a version above {current.version} and `revision: {{reason, approved_by}}`"
    return None


class Changes(msgspec.Struct, frozen=True):
    added: tuple[str, ...]
    removed: tuple[str, ...]
    changed: tuple[str, ...]
    """Everything else that differs, relaxed or tightened, as `what: old -> new`."""


def changes_between(old: FrozenManifest, new: FrozenManifest) -> Changes:
    before, after = _settings(old), _settings(new)
    return Changes(
        tuple(branch for branch in new.terms if branch not in old.terms),
        tuple(branch for branch in old.terms if branch not in new.terms),
        tuple(
            f"{key}: {_show(before.get(key))} -> {_show(after.get(key))}"
            for key in before | after
            if before.get(key) != after.get(key) and ((key in before and key in after) or key.startswith("overlap "))
        ),
    )


def _settings(manifest: FrozenManifest) -> dict[str, object]:
    settings: dict[str, object] = {
        "deadline": spell_duration(manifest.deadline_ns),
        "optional_quorum": manifest.optional_quorum,
        "max_clock_skew": spell_duration(manifest.skew_ns),
        "join": manifest.join,
        "forbidden": manifest.forbidden,
        "quorums": [quorum for quorum in manifest.quorums if quorum.name],
        "requested_calls": manifest.requested_calls,
        "show_keys": manifest.show_keys,
    }
    settings |= {f"overlap {group.name}": group for group in manifest.overlap}
    for branch, terms in manifest.terms.items():
        selector = manifest.selectors.get(branch)
        own = msgspec.structs.asdict(terms) | {"items": terms.items and sorted(terms.items.values())}
        own = {key: value for key, value in own.items() if key not in ("expressions", "keyed", "plans", "plan_gap")}
        queries = terms.expressions.queries if terms.expressions else ()
        sources = {query.kind: query.source or None for query in queries}
        own |= {kind: sources.get(kind) for kind in ("expect", "evidence", "key")}
        own |= {plan.key: {"from": plan.source, "value": plan.query.source} for plan in terms.plans}
        settings |= {f"{branch}.{key}": value for key, value in own.items()}
        settings[f"{branch}.selector"] = selector and selector.criteria
    return settings


def _show(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
