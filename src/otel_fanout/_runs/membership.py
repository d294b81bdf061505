"""Which run a span belongs to. The processor, `check` and `serve` all follow these rules.

1. A span belongs to the run of the nearest parent above it.
2. A span that has links in place of a parent belongs to the run that they lead to, if they lead to only one.
3. A span is a parent if it has `fanout.manifest`, or if it fits a `parent` selector (see catalog.py).
4. Under `auto`, a model call, tool or agent that is in no run gets a parent: the outermost agent, workflow or chain
   around it, or else the span by which the request entered the service.

The processor applies them to spans as they start, and trace_tree.py applies them to the finished spans of a trace.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

from .. import attributes as wire
from .._dialects.chains import is_chain
from .._dialects.reading import IDENTITY_KEYS, read_record
from .._model.history import run_key
from .._model.record import COARSE_ERROR, SpanRecord
from .._model.span import Span
from .._model.text import clip, printable
from .._model.values import Attributes
from .catalog import Catalog

Link = TypeVar("Link")

CALL_KEYS = IDENTITY_KEYS | {wire.REPLAY_REQUESTS}
"""A finished span that has none of these attributes is no model call, tool, agent or chain."""
_UUID = re.compile(r"[ _-]?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def deciding_link(links: Iterable[tuple[Hashable, Link]]) -> Link | None:
    """Takes each link that leads into a run, with that run's identity. Returns the first if all lead to one run."""
    first_by_run: dict[Hashable, Link] = {}
    for run, link in links:
        first_by_run.setdefault(run, link)
    return next(iter(first_by_run.values())) if len(first_by_run) == 1 else None


def names_a_manifest(attributes: Attributes) -> bool:
    """Whether the application gave the span a manifest, or a processor has judged it under one."""
    return wire.MANIFEST in attributes or wire.RUN_MANIFEST in attributes


def run_id_in(attributes: Attributes) -> str | None:
    """The id that the application has given to a parent's run."""
    given = attributes.get(wire.RUN_ID)
    return None if given in (None, "") else str(given)


def run_keys_in(attributes: Attributes) -> list[str]:
    """The keys of the runs that a span says it is a part of. Traces that share one must be judged together."""
    keys = [str(attributes[wire.REPLAY_RUN])] if wire.REPLAY_RUN in attributes else []
    # A processor gives every run an id, but marks those that can be resumed.
    if (run_id := run_id_in(attributes)) and (wire.STATE not in attributes or wire.REPLAY_FROZEN_AT in attributes):
        keys.append(run_key(run_id))
    return keys


def is_call(record: SpanRecord) -> bool:
    return bool(record.model or record.tool or record.agent)


def groups_calls(record: SpanRecord, attributes: Attributes) -> bool:
    """Whether the span is an agent, a workflow or a chain."""
    return record.agent is not None or is_chain(attributes)


class Surroundings(NamedTuple):
    """The spans around a place in a trace that could be the parent of an `auto` run. Build it from the top down."""

    group: Span | None = None
    """The outermost agent, workflow or chain."""
    entry: Span | None = None
    """The span by which the request entered the service."""
    entry_is_missing: bool = False
    """The chain of parents ends at a span that is not in the input, so its top is not where the request entered."""

    def within(self, span: Span, record: SpanRecord | None) -> Surroundings:
        """The surroundings one level further down. The record of a span that is plain may be left out."""
        group, entry = _if_open(self.group, span), _if_open(self.entry, span)
        if group is None and record is not None and groups_calls(record, span.attributes):
            group = span
        begins_a_request = span.entry or span.remote
        if entry is None:
            entry = span if begins_a_request or not self.entry_is_missing else None
        elif (begins_a_request or span.service != entry.service) and not (record and is_call(record)):
            entry = span
        return Surroundings(group, entry, self.entry_is_missing)

    def parent_of(self, call: Span, record: SpanRecord, *, in_a_run: bool) -> Span | None:
        """The parent of a new run for the call that these surroundings end in.

        `in_a_run` says that an entry span above is a parent already. Then only a group of calls begins another run.
        """
        if self.group is not None:
            return self.group
        if in_a_run or self.entry is None or self.entry is call:
            return None
        # Nested model spans are one call, and a lone model call is no run.
        return None if record.model and read_record(self.entry).model else self.entry


def _if_open(outer: Span | None, inner: Span) -> Span | None:
    """A span that had ended when another began is not around it, as a request is not around its background task."""
    if outer is None or outer.end is None or outer.host != inner.host:
        return outer
    return outer if inner.start <= outer.end + COARSE_ERROR else None


def is_surely_a_parent(span: Span, catalog: Catalog) -> bool:
    """Whether a span without a parent of its own begins a run, as far as that span alone shows."""
    attributes = span.attributes
    if names_a_manifest(attributes):
        return True
    if catalog.parents and catalog.parents.fits(read_record(span, catalog.parents.attribute_keys)):
        return True
    return catalog.auto is not None and groups_calls(read_record(span), attributes)


def may_be_parent(span: Span, catalog: Catalog) -> bool:
    """Whether the arrival of this span may complete a run. It is true for every parent, and for some other spans."""
    is_top = span.parent_id is None or span.entry or span.remote
    return (is_top and (catalog.auto or catalog.single) is not None) or is_surely_a_parent(span, catalog)


def name_of_parent(parent: SpanRecord) -> str:
    """The name by which reports and metrics group runs. Some frameworks put the id of each run into it."""
    name = parent.agent or parent.name
    return printable(clip((_UUID.sub("", name) if "-" in name else name) or parent.name, 200))
