import asyncio
import json
from contextlib import suppress

from otel_fanout import FanoutProcessor, attest
from otel_fanout.testing import Recorder, check
from tests.support import manifest, tool_attributes

CONTRACT = {"version": 1, "groups": [{"name": "g", "members": ["a", "b"], "min_peak": 2}]}


def test_concurrent_calls_pass_and_serial_ones_fail():
    async def main(recorder, together):
        async def call(name):
            async with recorder.span(name, group="g"):
                await asyncio.sleep(0.001)

        await asyncio.gather(call("a"), call("b")) if together else [await call(name) for name in "ab"]
        return check(recorder.trace(), CONTRACT)["status"]

    assert [asyncio.run(main(Recorder(), together)) for together in (True, False)] == ["pass", "fail"]


def test_a_span_that_is_still_open_is_unfinished(app):
    recorder = Recorder()
    with app.span("of another provider"), recorder.span("a", group="g"), recorder.span("b", group="g"):
        assert check(recorder.trace(), CONTRACT)["status"] == "inconclusive"
    assert check(recorder.trace(), CONTRACT)["status"] == "pass"
    assert "parentSpanId" not in recorder.trace()["resourceSpans"][0]["scopeSpans"][0]["spans"][0]


def test_failures_are_recorded_without_their_messages_and_payloads_not_at_all():
    recorder = Recorder()
    labels = {"fanout.group.name": "g", "fanout.group.member": "b", "gen_ai.prompt": "secret"}
    with (
        suppress(KeyError),
        recorder.span("a", group="g"),
        recorder.tracer.start_as_current_span("x", attributes={"q": "secret"}),
    ):
        with suppress(asyncio.CancelledError), recorder.tracer.start_as_current_span("b", attributes=labels):
            raise asyncio.CancelledError
        raise KeyError("secret")
    assert "secret" not in json.dumps(recorder.trace())
    assert "saw 'a', 'b' fail" in check(recorder.trace(), CONTRACT)["findings"][0]["message"]


def test_a_manifest_is_checked_with_or_without_a_processor():
    given = manifest({"id": "eu", "tool": "crawl", "attributes": {"region": "eu"}})
    for live in (False, True):
        recorder = Recorder()
        if live:
            recorder.provider.add_span_processor(FanoutProcessor(given))
        with (
            recorder.span("p", attributes={"fanout.manifest": "job"}),
            recorder.span("t", attributes={**tool_attributes("crawl"), "region": "eu"}),
        ):
            attest("pages", verified=True)
        assert check(recorder.trace(), manifests=given)["status"] == "pass"


def test_the_fixture_fails_with_the_readable_report(pytester):
    pytester.makefile(".yaml", job="{name: job, deadline: 1m, required: [review]}")
    pytester.makepyfile(
        """
        from opentelemetry import trace
        from otel_fanout import attest, branch, fan_out
        import pytest

        def agent(review):
            with trace.get_tracer("app").start_as_current_span("job", attributes={"fanout.manifest": "job"}):
                if review:
                    with branch("review"):
                        attest("fine", verified=True)

        def test_complete(fanout):
            fanout.load("job.yaml")
            agent(True)

        def test_skipped_review(fanout):
            fanout.load("job.yaml")
            agent(False)

        def test_bad_run_after_a_good_one(fanout):
            fanout.load("job.yaml")
            agent(True)
            fanout.assert_complete()
            agent(False)

        def test_manifests_do_not_carry_over(fanout):
            agent(True)

        def test_a_run_left_open(fanout):
            global left_open
            fanout.load("job.yaml")
            agent(True)
            left_open = trace.get_tracer("app").start_span("job", attributes={"fanout.manifest": "job"})

        @pytest.mark.parametrize("again", [False, True])
        def test_run_ids_do_not_carry_over_and_a_suspension_is_superseded(fanout, again):
            fanout.load("job.yaml")
            with fan_out("job", "id") as run:
                run.suspend()
            with fan_out("job", "id"), branch("review"):
                attest("fine", verified=True)

        def test_no_run(fanout):
            fanout.assert_complete()

        def test_expected_to_be_bad(fanout):
            fanout.load("job.yaml")
            agent(False)
            assert [verdict.state for verdict in fanout.verdicts] == ["false_complete"]
        """
    )
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=4, failed=5)
    result.stdout.fnmatch_lines(
        ["false_complete (required_missing): job@1", "*'review' never started*", "*no run was judged*"]
    )
