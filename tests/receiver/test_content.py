"""A receiver stores no content, and still judges by it."""

import json

import pytest

from otel_fanout import Manifest, attributes
from otel_fanout._checking.judging import check_arguments
from otel_fanout._runs.catalog import Catalog
from tests.receiver.serving import inline
from tests.receiver.stepping import GIVE_UP, Stepped
from tests.support import document, pairs

ARGUMENTS, RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
KEYED = inline({"id": "fetch", "key": "args.url", "expect": "size(result) > 0"}, proof="verified")


def fetches(trace, *urls):
    return [trace.tool("fetch", {ARGUMENTS: json.dumps({"url": url}), RESULT: f"page {url}"}) for url in urls]


def chat(trace, **options):
    return trace.span("chat", {"gen_ai.operation.name": "chat"}, **options)


def log(trace, span_id, name, body):
    record = {
        "traceId": trace.hex,
        "spanId": f"{span_id:016x}",
        "timeUnixNano": str(trace.origin),
        "attributes": pairs({"event.name": name}),
        "body": {"stringValue": json.dumps(body)},
    }
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}


def choice_log(trace, span_id, *tools):
    calls = [{"id": name, "function": {"name": name, "arguments": '{"q": "SECRET"}'}} for name in tools]
    message = {"content": "SECRET", "tool_calls": calls}
    body = {"index": 0, "finish_reason": "tool_calls" if tools else "stop", "message": message}
    return log(trace, span_id, "gen_ai.choice", body)


def test_no_prompt_argument_or_result_is_in_the_ledgers_files(tmp_path):
    selecting = inline("fetch", name="other", forbidden=[{"attributes": {RESULT: "x", "db.query.text": "y"}}])
    receiver = Stepped(KEYED, selecting, auto=True, url=f"sqlite:///{tmp_path}/runs.db")
    trace, stray = receiver.trace(), receiver.trace()
    messages = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "SECRET"}]}])
    error = {"name": "exception", "attributes": pairs({"exception.type": "E", "exception.message": "SECRET"})}
    receiver.send(
        *fetches(trace, "SECRET-1", "SECRET-2"),
        trace.span("chat", {"gen_ai.operation.name": "chat", "gen_ai.input.messages": messages}, id=70),
        trace.span("ChatOpenAI", {"openinference.span.kind": "LLM", "input.value": "SECRET", "output.value": "SECRET"}),
        trace.span("SELECT name FROM users WHERE pin = 'SECRET'", {"db.query.text": "SECRET", "app.note": "SECRET"}),
        trace.span("step", events=[error], status={"code": 2, "message": "SECRET"}),
        stray.tool("stray", {ARGUMENTS: "SECRET"}, above=None, failed=True),
        trace.parent("job"),
    )
    assert receiver.post(choice_log(trace, 70, "fetch"), signal="logs") == 200
    assert receiver.settled(trace) == ["covered"]
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert (b"execute_tool fetch" in stored, b"SECRET" in stored) == (True, False)


def test_calls_that_came_before_their_inline_manifest_are_unavailable_and_no_conflict():
    receiver = Stepped()
    early, mixed, later = receiver.trace(), receiver.trace(), receiver.trace()
    receiver.send(*fetches(early, "a", "b"), *fetches(mixed, "a"))
    receiver.send(early.parent(KEYED), *fetches(mixed, "b"), mixed.parent(KEYED))
    receiver.restart()
    receiver.send(*fetches(later, "a", "b"))
    receiver.send(later.parent(KEYED))
    assert receiver.settled(later) == ["covered"]
    assert receiver.reasons(early) == receiver.reasons(mixed) == ["content_unavailable"]


def test_evidence_that_differs_is_no_conflict_while_the_keys_are_unknown():
    receiver, job = Stepped(), inline({"id": "fetch", "key": "args.url"}, proof="verified")
    trace = receiver.trace()
    receiver.send(
        *(
            trace.tool("fetch", {"fanout.evidence.digest": digit * 64, "fanout.outcome.verified": True})
            for digit in "12"
        )
    )
    receiver.send(trace.parent(job))
    assert receiver.settled() == ["content_unavailable"]


@pytest.mark.parametrize("selector", [{"span": "DROP TABLE *"}, {"attributes": {"db.query.text": "DROP TABLE users"}}])
def test_a_selector_on_text_that_was_dropped_before_it_was_known_cannot_tell(selector):
    receiver, job = Stepped(), inline("a", forbidden=[selector])
    reasons = []
    for query in ("DROP TABLE users", "DROP TABLE users", "SELECT 1"):
        trace = receiver.trace()
        receiver.send(trace.tool("a"), trace.span(f"{query} on the shop", {"db.query.text": query}))
        receiver.send(trace.parent(job))
        reasons += receiver.settled(trace)
    assert reasons == ["content_unavailable", "forbidden_call", "covered"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("tools", "reason"), [(["a"], "covered"), (["a", "b"], "request_dropped")])
def test_log_events_count_before_or_after_their_span(order, tools, reason):
    receiver = Stepped()
    trace = receiver.trace()
    called = trace.tool("a", {"gen_ai.tool.call.id": "a"}, at=(3, 4))
    steps = [
        lambda: receiver.send(chat(trace, id=70), called, trace.parent(inline(requested_calls=True))),
        lambda: receiver.post(choice_log(trace, 70, *tools), signal="logs"),
    ]
    for step in steps[::order]:
        step()
        receiver.wait(GIVE_UP / 2)
    assert receiver.reasons() == [reason]


@pytest.mark.parametrize(
    ("live_status", "live_reason", "is_logged", "reason"),
    [
        ("inconclusive", "content_unavailable", True, "covered"),
        # Without logs, the span that the processor could not read must be lacking.
        ("inconclusive", "content_unavailable", False, "trace_broken"),
        ("fail", "content_unavailable", True, "trace_broken"),
        ("inconclusive", "ending_unseen", True, "trace_broken"),
    ],
)
def test_logs_settle_a_run_for_which_the_processor_lacked_content(
    tmp_path, live_status, live_reason, is_logged, reason
):
    receiver = Stepped(auto=True)
    trace = receiver.trace()
    live = {"state": "unverified", "status": live_status, "reason": live_reason, "manifest": "auto"}
    on_parent = {f"fanout.{key}": value for key, value in live.items()}
    on_parent[attributes.RUN_MANIFEST_DIGEST] = Manifest.auto().digest
    answer = json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": "Done."}]}])
    recorded = {} if is_logged else {"gen_ai.output.messages": answer}
    model_call = trace.span("chat", {"gen_ai.operation.name": "chat"} | recorded, id=70)
    spans = model_call, trace.span("parent", on_parent, (0, 10), None, 1)
    logs = [choice_log(trace, 70)] * is_logged

    receiver.send(*spans)
    assert all(receiver.post(body, signal="logs") == 200 for body in logs)
    (path := tmp_path / "run.jsonl").write_text("\n".join(map(json.dumps, [document(*spans), *logs])))
    (checked,) = check_arguments([str(path)], Catalog([Manifest.auto()]), None).runs
    assert receiver.settled() == [checked.verdict.reason] == [reason]


@pytest.mark.parametrize(("answered", "reason"), [(["a"], "result_dropped"), (["a", "b"], "covered")])
def test_the_input_and_the_output_of_a_model_call_may_be_logged_in_separate_requests(answered, reason):
    receiver = Stepped()
    trace = receiver.trace()
    calls = [trace.tool(name, {"gen_ai.tool.call.id": name}, at=(3, 4)) for name in "ab"]
    receiver.send(chat(trace, id=70), *calls, chat(trace, id=71, at=(5, 6)), trace.parent(inline(requested_calls=True)))
    replies = [log(trace, 71, "gen_ai.tool.message", {"id": name, "content": "done"}) for name in answered]
    for body in (choice_log(trace, 70, "a", "b"), *replies, choice_log(trace, 71)):
        assert receiver.post(body, signal="logs") == 200
    assert receiver.settled() == [reason]
