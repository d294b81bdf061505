"""LlamaIndex's agents, whose tools are the branches, and its workflows, whose steps are."""

import asyncio
from contextlib import suppress

import pytest
from llama_index.core.tools import FunctionTool, ToolOutput
from llama_index.core.workflow import Context, Event, HumanResponseEvent, InputRequiredEvent, StartEvent, StopEvent
from workflows import Workflow, step
from workflows.errors import WorkflowCancelledByUser, WorkflowTimeoutError

from .adapters.llama_index import ask_a_person
from .bodies import until
from .stage import AT_ONCE, THREE, manifest, outcome
from .test_scenarios import COMPLETE, FAILED, MISSING, assert_lacks, assert_ran_in_turn, assert_ran_together

agents = pytest.mark.only("llama_index")
# The official instrumentation has no spans for steps.
workflows = pytest.mark.only("llama_index-builtin", "llama_index-openinference")


class Docs(Event): ...


class Code(Event): ...


class Checks(Event): ...


class Found(Event): ...


class Research(Workflow):
    def __init__(self, bodies, *, awaited=3, asks=False, timeout=None):
        super().__init__(timeout=timeout)
        self.bodies, self.awaited, self.asks = bodies, awaited, asks

    @step
    async def plan(self, ctx: Context, ev: StartEvent) -> Docs | Code | Checks | None:
        for event in (Docs, Code, Checks):
            ctx.send_event(event())

    @step
    async def docs(self, ev: Docs) -> Found:
        await self.bodies[0]("")
        return Found()

    @step
    async def code(self, ev: Code) -> Found:
        await self.bodies[1]("")
        return Found()

    @step
    async def tests(self, ctx: Context, ev: Checks) -> Found:
        if self.asks:
            await ask_a_person(ctx)
        await self.bodies[2]("")
        return Found()

    @step
    async def join(self, ctx: Context, ev: Found) -> StopEvent | None:
        return StopEvent() if ctx.collect_events(ev, [Found] * self.awaited) else None


@pytest.fixture(params=[pytest.param("agent", marks=agents), pytest.param("workflow", marks=workflows)])
def research(request, stage):
    """Makes the manifest's branches and a function that starts the work, from the three bodies."""

    def make(bodies, asks=False, timeout=None):
        if request.param == "workflow":
            steps = [{"id": name, "span": f"Research.{name}"} for name in THREE]
            return steps, Research(bodies, asks=asks, timeout=timeout).run
        return THREE, stage.lead(bodies, THREE, approval="tests" * asks, asks_itself=True, timeout=timeout).start

    return make


def one_hangs(stage):
    return [*stage.tools(proof=None)[:2], stage.bodies.tool("tests", "hanging", proof=None)]


@pytest.mark.parametrize(("proof", "attested"), [("verified", True), ("status", None)])
def test_branches_that_ran_together_are_complete_and_pass(stage, research, proof, attested):
    branches, start = research(stage.tools("awaiting", together=3, proof=attested))
    assert_ran_together(stage, stage.play(manifest(branches, overlap=AT_ONCE, proof=proof), start))


def test_branches_that_block_the_loop_in_turn_never_pass(stage, research):
    branches, start = research(stage.tools("blocking", proof=None))
    assert_ran_in_turn(stage, stage.play(manifest(branches, overlap=AT_ONCE, proof="status"), start))


def test_a_branch_that_raised_fails_the_run(stage, research):
    branches, start = research([*stage.tools(proof=None)[:2], stage.bodies.tool("tests", together=3, fails=1)])

    async def work():
        with suppress(RuntimeError):
            await start()

    verdict = stage.play(manifest(branches, proof="status"), work)
    assert (outcome(verdict), "tests" in verdict.failed) == (FAILED, True)


def test_a_branch_of_a_cancelled_run_is_no_success(stage, research):
    branches, start = research(one_hangs(stage))

    async def work():
        handler = start()
        await until(lambda: len(stage.bodies.started) == 3 and len(stage.bodies.succeeded) == 2)
        await handler.cancel_run()
        with suppress(WorkflowCancelledByUser):
            await handler

    assert_lacks(stage.play(manifest(branches, proof="status"), work), "tests")


def test_a_branch_of_a_run_that_timed_out_is_no_success(stage, research):
    branches, start = research(one_hangs(stage), timeout=1)

    async def work():
        with suppress(WorkflowTimeoutError):
            await start()

    assert_lacks(stage.play(manifest(branches, proof="status"), work), "tests")


@pytest.mark.parametrize("answered", [False, True])
def test_a_branch_that_asks_a_person_waits_until_it_is_answered(stage, research, answered):
    branches, start = research(stage.tools(proof=None), asks=True)

    async def main():
        with stage.parent(manifest(branches, proof="status"), f"asks-{branches}-{answered}"):
            handler = start()
            async for event in handler.stream_events():
                if isinstance(event, InputRequiredEvent):
                    break
            await until(lambda: len(stage.bodies.succeeded) == 2)
            if answered:
                handler.ctx.send_event(HumanResponseEvent())
                await handler
        verdict = stage.verdict()
        await handler.cancel_run()
        return verdict

    verdict = asyncio.run(main())
    assert outcome(verdict) == (COMPLETE if answered else ("waiting", "required_missing")), str(verdict)
    assert ("tests" in stage.bodies.succeeded) == answered


@workflows
def test_a_step_that_an_early_stop_cut_short_is_no_success(stage):
    steps = [{"id": name, "span": f"Research.{name}"} for name in THREE]
    assert_lacks(stage.play(manifest(steps, proof="status"), Research(one_hangs(stage), awaited=2).run), "tests")


@pytest.mark.only("llama_index-otel")
def test_an_agent_whose_run_was_cancelled_is_no_success(stage):
    lead = stage.lead([stage.bodies.tool("docs", "hanging")], ["docs"])

    async def work():
        handler = lead.start()
        await until(lambda: stage.bodies.started)
        await handler.cancel_run()
        with suppress(WorkflowCancelledByUser):
            await handler

    assert_lacks(stage.play(manifest(["lead"], proof="status"), work), "lead")


@agents
def test_a_tool_that_the_model_skipped_is_named(stage):
    verdict = stage.play(manifest(), stage.lead(stage.tools(), ["docs", "code"]).run)
    assert (outcome(verdict), verdict.missing) == (MISSING, ("tests",))


@agents
def test_an_output_that_is_marked_as_an_error_is_a_failure(stage):
    def as_error(result):
        return ToolOutput(content="no", tool_name="docs", raw_input={}, raw_output="no", is_error=True)

    tool = FunctionTool.from_defaults(stage.bodies.tool("docs", proof=None), callback=as_error)
    assert outcome(stage.play(manifest(["docs"], proof="status"), stage.lead([tool], ["docs"]).run)) == FAILED
