"""Random loops, judged against what really happened in them."""

from hypothesis import given
from hypothesis import strategies as st

from otel_fanout import Manifest
from otel_fanout._judge.judge import judge
from otel_fanout._model.snapshot import Snapshot
from otel_fanout._model.span import Span
from otel_fanout._runs.evaluation import record_of
from tests.dialects.conversations import SPELLINGS, Call, Reply, gemini, without_repeated_calls
from tests.support import tool_attributes

AUTO = Manifest.auto()
plans = st.lists(st.lists(st.sampled_from(["search", "read"]), min_size=1, max_size=3), min_size=1, max_size=4)
habits = st.fixed_dictionaries(
    {
        "spelling": st.sampled_from(SPELLINGS),
        "spans": st.sampled_from([None, "with ids", "without ids"]),
        "reuses_ids": st.booleans(),
        "alternates": st.booleans(),
        "answers_backwards": st.booleans(),
    }
)


def steps_of(name, plan, fault, spelling, spans, reuses_ids, alternates, answers_backwards):
    """Yield the attributes of each span of one conversation. A fault hits a further call in the last turn."""
    history = [f"task {name}"]
    for turn, tools in enumerate(plan):
        is_last = turn == len(plan) - 1
        tools = [*tools, "send"] if fault and is_last else tools
        prefix = "call" if reuses_ids else f"{name}{turn}"
        calls = [Call(f"{prefix}_{n}", tool, {"q": f"{name} {turn} {n}"}) for n, tool in enumerate(tools)]
        yield spelling(history, calls)
        ran = [call for call in calls if (call.name, fault) != ("send", "dropped")]
        for call in ran if spans else ():
            has_id = spans == "with ids" and spelling is not gemini
            yield tool_attributes(call.name) | ({"gen_ai.tool.call.id": call.id} if has_id else {})
        answered = [call for call in ran if (call.name, fault) != ("send", "lost")]
        replies = [Reply(call, "Error: no" if call.name == "send" else "found") for call in answered]
        if alternates:
            history += [step for reply in replies for step in ([reply.call], [reply])]
        else:
            history += [answered, replies[::-1] if answers_backwards else replies]
    yield spelling(history, [])


@given(st.lists(plans, min_size=1, max_size=3), habits, st.sampled_from([None, "dropped", "lost", "error"]), st.data())
def test_a_loop_passes_if_it_is_healthy_and_else_fails(plans, habits, fault, data):
    waiting = {
        number: list(steps_of(f"agent{number}", plan, fault if number == 1 else None, **habits))
        for number, plan in enumerate(plans, 1)
    }
    # Without the repeated calls, only an agent's span can tell apart conversations that use the same ids.
    has_agents = data.draw(st.booleans()) or (habits["reuses_ids"] and habits["spelling"] is without_repeated_calls)
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "helper"}
    spans = [Span(1, number, None, "", "app", 1, 10**12, False, agent if has_agents else {}) for number in waiting]
    while waiting:
        number, at = data.draw(st.sampled_from(sorted(waiting))), len(spans) * 10**7
        spans.append(Span(1, 100 + len(spans), number, "", "app", at, at + 5 * 10**6, False, waiting[number].pop(0)))
        if not waiting[number]:
            del waiting[number]
    records = {span.id: record_of(span, AUTO) for span in spans}
    verdict = judge(Snapshot("run", [AUTO], 0, 10**13, "success", records))
    assert verdict.status == ("fail" if fault else "pass"), verdict.summary
