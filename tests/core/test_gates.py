"""A gate keeps what it knows from one call to the next. That must not show, except in its cost."""

import random

import pytest
from msgspec.structs import replace

from otel_fanout._core import tally as tally_module
from otel_fanout._core.judge import Situation, judge
from otel_fanout._core.steps import Step
from otel_fanout._core.tally import Tally
from tests.support import PARENT, call, lines_run, manifest

OPEN = Situation("id", "open", 50)


def random_run(rng):
    """A manifest, and steps as gates see them: running, perhaps before their attributes, then ended."""
    each = {"authority": "each", "min_calls": rng.choice([1, 1, 2, 4])}
    first = {"id": "a", **rng.choice([each, each, each, {}, {"authority": "last_attempt"}])}
    merging = rng.random() < 0.4
    keys = {"deadline": "1ms" if rng.random() < 0.1 else 60, "proof": rng.choice(["verified", "status"])}
    keys |= {"join": {"span": "publish"}} if merging and rng.random() < 0.6 else {}
    given = rng.choice(
        [
            lambda: manifest(first, optional=["b", "c"], **keys),
            lambda: manifest(optional=[first, "b", "c"], optional_quorum=rng.choice([1, 2]), **keys),
        ]
    )()
    kinds = [{"tool": "a"}] * 4 + [{"tool": "b"}, {"tool": "c"}, {}, {}]
    kinds += rng.choice([[], [], [{"branch": "a"}] * 2, [{"check": "a"}], [{"tool": "other"}], [{"inner": True}]])
    if merging:
        kinds += [{"merged": ("x",)}, {"merged": ("y", "z")}, {"merged": ()}, {"name": "publish"}]
    troubles = [{"failed": True}, {"paused": True}, {"attempt": "t"}, {"verified": False}, {"observed": -1}]
    troubles = [{}] * 8 + rng.sample([*troubles, {"digest": None}, {"inner": False}, {"offset": 10**10}], 2)
    late, steps, moments = rng.choice([0, 0, 0.3]), [], []
    for id in range(1, rng.randint(2, 14)):
        above = rng.choice(steps) if steps and rng.random() < 0.4 else None
        start = (above.start if above else 0) + rng.randint(1, 9) * 50_000
        kind = rng.choice(kinds)
        proof = {"digest": rng.choice("xyz"), "verified": True} if kind or rng.random() < 0.3 else {}
        step = Step(id, above.id if above else PARENT, "", start, start + rng.randint(0, 12) * 50_000)
        steps.append(step := replace(step, **kind | proof | rng.choice(troubles)))
        begun = Step(id, step.above, step.name, start, None, offset=step.offset, inner=step.inner and False)
        if rng.random() >= late:
            begun = replace(begun, tool=step.tool, branch=step.branch, attempt=step.attempt)
        elif rng.random() < 0.3:
            begun = replace(begun, tool=rng.choice("ab"))  # a wrong guess by its name
        moments += [(start, 0, id, begun), (step.end, 1, id, step)]
    return given, [step for *_, step in sorted(moments)]


def each_of(rng, **keys):
    return manifest({"id": "a", "authority": "each", "min_calls": rng.randint(1, 3)}, **keys)


def redelivered_and_wrapped_calls(rng):
    """Some never end, some are deliveries of one attempt, and some turn out only at their end to wrap others."""
    steps, moments = [], []
    for id in range(1, rng.randint(2, 7)):
        above = rng.choice(steps).id if steps and rng.random() < 0.4 else PARENT
        fields = {"attempt": rng.choice([None, None, "t"]), "digest": rng.choice([None, "x", f"d{id}"])}
        steps.append(step := call(id, "a", above, end=id + rng.randint(1, 9), **fields))
        moments.append((id, 0, id, replace(step, end=None, digest=None, tool=rng.choice(["a", "a", None]))))
        if rng.random() < 0.9:
            moments.append((step.end, 1, id, step))
    return each_of(rng, proof="status"), [step for *_, step in sorted(moments)]


def checked_calls(rng):
    """Calls and checks of one `each` branch, mostly such that it is covered, and not always in order of time."""
    given = each_of(rng, proof=rng.choice(["verified", "status"]))
    steps, now, digests = [], 0, rng.choice([3, 1000])
    for id in range(1, rng.randint(2, 7)):
        now += rng.choice([0, 2, 4, 4, 4])
        digest, own = f"d{rng.randrange(digests)}", rng.random() < 0.5
        step = call(id, "a", start=now, end=now + rng.choice([1, 1, 1, 6]), digest=digest if own else None)
        steps.append(replace(step, verified=None, failed=rng.random() < 0.05))
        if rng.random() < 0.2:  # a second attempt below the same wrapper
            steps += [replace(steps[-1], id=id + more, above=id, start=now + rng.randint(0, 1)) for more in (100, 200)]
        for more in range(rng.choice([0, 1, 1, 1, 1, 1, 2])):
            end, said = step.end + rng.choice([-1, 0, 0, 0, 0, 5]), rng.choice([digest] * 8 + [None, "d0"])
            steps.append(
                call(-2 * id - more, None, check="a", start=end, end=end, digest=said, verified=rng.random() < 0.95)
            )
    return given, sorted(steps, key=lambda step: step.end + rng.choice([0, 0, 0, 0, 3]))


@pytest.mark.parametrize("few_calls", [0, 3])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("make_run", [random_run, redelivered_and_wrapped_calls, checked_calls])
def test_every_gate_gives_the_verdict_of_a_fresh_look(monkeypatch, make_run, seed, few_calls):
    monkeypatch.setattr(tally_module, "FEW_CALLS", few_calls)
    rng = random.Random(seed)
    for _ in range(400):
        given, steps = make_run(rng)
        tally = Tally([given], 0, [])
        for step in steps:
            tally.log.append(step)
            if rng.random() < 0.7:
                whole = Tally([given], 0, tally.log[:])
                gate, fresh = judge(tally, OPEN, lazy=True), judge(whole, OPEN)
                assert tally.standing("a").gap == whole.standing("a").gap
                assert (gate.state, gate.reason, gate.coverage) == (fresh.state, fresh.reason, fresh.coverage)
        assert judge(tally, OPEN).details == judge(Tally([given], 0, steps), OPEN).details


def test_a_check_goes_to_every_call_that_started_last(monkeypatch):
    monkeypatch.setattr(tally_module, "FEW_CALLS", 0)
    unchecked = {"start": 5, "end": 6, "verified": None}
    log = [call(id, "a", above, **unchecked) for id, above in ((1, PARENT), (2, PARENT), (3, 2), (4, 2))]
    log.append(call(7, None, check="a", digest=None))
    assert judge(Tally([manifest({"id": "a", "authority": "each"})], 0, log), OPEN, lazy=True).ok


def ids(count):
    return [f"b{number}" for number in range(1, count + 1)]


def branches(count):
    return manifest(*ids(count)), [[call(id, f"b{id}")] for id in range(1, count + 1)]


def calls_in_turn(count):
    return manifest({"id": "a", "authority": "each", "min_calls": count}), [[call(id + 1, "a")] for id in range(count)]


def calls_all_at_once(count):
    given, rounds = calls_in_turn(count)
    return given, [[replace(step, end=None) for (step,) in rounds], *reversed(rounds)]


def wrapped_calls(count):
    given, rounds = calls_in_turn(count)
    return given, [
        [replace(step, id=-step.id, above=step.id, tool=None, branch="a"), replace(step, digest=None, verified=None)]
        for (step,) in rounds
    ]


def checked(rounds):
    return [
        [step, call(-step.id, None, check="a", start=step.end, end=step.end, digest=f"d{step.id}")]
        for (step,) in rounds
    ]


def calls_whose_checks_bring_the_digest(count):
    given, _ = calls_in_turn(count)
    return given, checked([call(id, "a", digest=None, verified=None)] for id in range(2, 2 * count + 1, 2))


def checked_calls_all_at_once(count):
    given, (started, *rounds) = calls_all_at_once(count)
    return given, [started, *checked([replace(step, verified=None)] for (step,) in rounds)]


def calls_before_their_join(count):
    given, rounds = calls_in_turn(count)
    return given.replace(join={"span": "publish"}), rounds


def merged_as_they_come(count):
    given, rounds = branches(count)
    return given, [[step, Step(-step.id, PARENT, "", step.end, step.end, merged=(step.digest,))] for (step,) in rounds]


def beyond_the_quorum_and_the_join(count):
    given = manifest(optional=ids(count), optional_quorum=1, join={"span": "publish"})
    return given, [[Step(-1, PARENT, "publish", 2, 3)], *branches(count)[1]]


def after_an_approval(count):
    given, rounds = branches(count)
    return given, [[call(-1, "ask", 1, start=1, end=1, paused=True), call(-2, "ask", 1, start=2, end=2)], *rounds]


def work(given, rounds):
    def gates():
        tally = Tally([given], 0, [])
        for steps in rounds:
            tally.log += steps
            verdict = judge(tally, OPEN, lazy=True)
        assert verdict.ok

    return lines_run(gates)


@pytest.mark.parametrize(
    "shape",
    [
        branches,
        calls_in_turn,
        calls_all_at_once,
        wrapped_calls,
        calls_whose_checks_bring_the_digest,
        checked_calls_all_at_once,
        calls_before_their_join,
        merged_as_they_come,
        beyond_the_quorum_and_the_join,
        after_an_approval,
    ],
)
def test_a_gate_after_every_receipt_takes_linear_work(shape):
    assert work(*shape(400)) < 4.2 * work(*shape(100))
