"""Tools of a real MCP server over stdio, with content capture off. The official OpenAI setup has mcp 1.x."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from .stage import AT_ONCE, THREE, manifest, outcome
from .test_scenarios import COMPLETE, FAILED, assert_lacks

pytestmark = pytest.mark.only("pydantic_ai", "openai_agents", "strands")

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


def play(stage, *runs, patience=None, **options):
    """The verdict on each run, which is a manifest and the model's turns. They share one server."""

    async def work(lead):
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(lead.run(), patience)

    async def main():
        verdicts = []
        async with stage.adapter.mcp_server(SERVER, **options) as server:
            for owed, *turns in runs:
                with stage.parent(owed):
                    await work(stage.lead([], *turns, servers=[server], content=False))
                verdicts.append(stage.verdict())
        return verdicts

    return asyncio.run(main())


def test_calls_that_succeed_are_complete_and_overlap(stage):
    _, verdict = play(stage, *[(manifest(proof="status", overlap=AT_ONCE), THREE)] * 2)
    assert (*outcome(verdict), verdict.overlap.status) == (*COMPLETE, "pass"), str(verdict)


def test_an_error_of_the_server_fails_its_tool_alone(stage):
    owed = manifest(proof="status")
    turns = [["docs:raise", "code", "tests"], ["docs", "code:error", "tests"], ["docs", "code", "tests:?"]]
    verdicts = play(stage, *[(owed, turn) for turn in turns])
    assert [(outcome(verdict), verdict.failed) for verdict in verdicts] == [(FAILED, (name,)) for name in THREE]


def test_a_call_that_was_cancelled_is_no_success(stage):
    [verdict] = play(stage, (manifest(["docs"], proof="status"), ["docs:hang"]), patience=1)
    assert_lacks(verdict, "docs")


@pytest.mark.only("pydantic_ai")
def test_process_tool_call_hides_neither_an_error_nor_a_call_that_it_left_out(stage):
    async def forgiving(ctx, call_tool, name, arguments):
        with suppress(Exception):
            return "cached" if name == "tests" else await call_tool(name, arguments)
        return "sorry"

    [verdict] = play(stage, (manifest(proof="status"), ["docs", "code:error", "tests"]), process_tool_call=forgiving)
    assert (outcome(verdict), verdict.failed) == (FAILED, ("code", "tests"))


def test_expect_reads_the_result_without_its_envelope(stage):
    owed = manifest(
        [
            {"id": "docs", "expect": "result.hits > 0 && result.query == args.query"},
            {"id": "code", "expect": "result.hits == 2"},
            {"id": "tests", "expect": "result == ['unit', args.query]"},
        ]
    )
    turns = [["docs:a", "code", "tests:b"], ["docs", "code", "tests"], ["docs:a", "code:error", "tests"]]
    verdicts = play(stage, *[(owed, turn) for turn in turns])
    assert [outcome(verdict) for verdict in verdicts] == [COMPLETE, ("unverified", "check_failed"), FAILED]
