"""The helpers, per call."""

import hashlib
import json

import rfc8785

from benchmarks.harness import ids, processor, race, row, tracer_with
from otel_fanout import Manifest, allows, attest, branch, digest, verify

MANIFEST = Manifest(name="job", deadline="1h", required=["a"])
GATES = 10_000


def pages(size):
    """Search results of about `size` bytes as JSON."""
    page = {
        "url": "https://example.com/page",
        "title": "Ünïcode title",
        "score": 0.8125,
        "rank": 3,
        "text": "word " * 25,
    }
    return [page | {"rank": rank} for rank in range(size // len(json.dumps(page)))]


def repeated(call, times):
    def job():
        for _ in range(times):
            call()

    return job


def digests():
    tracer = tracer_with(processor(MANIFEST))
    for label, size, times in (("1 KB", 2**10, 500), ("1 MB", 2**20, 1), ("10 MB", 10 * 2**20, 1)):
        value = pages(size)
        calls = (
            lambda value=value: digest(value),
            lambda value=value: attest(value, verified=True),
            lambda value=value: hashlib.sha256(rfc8785.dumps(value)).hexdigest(),
        )
        with tracer.start_as_current_span("parent", attributes={"fanout.manifest": "job"}), branch("a"):
            hashed, attested, plain = (
                each / times for each in race(*(repeated(call, times) for call in calls), rounds=3)
            )
        row(f"digest, {label}", hashed, plain, "rfc8785 and sha256")
        row(f"attest, {label}", attested, plain, "rfc8785 and sha256")


def spans():
    def in_a_run(tracer, call, times):
        def job():
            with tracer.start_as_current_span("parent", attributes={"fanout.manifest": "job"}):
                repeated(call, times)()

        return job

    def bare_span():
        with bare.start_as_current_span("branch a", attributes={"fanout.branch.id": "a"}):
            pass

    def attempt():
        with branch("a"):
            pass

    bare, ours = tracer_with(), tracer_with(processor(MANIFEST))
    for times in (1000, 10_000):
        jobs = (
            in_a_run(bare, bare_span, times),
            in_a_run(ours, attempt, times),
            in_a_run(ours, lambda: verify("a", True, "x"), times),
        )
        plain, branched, verified = (each / times for each in race(*jobs, rounds=5))
        row(f"branch, {times:,} attempts of one", branched, plain, "a bare span")
        row(f"verify, {times:,} checks of one", verified, plain, "a bare span")


def expectations():
    """What `expect` adds to a call: reading its recorded result, evaluating, and digesting."""

    def calls(tracer, attributes, times):
        def job():
            with tracer.start_as_current_span("parent", attributes={"fanout.manifest": "job"}):
                repeated(lambda: tracer.start_span("execute_tool a", attributes=attributes).end(), times)()

        return job

    each = MANIFEST.replace(authority="each", proof="status")
    expecting = each.replace(required=[{"id": "a", "expect": "size(result.pages) > 0"}])
    for label, size, times in (("1 KB", 2**10, 1000), ("1 MB", 2**20, 3)):
        value = {"pages": pages(size)}
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": json.dumps(value)}
        jobs = [calls(tracer_with(processor(manifest)), attributes, times) for manifest in (each, expecting)]
        without, judged, hashed = race(*jobs, repeated(lambda value=value: digest(value), times), rounds=9)
        row(f"expect, {label}", (judged - without) / times, hashed / times, "digest", "3x" * (size == 2**10))


def items():
    def plan(count):
        branch = {"id": "a", "key": "args.topic", "items": ids(count), "max_calls": 1}
        tracer = tracer_with(processor(MANIFEST.replace(proof="status", required=[branch])))

        def job():
            with tracer.start_as_current_span("parent", attributes={"fanout.manifest": "job"}) as parent:
                for id in ids(count):
                    attributes = {"fanout.branch.id": "a", "gen_ai.tool.call.arguments": json.dumps({"topic": id})}
                    tracer.start_span("a", attributes=attributes).end()
            assert parent.attributes["fanout.state"] == "complete"

        return job

    small, large = race(plan(1000), plan(10_000), rounds=5)
    row("a plan of 10,000 items, per item", large / 10_000, small / 1000, "1,000", "linear")


def gates():
    """The time of a run with a gate in every call, and that of the verdict on calls that alternate."""

    def run(branches, count, ask=None):
        tracer = tracer_with(processor(MANIFEST.replace(proof="status", required=branches)))

        def job():
            with tracer.start_as_current_span("parent", attributes={"fanout.manifest": "job"}) as parent:
                for number in range(count):
                    arguments = json.dumps({"order": number // 2})
                    attributes = {"fanout.branch.id": "ab"[number % 2], "gen_ai.tool.call.arguments": arguments}
                    with tracer.start_as_current_span("call", attributes=attributes):
                        assert ask is None or ask("ab"[number % 2])
            assert parent.attributes["fanout.state"] == "complete"

        return job

    def pair(**keys):
        return [{"id": "a", **keys}, {"id": "b", "after": ["a"], "max_calls": 10**6, **keys}]

    for label, branches, ask in (
        ("allows with keys", pair(key="args.order"), allows),
        ("allows without keys", pair(authority="each"), allows),
        ("after, alternating", pair(authority="each"), None),
    ):
        small, large = race(run(branches, GATES // 10, ask), run(branches, GATES, ask), rounds=1)
        row(f"{label}, {GATES:,} calls, per call", large / GATES, small / (GATES // 10), f"{GATES // 10:,}", "linear")


def main():
    gates()
    digests()
    expectations()
    items()
    spans()
