"""Writes what `init` learnt as a commented manifest."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from .._model.text import SECOND, plural, printable, show_duration, spell_duration
from .._sources.traces import Traces
from .learning import Lesson
from .samples import Samples


class Draft(NamedTuple):
    text: str
    warnings: list[str]
    """They are also comments in the text."""


def draft(traces: Traces, name: str | None = None, progress: Callable[[str], None] = lambda doing: None) -> Draft:
    samples = Samples(traces, progress)
    lesson = Lesson(samples, name)
    warnings = list(_warnings(samples, lesson))
    lines = [
        f"# Drafted from {plural(len(lesson.runs), 'run')}. It says what happened: edit it to what is owed.",
        *(f"# Note: {warning}." for warning in warnings),
        *_heading(lesson, samples.parent_selector(lesson.keys)),
        *_branches(lesson),
        *_overlap(lesson),
    ]
    return Draft("".join(f"{line}\n" for line in lines), warnings)


def _warnings(samples: Samples, lesson: Lesson) -> Iterator[str]:
    if samples.are_plain:
        yield (
            "no tool or agent was recognized, so the branches are plain spans below the parent; if tools ran, "
            "switch on the framework's tracing"
        )
    if samples.others:
        yield f"left out {plural(samples.others, 'run')} with other parents and other calls; draft those apart"
    if lesson.left_out:
        yield f"left out {plural(lesson.left_out, 'run')} in which the parent, or every call, did not succeed"
    if failing := [verdict for verdict in lesson.runs if verdict.status != "pass"]:
        yield f"no manifest of this shape passes {plural(len(failing), 'run')}: {printable(failing[0].summary)}"


def _heading(lesson: Lesson, parent: Mapping[str, str] | None) -> Iterator[str]:
    keys = lesson.keys
    yield f"name: {_yaml(keys['name'])}"
    if keys["version"] != 1:
        yield f"version: {keys['version']}"
    deadline = spell_duration(keys["deadline"] * SECOND)
    yield f"deadline: {deadline}  # the longest run took {show_duration(lesson.longest)}"
    if parent:
        yield "\n# Spans like this one are parents. Or remove it, and set fanout.manifest to the name above."
        yield f"parent: {_yaml(parent)}"


def _branches(lesson: Lesson) -> Iterator[str]:
    keys = lesson.keys
    comments = {
        "required": "Every run had these. Move one that a run may do without to `optional`.",
        "optional": "Not every run had these. Move one that is owed to `required`.",
    }
    for key, comment in comments.items():
        if keys[key]:
            yield from (f"\n# {comment}", f"{key}:")
        for own in keys[key]:
            remark = f"  # {lesson.remarks[own['id']]}" if own["id"] in lesson.remarks else ""
            yield f"  - {_yaml(own['id'] if len(own) == 1 else own)}{remark}"
    if keys["optional_quorum"]:
        yield f"optional_quorum: {keys['optional_quorum']}  # no run had fewer"
    if keys["proof"] == "status":
        yield "\n# A span that succeeded counts. Remove this once `expect`, attest() or verify() covers every branch."
        yield "proof: status"


def _overlap(lesson: Lesson) -> Iterator[str]:
    if proven := lesson.keys["overlap"]:
        yield from ("\n# In every run, at least min_peak of these calls were in progress at once.", "overlap:")
        yield from (f"  - {_yaml(group)}" for group in proven)
    if lesson.unproven:
        yield "\n# These spans were open at once, but the traces cannot prove that their work was."
        yield from ["# overlap:"] * (not proven)
        yield from (f"#   - {_yaml(group)}" for group in lesson.unproven)


def _yaml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_yaml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, str) and re.fullmatch(r"(?!(?i:true|false|null)\Z)[A-Za-z_][A-Za-z0-9_.-]*", value):
        return value
    return printable(json.dumps(value, ensure_ascii=False))
