"""A real deep agent, judged under auto and held to the plan that its model writes."""

import pytest

from .deep import REVIEWS, Deep
from .judges import (
    COMPLETE,
    CONTENT_OFF,
    CONTENT_ON,
    DROPPED,
    FAILED,
    LIVE,
    NO_CONTENT,
    RESULT_DROPPED,
    WITH_PROCESSOR,
    WITHOUT_PROCESSOR,
    expect,
    judge,
    summaries_of,
)

PLAN_BROKEN = "fail", "false_complete", "required_missing"
CHECK_FAILED = "fail", "unverified", "check_failed"
PLANNED = {
    Deep("healthy", planned=True): COMPLETE,
    Deep("skipped", planned=True, is_async=True): PLAN_BROKEN,
    Deep("empty", planned=True): CHECK_FAILED,
}
SEEN_BY_THE_INTEGRATION = PLANNED | {Deep("healthy", is_async=True): COMPLETE, Deep("dropped"): DROPPED}
CASES = SEEN_BY_THE_INTEGRATION | {
    Deep("healthy"): COMPLETE,
    Deep("failed", is_async=True): FAILED,
    Deep("result_lost"): RESULT_DROPPED,
}


@pytest.fixture(scope="module")
def with_content(instrumentation, tmp_path_factory):
    settings = CONTENT_ON[instrumentation]
    return judge(tmp_path_factory.mktemp("on"), instrumentation, ["LangChain"], settings, list(CASES))


@pytest.fixture(scope="module")
def without_content(instrumentation, tmp_path_factory):
    settings, runs = CONTENT_OFF[instrumentation], list(SEEN_BY_THE_INTEGRATION)
    return judge(tmp_path_factory.mktemp("off"), instrumentation, ["LangChain"], settings, runs)


@pytest.mark.parametrize("run", CASES, ids=str)
def test_every_judge_gives_the_right_verdict(with_content, run):
    expect(with_content[run], CASES[run])


@pytest.mark.parametrize("run", [run for run in PLANNED if run.fault != "healthy"], ids=str)
def test_only_the_application_learns_the_name_of_the_item(with_content, run):
    (live,) = summaries_of(with_content[run], [LIVE])
    assert repr(REVIEWS) in live
    for summary in summaries_of(with_content[run], (*WITHOUT_PROCESSOR, *WITH_PROCESSOR)):
        assert "item 2 of 2" in summary
        assert REVIEWS not in summary


@pytest.mark.parametrize("run", SEEN_BY_THE_INTEGRATION, ids=str)
def test_the_processor_needs_no_content_and_neither_does_what_it_recorded(without_content, run):
    expect(without_content[run], CASES[run], (LIVE, *WITH_PROCESSOR))


@pytest.mark.parametrize("run", SEEN_BY_THE_INTEGRATION, ids=str)
def test_with_neither_content_nor_the_processor_a_run_is_inconclusive(without_content, instrumentation, run):
    expect(without_content[run], NO_CONTENT, WITHOUT_PROCESSOR)
    setting = next(iter(CONTENT_ON[instrumentation] | CONTENT_OFF[instrumentation]))
    assert all(setting in summary for summary in summaries_of(without_content[run], WITHOUT_PROCESSOR))
