import pytest

from tests.manual import snippets

from .test_examples import example, outcomes


@pytest.mark.only("pydantic_ai")
def test_feedback_repairs_a_failed_and_a_skipped_topic_in_one_round():
    output = example("repair_loop.py")
    assert output.startswith(snippets("plans.md", "text")[1])
    assert output.splitlines()[1:4] == [
        "- 'research' failed for 'churn'",
        "- 'research' has not been called for 'latency'",
        "complete (covered): topics@1",
    ]
    assert (outcomes(output), "overlap pass" in output) == ([("complete", "covered")], True)
    assert "astrology" not in output
