"""Writes what `init` learnt as a commented manifest."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from .._model.text import SECOND, plural, printable, show_duration, spell_duration
from .._sources.traces import Traces
from .learning import LearnedManifest
from .samples import Samples


class Draft(NamedTuple):
    text: str
    warnings: list[str]
    """They are also comments in the text."""


def draft(traces: Traces, name: str | None = None, progress: Callable[[str], None] = lambda doing: None) -> Draft:
    samples = Samples(traces, progress)
    learned = LearnedManifest(samples, name)
    warnings = list(_warnings(samples, learned))
    lines = [
        f"# Drafted from {plural(len(learned.runs), 'run')}. It says what happened: edit it to what is owed.",
        *(f"# Note: {warning}." for warning in warnings),
        *_heading(learned, samples.parent_selector(learned.keys)),
        *_branches(learned),
        *_requested_calls(learned),
        *_overlap(learned),
    ]
    return Draft("".join(f"{line}\n" for line in lines), warnings)


def _warnings(samples: Samples, learned: LearnedManifest) -> Iterator[str]:
    if samples.are_plain:
        yield (
            "no tool or agent was recognized, so the branches are plain spans below the parent; if tools ran, "
            "switch on the framework's tracing"
        )
    if samples.others:
        yield f"left out {plural(samples.others, 'run')} with other parents and other calls; draft those apart"
    if learned.left_out:
        yield f"left out {plural(learned.left_out, 'run')} in which the parent, or every call, did not succeed"
    if bound := samples.bound_elsewhere(learned.keys):
        yield (
            f"`check` holds {plural(bound, 'run')} of this input against the manifest that the application chose; "
            "give the application this draft, and try it on new runs"
        )
    if failing := [verdict for verdict in learned.runs if verdict.status != "pass"]:
        yield f"no manifest of this shape passes {plural(len(failing), 'run')}: {printable(failing[0].summary)}"


def _heading(learned: LearnedManifest, parent: Mapping[str, str] | None) -> Iterator[str]:
    keys = learned.keys
    yield f"name: {_yaml(keys['name'])}"
    if keys["version"] != 1:
        yield f"version: {keys['version']}"
    deadline = spell_duration(keys["deadline"] * SECOND)
    yield f"deadline: {deadline}  # the longest run took {show_duration(learned.longest)}"
    if parent:
        yield "\n# Spans like this one are parents. Or remove it, and set fanout.manifest to the name above."
        yield f"parent: {_yaml(parent)}"


def _branches(learned: LearnedManifest) -> Iterator[str]:
    keys = learned.keys
    comments = {
        "required": "Every run had these. Move one that a run may do without to `optional`.",
        "optional": "Not every run had these. Move one that is owed to `required`.",
    }
    for key, comment in comments.items():
        if keys[key]:
            yield from (f"\n# {comment}", f"{key}:")
        for own in keys[key]:
            remark = f"  # {learned.remarks[own['id']]}" if own["id"] in learned.remarks else ""
            yield f"  - {_yaml(own['id'] if len(own) == 1 else own)}{remark}"
    if keys["optional_quorum"]:
        yield f"optional_quorum: {keys['optional_quorum']}  # no run had fewer"
    if keys["proof"] == "status":
        yield "\n# A span that succeeded counts. Remove this once `expect`, attest() or verify() covers every branch."
        yield "proof: status"


def _requested_calls(learned: LearnedManifest) -> Iterator[str]:
    if "requested_calls" not in learned.keys:
        return
    yield "\n# Every other call that the model asks for is owed too, and so is every sub-agent."
    yield "requested_calls:\n  ignore:" if learned.ignored else "requested_calls: true"
    yield from (f"    - {_yaml(name)}  # {reason}" for name, reason in learned.ignored.items())


def _overlap(learned: LearnedManifest) -> Iterator[str]:
    if proven := learned.keys["overlap"]:
        yield from ("\n# In every run, at least min_peak of these calls were in progress at once.", "overlap:")
        yield from (f"  - {_yaml(group)}" for group in proven)
    if learned.unproven:
        yield "\n# These spans were open at once, but the traces cannot prove that their work was."
        yield from ["# overlap:"] * (not proven)
        yield from (f"#   - {_yaml(group)}" for group in learned.unproven)


def _yaml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_yaml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, str) and re.fullmatch(r"(?!(?i:true|false|null)\Z)[A-Za-z_][A-Za-z0-9_.-]*", value):
        return value
    return printable(json.dumps(value, ensure_ascii=False))
