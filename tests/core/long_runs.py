"""Runs with many calls of `a`, and of `b`, which comes after it. Each is a manifest and the records of its spans."""

import json
from itertools import count
from random import Random

from otel_fanout import digest
from otel_fanout._model.span import Span
from otel_fanout._runs.evaluation import record_of
from tests.support import manifest, tool_attributes

KEYED = {"key": "args.order"}
PAUSED = {"fanout.replay.ended_by": "pause"}


class Script:
    def __init__(self, given):
        self.manifest, self.records, self._ids = given, [], count(1)

    def span(self, start, end, attributes, above=None, failed=False):
        span = Span(1, next(self._ids), above or 10**6, "step", "app", start, end, failed, attributes)
        self.records.append(record_of(span, self.manifest))
        return span.id

    def call(self, name, start, end, order=None, attributes=None, **options):
        arguments = {} if order is None else {"gen_ai.tool.call.arguments": json.dumps({"order": order})}
        return self.span(start, end, tool_attributes(name) | arguments | (attributes or {}), **options)

    def check(self, moment, passed, result=None):
        self.span(moment, moment, {"fanout.check.branch": "a", **proof(result, passed)})


def proof(result, passed=True):
    attributes = {"fanout.evidence.digest": result and digest(result), "fanout.outcome.verified": passed}
    return {key: value for key, value in attributes.items() if value is not None}


def alternating(a, b, *, length=2, extra=None):
    """`length` is that of a call. Calls start ten nanoseconds apart, so longer ones overlap."""

    def run(calls):
        first = {"id": "a", **a, **({"items": list(range(calls))} if "items" in a else {})}
        script = Script(manifest(first, {"id": "b", "after": ["a"], **b}, proof="status"))
        for number in range(calls):
            start = 10 * number + 1
            above = script.call("a", start + 2, start + 2 + length, number)
            script.call("b", start + 6 + length, start + 6 + 2 * length, number)
            if extra:
                extra(script, start, above, number)
        return script.manifest, script.records

    return run


def _pause_first(script, start, above, number):
    script.call("a", start, start + 1, number, PAUSED)


def _check_it(script, start, above, number):
    script.check(start + 5, True, f"report {number}")


def _attest_below(script, start, above, number):
    script.span(start + 2, start + 3, proof(f"report {number}"), above)


EACH = {"authority": "each"}
LONG_RUNS = {
    "unique": alternating({}, EACH),
    "each": alternating(EACH, EACH | {"max_calls": 10**6}),
    "last_attempt": alternating({"authority": "last_attempt"}, EACH),
    "first_success": alternating({"authority": "first_success"}, EACH),
    "keys": alternating(KEYED, KEYED | {"max_calls": 1}),
    "items": alternating(KEYED | {"items": None}, KEYED),
    "all_keys_first": alternating(KEYED, EACH),
    "overlapping": alternating(KEYED, KEYED, length=45),
    "approved": alternating(EACH, EACH, extra=_pause_first),
    "checked": alternating(EACH | {"proof": "verified"}, EACH, extra=_check_it),
    "attested_below": alternating(EACH | {"proof": "verified"}, EACH, extra=_attest_below),
}


def random_run(seed):
    """Each run has only some kinds of trouble, since one of each would leave every branch uncovered."""
    random = Random(seed)
    script = Script(_random_manifest(random))
    rates = {kind: random.choice([0, 0, 0.05, 0.3]) for kind in _TROUBLES}
    longest = random.choice([2, 2, 8, 40])
    for start in range(1, 90, 3):
        happens = {kind for kind, rate in rates.items() if random.random() < rate}
        _random_call(script, random, start, start + random.randint(0, longest), happens)
    return script.manifest, script.records


_TROUBLES = "fails", "pauses", "hangs", "keyless", "refused", "redelivered", "differs", "checked", "nested", "named"


def _random_manifest(random):
    authorities = ["unique", "first_success", "last_attempt"]
    first = random.choice(
        [
            {"authority": random.choice(authorities)},
            {"authority": {"attempt": "t"}},
            EACH | {"min_calls": random.choice([1, 3])},
            KEYED
            | {"authority": random.choice(authorities)}
            | random.choice([{}, {"min_calls": 3}, {"items": [1, 2]}]),
        ]
    )
    second = random.choice([{}, KEYED]) | random.choice([{}, {"max_calls": 2}, {"max_calls": 8}])
    return manifest(
        {"id": "a", **first},
        {"id": "b", "after": ["a"], **second},
        proof=random.choice(["status", "status", "verified"]),
        deadline=random.choice(["1s", "0.00005ms"]),
    )


def _random_call(script, random, start, end, happens):
    name, order = random.choice("aaabbc"), None if "keyless" in happens else random.randint(1, 4)
    result = random.choice(["x", "y", f"result {start}", None]) if "differs" in happens else "x"
    attributes = proof(result, random.choice([True, None]) if "differs" in happens else True)
    marks = {"pauses": PAUSED, "refused": {"fanout.attempt.refused": True}, "redelivered": {"fanout.attempt.id": "t"}}
    for kind in sorted(happens & marks.keys()):
        attributes |= marks[kind]
    if "named" in happens:
        attributes["fanout.branch.id"] = random.choice("ab")
    above = script.call(name, start, None if "hangs" in happens else end, order, attributes, failed="fails" in happens)
    if "nested" in happens:
        late = start + random.choice([0, 0, 30])
        inner = random.choice([proof("x", False), PAUSED, tool_attributes(random.choice("ab"))])
        script.span(late, late + 1, inner, script.span(start, end, {}, above))
    if "checked" in happens:
        script.check(end + random.choice([0, 1, 20]), random.random() < 0.8, random.choice([None, result]))
