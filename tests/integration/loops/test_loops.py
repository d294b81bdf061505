"""A hand-written loop on the real clients gets the same verdict from the processor, `check` and `serve`."""

import re

import pytest

from .conversations import APIS
from .judges import (
    CAPTURE,
    COMPLETE,
    CONTENT_OFF,
    CONTENT_ON,
    CONTEXT_LOST,
    DROPPED,
    ERROR_RESULT,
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
from .loop import Loop

CLIENTS = ["OpenAI", "Anthropic"]
# The keys say whether the tools have spans, and what goes wrong.
MAIN_CASES = {
    (False, "healthy"): COMPLETE,
    (False, "dropped"): DROPPED,
    (False, "failed"): ERROR_RESULT,
    (True, "result_lost"): RESULT_DROPPED,
}
CASES = MAIN_CASES | {
    (False, "failed+retried"): COMPLETE,
    (True, "healthy"): COMPLETE,
    (True, "dropped"): DROPPED,
    (True, "swallowed"): FAILED,
    (True, "context_lost"): COMPLETE,
    (True, "context_lost+failed"): ERROR_RESULT,
    (True, "context_lost+swallowed"): CONTEXT_LOST,
    (True, "context_lost+result_lost"): DROPPED,
}
# Instrumentations have separate code for each kind of stream, and share that for a plain answer.
STREAMS = [(style, is_async) for style in ("stream", "helper") for is_async in (False, True)]
WHOLE_HISTORY = ("chat", "responses", "anthropic")
RUNS = [
    *(Loop(api, "plain", False, *case) for api in APIS for case in CASES),
    *(Loop(api, "plain", True) for api in WHOLE_HISTORY),
    *(Loop(api, *stream, *case) for api in WHOLE_HISTORY for stream in STREAMS for case in MAIN_CASES),
]
FEW_RUNS = [
    *(Loop(api, "plain", False, *case) for api in WHOLE_HISTORY for case in MAIN_CASES),
    *(Loop(api, "stream", True) for api in WHOLE_HISTORY),
]
FAILED_SPAN = Loop("chat", tool_spans=True, faults="swallowed")


def right_outcome(run, instrumentation):
    outcome = CASES[run.tool_spans, run.faults]
    # Only Anthropic's API marks a reply as an error, and only OpenInference records that mark.
    is_marked = (run.api, instrumentation) == ("anthropic", "openinference")
    return FAILED if outcome == ERROR_RESULT and is_marked else outcome


@pytest.fixture(scope="module")
def with_content(instrumentation, tmp_path_factory):
    return judge(tmp_path_factory.mktemp("on"), instrumentation, CLIENTS, CONTENT_ON[instrumentation], RUNS)


@pytest.fixture(scope="module")
def without_content(instrumentation, tmp_path_factory):
    runs = [*FEW_RUNS, FAILED_SPAN]
    return judge(tmp_path_factory.mktemp("off"), instrumentation, CLIENTS, CONTENT_OFF[instrumentation], runs)


@pytest.fixture(scope="module")
def with_content_in_logs(tmp_path_factory):
    return judge(tmp_path_factory.mktemp("logs"), "official", CLIENTS, {CAPTURE: "EVENT_ONLY"}, FEW_RUNS)


@pytest.mark.parametrize("run", RUNS, ids=str)
def test_every_judge_gives_the_right_verdict(with_content, instrumentation, run):
    outcome = right_outcome(run, instrumentation)
    expect(with_content[run], outcome)
    if outcome != COMPLETE:
        assert all("'code'" in summary for summary in summaries_of(with_content[run]))


def test_a_call_that_ran_without_its_context_is_not_said_never_to_have_run(with_content):
    verdicts = with_content[Loop("chat", tool_spans=True, faults="context_lost+result_lost")]
    assert all("without a parent" in summary for summary in summaries_of(verdicts))


@pytest.mark.parametrize("run", FEW_RUNS, ids=str)
def test_without_content_a_run_is_neither_a_pass_nor_an_alarm(without_content, run):
    expect(without_content[run], NO_CONTENT)


def test_without_content_a_failed_span_still_counts(without_content):
    expect(without_content[FAILED_SPAN], FAILED)


def follow_advice(summary, settings):
    """Return the environment of a user who does what the message says."""
    advice = summary.partition("; for ")[2]
    unset = re.findall(r"\b[A-Z_]{9,}\b", advice.partition("unset ")[2])
    kept = {name: value for name, value in settings.items() if name not in unset}
    return kept | dict(re.findall(r"\b([A-Z_]+)=(\w+)", advice))


def test_the_run_passes_once_the_user_does_what_the_message_says(without_content, instrumentation, tmp_path):
    healthy = [run for run in FEW_RUNS if run.faults == "healthy"]
    (summary,) = {summary for run in healthy for summary in summaries_of(without_content[run])}
    settings = follow_advice(summary, CONTENT_OFF[instrumentation])
    for verdicts in judge(tmp_path, instrumentation, CLIENTS, settings, healthy).values():
        expect(verdicts, COMPLETE)


@pytest.mark.parametrize("run", FEW_RUNS, ids=str)
def test_content_in_logs_is_judged_by_check_and_serve(with_content_in_logs, run):
    expect(with_content_in_logs[run], right_outcome(run, "official"), (*WITHOUT_PROCESSOR, *WITH_PROCESSOR))


@pytest.mark.parametrize("run", FEW_RUNS, ids=str)
def test_the_processor_names_the_setting_that_moves_content_from_logs_to_spans(with_content_in_logs, run):
    expect(with_content_in_logs[run], NO_CONTENT, [LIVE])
    (summary,) = summaries_of(with_content_in_logs[run], [LIVE])
    assert follow_advice(summary, {CAPTURE: "EVENT_ONLY"})[CAPTURE] == CONTENT_ON["official"][CAPTURE]
