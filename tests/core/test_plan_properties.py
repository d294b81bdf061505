"""Random plans, held to a plain statement of the rule, live and from a file."""

from hypothesis import given, settings
from hypothesis import strategies as st

from otel_fanout import FanoutProcessor
from tests.conformance.player import record
from tests.conformance.test_cases import replayed

TOPICS = st.sampled_from("abcd")
RESEARCH = {"id": "research", "key": "args.topic", "items": {"from": "plan", "value": "result.map(t, t.name)"}}
MANIFEST = {"proof": "status", "authority": "first_success", "required": ["plan", RESEARCH]}
plans = st.tuples(st.just("plan"), st.lists(TOPICS, max_size=3), st.booleans())
calls = st.tuples(st.just("research"), TOPICS, st.booleans())


@settings(max_examples=60)
@given(st.lists(plans | calls, max_size=8))
def test_a_run_is_complete_exactly_if_all_that_was_ever_planned_was_done(steps):
    spans = []
    for place, (tool, about, succeeds) in enumerate(steps):
        content = {"result": [{"name": it} for it in about]} if tool == "plan" else {"args": {"topic": about}}
        spans.append({"tool": tool, "error": not succeeds, "at": [10 * place + 1, 10 * place + 9], **content})
    made = [about for tool, about, succeeds in steps if tool == "plan" and succeeds]
    done = {about for tool, about, succeeds in steps if tool == "research" and succeeds}
    case = {"manifest": MANIFEST, "spans": spans}
    parent, live = record(case, FanoutProcessor())
    states = {
        parent.attributes["fanout.state"],
        *(replayed(*it)["fanout.state"] for it in ((parent, live), record(case))),
    }
    assert len(states) == 1
    assert (states == {"complete"}) == (bool(made) and done.issuperset(topic for plan in made for topic in plan))
