"""Finds the parents in a finished trace, and the spans that belong to each. membership.py states the rules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec

from .. import attributes as wire
from .._dialects.reading import read_record
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.span import Span
from .._model.stored_record import decode_record
from .._model.values import read_integer, read_list
from .._model.verdict import Finding, Verdict
from .._sources.traces import Trace, TraceError
from ..attributes import MANIFEST, REPLAY_RUNNING, RUN_MANIFEST
from .catalog import Catalog
from .membership import names_a_manifest, run_id_in

ROUNDING = 1000
"""Jaeger and the console round times to microseconds, while a recorded freeze is exact."""


class MissingSpan(msgspec.Struct, eq=False):
    """A span that others name as their parent, and that is not in the input."""

    id: int
    spans: list[Span] = []
    """The spans below it that are in no run."""


class LinkedRoot(MissingSpan, eq=False, kw_only=True):
    """Stands above a span that has links in place of a parent, until it is known which run those lead to."""

    span: Span


class Parent(msgspec.Struct, eq=False):
    """A span that begins or resumes a run, with what has been found of that run so far."""

    span: Span
    manifests: list[FrozenManifest]
    problem: Finding | None
    """Why it has no manifest."""
    frozen_at: int | None
    """The time of the freeze, if a processor recorded it."""
    outer: Parent | MissingSpan | None
    """What the parent span itself belongs to."""
    depth: int
    """How many runs are around this one."""
    gap: MissingSpan | None
    """The missing span at the top of the chain of spans above this one."""
    spans: list[Span] = []
    inner: list[Parent] = []
    linked_below: dict[tuple[int, int], tuple[int, int]] = {}
    """For each span that belongs by a link, the span that it links to. Both are given by trace id and span id."""
    notes: tuple[Finding, ...] = ()
    verdict: Verdict | None = None

    @property
    def run_id(self) -> str | None:
        return run_id_in(self.span.attributes)


def running_at_end(span: Span) -> list[SpanRecord]:
    """What the processor saw still running as this parent ended. Such spans may never have been exported."""
    if REPLAY_RUNNING in span.attributes:
        with suppress(msgspec.DecodeError, TypeError, UnicodeError):
            return [decode_record(text) for text in read_list(span.attributes[REPLAY_RUNNING])]
    return []


def is_verdict_span(span: Span) -> bool:
    """A receiver wrote it. It names a manifest, but it is no parent and no part of a run."""
    return span.name == wire.VERDICT_SPAN and wire.STATE in span.attributes


class TraceTree:
    """`implied` makes further spans parents: it holds their manifests by their span ids."""

    def __init__(self, trace: Trace, catalog: Catalog, implied: Mapping[int, FrozenManifest] | None = None) -> None:
        self.trace, self._catalog, self.implied = trace, catalog, implied or {}
        self.parents: list[Parent] = []
        self.gaps: dict[int, MissingSpan] = {}
        self.roots: list[Span] = []
        self.linked: list[LinkedRoot] = []
        self._unexported: dict[int, SpanRecord] | None = None
        self._no_tool_above: set[int] = set()
        """The spans from which the way up to their run's parent is known to lead through no tool."""
        self.owners: dict[int | None, Parent | MissingSpan | None] = {None: None}
        """By span id: what the spans directly below it belong to."""
        owners = self.owners
        for span in reversed(trace.values()):  # a parent is mostly exported last
            if span.id in owners:
                continue
            if span.parent_id not in owners:
                self._place_above(span)
            owners[span.id] = self._place(span, owners[span.parent_id])

    def _place_above(self, span: Span) -> None:
        """Find the owners of the spans above this one, from the top down."""
        owners = self.owners
        path: dict[int, Span | None] = {span.id: span}
        id = span.parent_id
        while id not in owners:
            assert id is not None
            if id in path:
                raise TraceError(f"{span}: its chain of parents is a cycle")
            if id in self.trace:
                path[id] = above = self.trace[id]
                id = above.parent_id
            elif (running := self._never_exported().get(id)) is None:
                owners[id] = self.gaps[id] = MissingSpan(id)
            elif running.inner is None:
                path[id], id = None, running.parent_id
            else:
                owners[id] = None  # an inner run keeps its own branches
        owner = owners[id]
        del path[span.id]
        for id, each in reversed(path.items()):
            owner = owners[id] = self._place(each, owner) if each else owner

    def _never_exported(self) -> dict[int, SpanRecord]:
        if self._unexported is None:
            self._unexported = {record.id: record for span in self.trace.values() for record in running_at_end(span)}
        return self._unexported

    def _place(self, span: Span, owner: Parent | MissingSpan | None) -> Parent | MissingSpan | None:
        """Give the span to its owner. Returns the owner of the spans directly below it."""
        if is_verdict_span(span):
            return owner
        if span.links and span.parent_id is None:
            self.linked.append(owner := LinkedRoot(span.id, span=span))
        home = owner
        # A span that started before a late freeze belongs to the outer run.
        while isinstance(home, Parent) and home.frozen_at and isinstance(home.outer, Parent):
            if span.start >= home.frozen_at - ROUNDING:
                break
            home = home.outer
        if home is not None:
            home.spans.append(span)
        elif span.parent_id is None:
            self.roots.append(span)
        attributes = span.attributes
        if names_a_manifest(attributes):
            manifests = self._named_by(span)
        elif self._catalog.parents and (selected := self._selected(span, owner)):
            manifests = [selected]
        elif span.id in self.implied:
            manifests = [self.implied[span.id]]
        else:
            return owner
        parent = Parent(
            span,
            [each for each in manifests if isinstance(each, FrozenManifest)],
            next((each for each in manifests if isinstance(each, Finding)), None),
            read_integer(attributes.get(wire.REPLAY_FROZEN_AT)) if wire.REPLAY_FROZEN_AT in attributes else None,
            home,
            owner.depth + 1 if isinstance(owner, Parent) else 0,
            owner.gap if isinstance(owner, Parent) else owner,
        )
        if isinstance(home, Parent):
            home.inner.append(parent)
        self.parents.append(parent)
        return parent

    def _named_by(self, span: Span) -> list[FrozenManifest | Finding]:
        attributes, resolve = span.attributes, self._catalog.resolve
        if wire.REPLAY_MANIFESTS in attributes:
            return [resolve(text) for text in read_list(attributes[wire.REPLAY_MANIFESTS]) or [None]]
        given, frozen = attributes.get(MANIFEST), attributes.get(RUN_MANIFEST)
        found = resolve(frozen if given is None else given)
        # A bare name means the highest version, which may have risen since.
        if frozen is not None and not (isinstance(found, FrozenManifest) and found.label == frozen):
            exact = resolve(frozen)
            return [exact if isinstance(exact, FrozenManifest) else found]
        return [found]

    def _selected(self, span: Span, owner: Parent | MissingSpan | None) -> FrozenManifest | Finding | None:
        catalog = self._catalog
        assert catalog.parents is not None
        outer = owner if isinstance(owner, Parent) else None
        if not catalog.may_select(span.name, span.attributes):
            return None
        enclosing = None if outer is None else outer.manifests[-1].name if outer.manifests else ""
        if outer is not None and enclosing == "auto":
            # The application may not have had the manifest that selects this parent, and the spans nested in it.
            fitting = catalog.parents.fits(read_record(outer.span, catalog.parents.attribute_keys))
            enclosing = next(iter(fitting), enclosing)
        passed: list[int] = []
        record = read_record(span, catalog.parents.attribute_keys)
        selected = catalog.select(record, enclosing, self._between(span, outer, passed))
        if selected is None:
            self._no_tool_above.update(passed)
        return selected

    def _between(self, span: Span, outer: Parent | None, passed: list[int]) -> Iterator[SpanRecord]:
        """The records of the spans between this one and its run's parent. Their ids are added to `passed`."""
        while outer is not None and span.parent_id in self.trace and span.parent_id != outer.span.id:
            assert span.parent_id is not None
            if span.parent_id in self._no_tool_above:
                return
            span = self.trace[span.parent_id]
            passed.append(span.id)
            yield read_record(span)
