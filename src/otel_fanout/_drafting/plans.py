"""Finds plans in runs: a list that one call had, and that matches the later calls of another branch in every run."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from .._dialects.conversation import read_model_call
from .._judge.borrowed import Conversations
from .._model.cel.syntax import VARIABLES
from .._model.values import attribute_text
from .._model.verdict import AttemptRow
from .._runs.places import borrowed_content, call_places, own_content
from .samples import Trial

_DEEPEST = 4
"""How many levels of a call's content are searched."""
_NO_PLANS = frozenset({"metadata", "messages"})
"""These fields hold a framework's own state, whose length may equal a count by chance."""
_RESERVED = re.compile(
    "as|break|const|continue|else|false|for|function|if|import|in|let|loop|namespace|null|package|return|true|var|void"
    "|while"
)


class PlanCandidate(NamedTuple):
    keys: Mapping[str, object]
    """What to add to the planned branch."""
    remark: str


class Contents:
    """The arguments and results of one run's calls, each value under the CEL expression that reads it."""

    def __init__(self, trial: Trial) -> None:
        self._spans = {span.id: span for span in trial.basis.spans}
        self._records = trial.basis.snapshot.records if trial.basis.snapshot else {}
        self._conversations = Conversations(self._records)
        self.successes = {
            row.id: [attempt for attempt in row.attempts if attempt.end is not None and not attempt.failed]
            for row in trial.verdict.branches
        }
        self._values: dict[str, dict[str, list[object]]] = {}

    def values_of(self, branch: str) -> Mapping[str, list[object]]:
        """For each expression, what it gave on each of the branch's successful calls."""
        if branch not in self._values:
            values = self._values[branch] = {}
            contents = [self._content_of(attempt) for attempt in self.successes[branch]]
            for content in contents if any(contents) else self._asked.get(branch, ()):
                for variable, data in content.items():
                    for expression, value in _values_in(data, variable, _DEEPEST):
                        values.setdefault(expression, []).append(value)
        return self._values[branch]

    def _content_of(self, attempt: AttemptRow) -> dict[str, object]:
        span, record = self._spans.get(attempt.span_id), self._records.get(attempt.span_id)
        if span is None or record is None or record.model:
            return {}
        borrowed = borrowed_content(self._conversations, span.id, self._spans) if record.agent else {}
        return borrowed | own_content(span, set(VARIABLES))

    @cached_property
    def _asked(self) -> dict[str | None, list[Mapping[str, object]]]:
        """The content of requests and replies, by tool. It is all that there is where tools have no spans."""
        asked: dict[str | None, list[Mapping[str, object]]] = {}
        for span in (self._spans[it.span.id] for it in self._conversations.turns if it.span.id in self._spans):
            for place in call_places(span, read_model_call(span), None):
                variable = "result" if place.is_reply else "args"
                asked.setdefault(place.tool, []).append(place.read({variable}))
        return asked


def plans_for(branch: str, sources: Sequence[str], runs: Sequence[Contents]) -> Iterator[PlanCandidate]:
    """Yield the plans that fit the branch's calls in every run, those with `items` first."""
    counts = [len(run.successes[branch]) for run in runs]
    if max(counts) < 2:  # Any list of one item would match.
        return
    # The call that came last before the branch is the likeliest to have planned it.
    earlier = [source for source in sources if source != branch and all(_precedes(source, branch, it) for it in runs)]
    earlier.sort(key=lambda source: -runs[0].successes[source][0].start)
    lists = [(source, expression) for source in earlier for expression in _lists_of(source, runs)]
    keys = {key: [_texts(run.values_of(branch).get(key, ())) for run in runs] for key in _arguments_of(branch, runs)}
    for source, expression in lists:
        planned = [_planned(run, source, expression) for run in runs]
        items = [_texts([item for each in own for item in each]) for own in planned]
        for key in (key for key, called in keys.items() if None not in items and called == items):
            plan = {"key": key, "authority": "last_attempt", "items": {"from": source, "value": expression}}
            yield PlanCandidate(plan, "in every run, it was called for each item of that list")
    for source, expression in lists:
        if ".map(" not in expression and counts == [max(map(len, _planned(it, source, expression))) for it in runs]:
            plan = {"authority": "each", "min_calls": {"from": source, "value": f"size({expression})"}}
            yield PlanCandidate(plan, "in every run, it was called as often as that list is long")


def _precedes(source: str, branch: str, run: Contents) -> bool:
    planning, calls = run.successes[source], run.successes[branch]
    return bool(planning) and all(planning[0].start < call.start for call in calls)


def _lists_of(source: str, runs: Sequence[Contents]) -> list[str]:
    """The expressions that gave a list on each call of the source. An empty list shows none of its items' fields."""
    found = dict.fromkeys(expression for run in runs for expression in run.values_of(source))
    return [expression for expression in found if all(_planned(run, source, expression) for run in runs)]


def _planned(run: Contents, source: str, expression: str) -> list[list[object]]:
    values = run.values_of(source)
    given = values.get(expression) or values.get(expression.partition(".map(")[0], [])
    return [each for each in given if isinstance(each, list)]


def _arguments_of(branch: str, runs: Sequence[Contents]) -> list[str]:
    found = dict.fromkeys(expression for run in runs for expression in run.values_of(branch))
    return [expression for expression in found if expression.startswith("args")]


def _texts(values: Sequence[object]) -> set[str] | None:
    """Keys are compared as text. None if any value is no text or number."""
    return set(map(attribute_text, values)) if all(isinstance(each, str | int) for each in values) else None


def _values_in(data: object, expression: str, depth: int) -> Iterator[tuple[str, object]]:
    yield expression, data
    if isinstance(data, dict) and depth:
        for key in (key for key in data if key not in _NO_PLANS):
            yield from _values_in(data[key], expression + _field(key), depth - 1)
    elif isinstance(data, list) and data and all(isinstance(item, dict) for item in data):
        for key in (key for key in data[0] if all(key in item for item in data)):
            yield f"{expression}.map(item, item{_field(key)})", [item[key] for item in data]


def _field(key: object) -> str:
    is_identifier = re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", str(key)) and not _RESERVED.fullmatch(str(key))
    return f".{key}" if is_identifier else f"[{json.dumps(key)}]"
