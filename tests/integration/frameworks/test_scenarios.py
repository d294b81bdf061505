"""Each scenario is written once, and runs in every setup that has it.

Those that must not be `complete` use `proof: status` where they can, since then only the spans stand in the way.
"""

import asyncio
import gc

import pytest

from otel_fanout import attest, digest

from .bodies import until
from .script import Script
from .stage import AT_ONCE, THREE, manifest, outcome

COMPLETE = ("complete", "covered")
FAILED = ("incomplete", "required_failed")
MISSING = ("false_complete", "required_missing")
HELPERS = [f"{name}_helper" for name in THREE]

with_and_without_attest = pytest.mark.parametrize(
    ("proof", "attested"), [("verified", True), ("status", None)], ids=["attest", "unchanged"]
)
by_name_and_by_agent = pytest.mark.parametrize(
    "branches", [HELPERS, [{"id": name, "agent": name} for name in HELPERS]], ids=["name", "agent"]
)


def delegating(stage, tools, turn=HELPERS):
    helpers = [Script(name, [tool], [[tool.__name__]]) for name, tool in zip(HELPERS, tools, strict=True)]
    return stage.lead([], turn, helpers=helpers)


def with_one_that_hangs(stage, kind="hanging"):
    return [*stage.tools(proof=None)[:2], stage.bodies.tool("tests", kind, proof=None)]


async def read(lead):
    async for _ in lead.stream():
        pass


async def cancel_the_last(stage, work):
    task = asyncio.ensure_future(work)
    await until(lambda: len(stage.bodies.started) == 3 and len(stage.bodies.succeeded) == 2)
    await asyncio.sleep(0.1)
    task.cancel()
    # Not for ever: pydantic-ai waits for a tool's thread.
    await asyncio.wait([task], timeout=1)
    # Spans that a framework ends late must be in the run, or a wrong status on them would go unnoticed.
    await asyncio.sleep(0.1)


def assert_ran_together(stage, verdict):
    assert (stage.bodies.peak, len(stage.bodies.succeeded)) == (3, 3)
    assert (*outcome(verdict), verdict.overlap.status, verdict.overlap.peak) == (*COMPLETE, "pass", 3), str(verdict)
    assert not verdict.findings


def assert_ran_in_turn(stage, verdict):
    assert (stage.bodies.peak, len(stage.bodies.succeeded)) == (1, 3)
    assert outcome(verdict) == COMPLETE
    [finding] = verdict.findings
    assert (verdict.overlap.status, finding.code) in [("fail", "limit_violation"), ("inconclusive", "loop_blocked")]
    assert verdict.overlap.peak < 3 or verdict.overlap.unproven


def assert_lacks(verdict, branch):
    assert outcome(verdict) in (FAILED, MISSING), str(verdict)
    assert branch in verdict.failed + verdict.missing


@with_and_without_attest
@pytest.mark.parametrize("kind", ["awaiting", "threaded"])
def test_tools_that_ran_together_are_complete_and_pass(stage, kind, proof, attested):
    lead = stage.lead(stage.tools(kind, together=3, proof=attested), THREE)
    assert_ran_together(stage, stage.play(manifest(overlap=AT_ONCE, proof=proof), lead.run))


@with_and_without_attest
def test_tools_that_block_the_loop_in_turn_never_pass(stage, proof, attested):
    lead = stage.lead(stage.tools("blocking", proof=attested), THREE)
    assert_ran_in_turn(stage, stage.play(manifest(overlap=AT_ONCE, proof=proof), lead.run))


@with_and_without_attest
def test_a_tool_that_raised_fails_the_run_though_the_agent_carries_on(stage, proof, attested):
    tools = [*stage.tools(proof=attested)[:2], stage.bodies.tool("tests", fails=1, proof=attested)]
    verdict = stage.play(manifest(proof=proof), stage.lead(tools, THREE).run)
    assert sorted(stage.bodies.succeeded) == ["code", "docs"]
    assert (outcome(verdict), verdict.outcome, verdict.failed) == (FAILED, "success", ("tests",))


@pytest.mark.parametrize("reworded", [False, True])
def test_a_call_with_bad_arguments_is_no_success(stage, reworded):
    lead = stage.lead(stage.tools(proof=None), ["docs", "code", "tests:?"], reworded=reworded)
    verdict = stage.play(manifest(proof="status"), lead.run)
    assert sorted(stage.bodies.started) == ["code", "docs"]
    assert_lacks(verdict, "tests")


@pytest.mark.lacking("langgraph", "agent_framework")  # their middleware runs before a tool has a span
def test_a_call_that_a_guard_answered_is_no_success(stage):
    verdict = stage.play(manifest(proof="status"), stage.lead(stage.tools(proof=None), THREE, guarded="tests").run)
    assert sorted(stage.bodies.started) == ["code", "docs"]
    assert_lacks(verdict, "tests")
    assert verdict.coverage.required_covered == 2


@pytest.mark.lacking("langgraph", "agent_framework")
@with_and_without_attest
def test_a_hook_that_rewords_every_answer_hides_neither_a_guard_nor_an_error(stage, proof, attested):
    tools = [*stage.tools(proof=attested)[:2], stage.bodies.tool("tests", fails=1, proof=attested)]
    verdict = stage.play(manifest(proof=proof), stage.lead(tools, THREE, guarded="code", reworded=True).run)
    assert stage.bodies.succeeded == ["docs"]
    assert "tests" in verdict.failed
    assert_lacks(verdict, "code")
    assert verdict.coverage.required_covered == 1


@pytest.mark.only("pydantic_ai", "google_adk")
def test_nor_does_it_hide_the_error_of_a_tool_that_is_a_parent(stage):
    tool = stage.bodies.tool("whole_job", fails=1, proof=None, apart=True)
    asyncio.run(stage.lead([tool], ["whole_job:docs"], reworded=True).run())
    assert stage.verdict().outcome == "failure"


@pytest.mark.only("pydantic_ai")
def test_what_a_tool_attested_before_it_raised_does_not_make_it_a_skipped_call(stage):
    tools = [*stage.tools()[:2], stage.bodies.tool("tests", fails=1)]
    assert outcome(stage.play(manifest(), stage.lead(tools, THREE, skips_on_error=True).run)) == FAILED


@pytest.mark.only("google_adk")
def test_a_result_is_an_error_only_where_the_framework_says_so(stage):
    lead = stage.lead([], ["fit"])
    lead.runner.agent.tools.append(stage.adapter.Fit(name="fit", description="Fits a line."))
    assert outcome(stage.play(manifest(["fit"], proof="status"), lead.run)) == COMPLETE


@pytest.mark.only("google_adk")
def test_a_tool_that_asks_for_credentials_waits(stage):
    lead = stage.lead([stage.adapter.sign_in], ["sign_in"])
    assert outcome(stage.play(manifest(["sign_in"], proof="status"), lead.run)) == ("waiting", "required_missing")


@pytest.mark.only("pydantic_ai")
def test_a_tool_that_succeeds_when_a_hook_calls_it_again_has_recovered(stage):
    tools = [*stage.tools()[:2], stage.bodies.tool("tests", fails=1)]
    assert outcome(stage.play(manifest(), stage.lead(tools, THREE, hook_retries=True).run)) == COMPLETE
    assert stage.bodies.started.count("tests") == 2


@pytest.mark.only("pydantic_ai", "google_adk")
@pytest.mark.parametrize("reworded", [False, True])
def test_a_hook_that_attests_its_answer_stands_in_for_the_tool(stage, reworded):
    hooks = {"guarded": "tests", "on_guard": lambda: attest("cached", verified=True), "reworded": reworded}
    lead = stage.lead(stage.tools(), THREE, **hooks)
    assert outcome(stage.play(manifest(), lead.run)) == COMPLETE
    assert "tests" not in stage.bodies.started


@pytest.mark.only("pydantic_ai", "openai_agents")
@pytest.mark.parametrize("reworded", [False, True])
def test_a_tool_that_the_framework_timed_out_is_no_success(stage, reworded):
    lead = stage.lead(with_one_that_hangs(stage), THREE, timeout=0.5, reworded=reworded)
    verdict = stage.play(manifest(proof="status"), lead.run)
    assert sorted(stage.bodies.succeeded) == ["code", "docs"]
    assert (outcome(verdict), verdict.outcome, verdict.failed) == (FAILED, "success", ("tests",))


@pytest.mark.only("openai_agents")
def test_nor_is_it_with_a_message_of_the_applications_own(stage):
    lead = stage.lead(with_one_that_hangs(stage), THREE, timeout=0.5, timeout_message="Nothing was found in time.")
    verdict = stage.play(manifest(proof="status"), lead.run)
    assert sorted(stage.bodies.succeeded) == ["code", "docs"]
    assert (outcome(verdict), verdict.outcome, verdict.failed) == (FAILED, "success", ("tests",))


def test_a_tool_that_the_model_skipped_is_named(stage):
    verdict = stage.play(manifest(), stage.lead(stage.tools(), ["docs", "code"]).run)
    assert (outcome(verdict), verdict.missing) == (MISSING, ("tests",))


@pytest.mark.parametrize("kind", ["hanging", "hanging_thread"])
def test_a_cancelled_tool_is_no_success_though_the_parent_carries_on(stage, kind):
    lead = stage.lead(with_one_that_hangs(stage, kind), THREE)

    async def main():
        await stage.under(manifest(proof="status"), lambda: cancel_the_last(stage, lead.run()))
        assert "tests" not in stage.bodies.succeeded
        stage.bodies.released.set()

    asyncio.run(main())
    assert_lacks(stage.verdict(), "tests")


@pytest.mark.parametrize(
    ("authority", "expected"), [("last_attempt", COMPLETE), ("unique", ("uncertain", "conflicting_receipts"))]
)
def test_a_retry_counts_where_the_manifest_allows_it(stage, authority, expected):
    lead = stage.lead([stage.bodies.tool("docs", fails=1)], ["docs"], ["docs"])
    verdict = stage.play(manifest(["docs"], authority=authority), lead.run)
    assert (stage.bodies.started, stage.bodies.succeeded) == (["docs", "docs"], ["docs"])
    assert outcome(verdict) == expected
    assert verdict.ok or "last_attempt" in verdict.summary


@by_name_and_by_agent
@pytest.mark.parametrize("kind", ["awaiting", "threaded"])
def test_sub_agents_that_ran_together_are_complete_and_pass(stage, kind, branches):
    lead = delegating(stage, stage.tools(kind, together=3, proof=None))
    assert_ran_together(stage, stage.play(manifest(branches, overlap=AT_ONCE, proof="status"), lead.run))


@by_name_and_by_agent
def test_sub_agents_whose_tools_block_in_turn_never_pass(stage, branches):
    lead = delegating(stage, stage.tools("blocking", proof=None))
    assert_ran_in_turn(stage, stage.play(manifest(branches, overlap=AT_ONCE, proof="status"), lead.run))


def test_a_sub_agent_that_the_model_skipped_is_named(stage):
    verdict = stage.play(manifest(HELPERS, proof="status"), delegating(stage, stage.tools(), HELPERS[:2]).run)
    assert (outcome(verdict), verdict.missing) == (MISSING, ("tests_helper",))


@by_name_and_by_agent
def test_a_cancelled_sub_agent_is_no_success(stage, branches):
    lead = delegating(stage, with_one_that_hangs(stage))
    verdict = stage.play(manifest(branches, proof="status"), lambda: cancel_the_last(stage, lead.run()))
    assert "tests" not in stage.bodies.succeeded
    assert_lacks(verdict, "tests_helper")


def test_a_stream_read_to_its_end_is_complete(stage):
    lead = stage.lead(stage.tools("awaiting", together=3), THREE)
    assert_ran_together(stage, stage.play(manifest(overlap=AT_ONCE), lambda: read(lead)))


def test_a_streamed_agent_with_sub_agents_is_a_success_itself(stage):
    lead = delegating(stage, stage.tools(proof=None))
    verdict = stage.play(manifest(["lead", *HELPERS], proof="status"), lambda: read(lead))
    assert (outcome(verdict), len(stage.bodies.succeeded)) == (COMPLETE, 3)


@pytest.mark.parametrize("how", ["closed", "dropped", "cancelled"])
def test_an_abandoned_stream_covers_neither_its_agent_nor_its_unfinished_tool(stage, how):
    lead = stage.lead(with_one_that_hangs(stage), THREE)

    async def abandon():
        if how == "cancelled":
            return await cancel_the_last(stage, read(lead))
        events = lead.stream()
        await anext(events)
        if how == "closed":
            await (events.aclose() if hasattr(events, "aclose") else events.close())
        del events
        gc.collect()
        return await asyncio.sleep(0.1)

    verdict = stage.play(manifest(["lead", *THREE], proof="status"), abandon)
    assert "tests" not in stage.bodies.succeeded
    assert_lacks(verdict, "tests")
    assert_lacks(verdict, "lead")


@pytest.mark.parametrize(("calls", "expected"), [(["tests"], COMPLETE), ([], MISSING)], ids=["finishes", "skips"])
def test_a_handoff_is_no_failure_and_the_successor_still_owes_its_part(stage, calls, expected):
    *first, last = stage.tools()
    lead = stage.lead(first, ["docs", "code"], successor=Script("second", [last], [calls]))
    agents = [{"id": name, "agent": name, "proof": "status"} for name in ("lead", "second")]
    verdict = stage.play(manifest(agents + THREE), lead.run)
    assert sorted(stage.bodies.succeeded) == sorted(["docs", "code", *calls])
    assert outcome(verdict) == expected, str(verdict)
    assert verdict.missing == (() if calls else ("tests",))


def pause_and_answer(stage, run_id, approved, start=lambda lead: lead.run(), **options):
    tools = [stage.bodies.tool("docs"), stage.bodies.tool("review")]
    lead = stage.lead(tools, ["docs"], ["review"], approval="review", **options)
    owed = manifest(["docs", "review"], proof="status")

    async def main():
        await stage.under(owed, lambda: start(lead), run_id)
        paused = stage.verdict()
        assert stage.bodies.started == ["docs"]
        assert (*outcome(paused), paused.outcome) == ("waiting", "required_missing", "suspended"), str(paused)
        assert (paused.missing, paused.failed) == (("review",), ())
        if approved is not None:
            await stage.under(owed, lambda: lead.answer(approved), run_id)

    asyncio.run(main())


@pytest.mark.parametrize(
    "asks_itself",
    [False, pytest.param(True, marks=pytest.mark.lacking("openai_agents", "agent_framework"))],
    ids=["declared", "from_the_body"],
)
def test_a_pause_for_approval_waits_and_the_resumed_run_is_complete(stage, request, asks_itself):
    pause_and_answer(stage, request.node.name, True, asks_itself=asks_itself)
    assert stage.bodies.succeeded == ["docs", "review"]
    assert outcome(stage.verdict()) == COMPLETE


def test_a_refused_approval_leaves_the_branch_owed(stage, request):
    pause_and_answer(stage, request.node.name, False)
    assert stage.bodies.started == ["docs"]
    assert_lacks(stage.verdict(), "review")


@by_name_and_by_agent
def test_a_sub_agent_that_waits_for_approval_is_not_covered(stage, branches):
    helper = Script("docs_helper", [stage.bodies.tool("review")], [["review"]], approval="review")
    verdict = stage.play(manifest(branches[:1], proof="status"), stage.lead([], ["docs_helper"], helpers=[helper]).run)
    assert stage.bodies.started == []
    assert outcome(verdict) == ("waiting", "required_missing"), str(verdict)


@pytest.mark.only("openai_agents", "langgraph", "strands")  # the others cannot resume a sub-agent through its caller
def test_a_sub_agent_is_covered_once_its_tool_was_approved(stage, request):
    helper = Script("helper", [stage.bodies.tool("review")], [["review"]], approval="review")
    lead, owed = stage.lead([], ["helper"], helpers=[helper]), manifest(["helper"], proof="status")

    async def main():
        await stage.under(owed, lead.run, request.node.name)
        assert stage.verdict().state == "waiting"
        await stage.under(owed, lambda: lead.answer(True), request.node.name)

    asyncio.run(main())
    assert (outcome(stage.verdict()), stage.bodies.succeeded) == (COMPLETE, ["review"])


def test_a_pause_in_a_streamed_run_waits(stage, request):
    pause_and_answer(stage, request.node.name, None, read)


@pytest.mark.lacking("agent_framework")
def test_a_synchronous_entry_point_is_complete_and_passes(stage):
    with stage.parent(manifest(overlap=AT_ONCE)):
        stage.lead(stage.tools("threaded", together=3), THREE).run_sync()
    assert_ran_together(stage, stage.verdict())


@pytest.mark.lacking("agent_framework", "langgraph")
def test_blocking_tools_never_pass_behind_a_synchronous_entry_point(stage):
    with stage.parent(manifest(overlap=AT_ONCE, proof="status")):
        stage.lead(stage.tools("blocking", proof=None), THREE).run_sync()
    assert_ran_in_turn(stage, stage.verdict())


EACH = manifest([{"id": "docs", "authority": "each", "min_calls": 3}], overlap=AT_ONCE)
QUERIES = ["docs:a", "docs:b", "docs:c"]


def test_each_call_of_one_tool_is_a_member(stage):
    lead = stage.lead([stage.bodies.tool("docs", "awaiting", together=3)], QUERIES)
    assert_ran_together(stage, stage.play(EACH, lead.run))


@pytest.mark.parametrize(
    ("calls", "fails", "expected"),
    [([*QUERIES, "docs:d"], 1, FAILED), (QUERIES[:2], 0, MISSING), (["docs:a", "docs:b", "docs:a"], 0, MISSING)],
    ids=["one_fails", "too_few", "one_twice"],
)
def test_each_call_of_one_tool_is_owed(stage, calls, fails, expected):
    verdict = stage.play(EACH, stage.lead([stage.bodies.tool("docs", fails=fails)], calls).run)
    assert outcome(verdict) == expected


@pytest.mark.parametrize("fails", [0, 1])
def test_the_models_plan_can_be_frozen_and_its_calls_told_apart(stage, fails):
    tool = stage.bodies.tool("docs", together=3, fails=fails, apart=True)

    async def main():
        with stage.parent() as span:

            def freeze(calls):
                span.set_attribute("fanout.manifest", manifest([call.query for call in calls]).to_json())

            await stage.lead([tool], QUERIES, on_plan=freeze).run()

    asyncio.run(main())
    verdict = stage.verdict()
    assert len(stage.bodies.succeeded) == verdict.coverage.required_covered == 3 - fails
    assert (outcome(verdict), len(verdict.failed)) == (FAILED if fails else COMPLETE, fails)


@pytest.mark.parametrize("kind", ["quick", "threaded"])
def test_attest_reaches_its_own_tool_and_no_other_span(stage, kind):
    proofs = {"docs": True, "code": False, "tests": None, "unlisted": True}
    tools = [stage.bodies.tool(name, kind, together=4, proof=proof) for name, proof in proofs.items()]
    verdict = stage.play(manifest(), stage.lead(tools, list(proofs)).run)
    assert (verdict.state, verdict.unverified) == ("unverified", ("code", "tests"))
    assert {(each.branch, each.code) for each in verdict.findings} >= {
        ("code", "check_failed"),
        ("tests", "missing_digest"),
    }
    holders = [span for span in stage.exporter.get_finished_spans() if "fanout.evidence.digest" in span.attributes]
    assert sorted((span.name.split()[-1], span.attributes["fanout.evidence.digest"]) for span in holders) == [
        (name, digest([name, ""])) for name in ("code", "docs", "unlisted")
    ]


def test_a_parent_selector_makes_the_agents_own_span_the_parent(stage):
    asyncio.run(stage.lead(stage.tools("awaiting", together=3), THREE, name="selected").run())
    assert_ran_together(stage, stage.verdict())


def test_a_parent_selector_finds_a_skipped_tool(stage):
    asyncio.run(stage.lead(stage.tools(), ["docs", "code"], name="selected").run())
    verdict = stage.verdict()
    assert (outcome(verdict), verdict.missing) == (MISSING, ("tests",))


def test_blocking_tools_never_pass_under_a_parent_selector(stage):
    asyncio.run(stage.lead(stage.tools("blocking"), THREE, name="selected").run())
    assert_ran_in_turn(stage, stage.verdict())


def test_a_pause_suspends_a_selected_parent(stage):
    asyncio.run(stage.lead(stage.tools(), ["docs", "code"], ["tests"], name="selected", approval="tests").run())
    assert outcome(stage.verdict()) == ("waiting", "required_missing")


def test_a_parent_selector_leaves_other_agents_alone(stage):
    asyncio.run(stage.lead(stage.tools(), THREE, name="other").run())
    assert (len(stage.bodies.succeeded), stage.verdicts) == (3, [])
