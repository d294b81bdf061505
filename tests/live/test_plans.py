"""Plans that the run makes itself: at a gate, across parents and processes, and what is kept of their items."""

import json
import logging
import pickle

import msgspec
import pytest

from otel_fanout import Manifest, ManifestError, allows, current_verdict, merged
from otel_fanout._cli.main import main
from otel_fanout.testing import check
from tests.ledger import processes
from tests.live.test_rules import ARGUMENTS, COMPLETE, NO_CONTENT, OUT_OF_ORDER, call, calling, without_content
from tests.support import APPROVAL, codes, lines_run, logs, manifest, otlp, outcome

MISSING = ("false_complete", "required_missing")
PLAN = {"id": "plan", "authority": "each"}
RESEARCH = {"id": "research", "key": "args.topic", "items": {"from": "plan", "value": "result.topics"}}
PLANNED = manifest(PLAN, RESEARCH, proof="status")
TOPICS = ["pricing", "zanzibar", "latency"]


def plan(app, *topics):
    call(app, "plan", {"topics": topics})


def research(app, *topics):
    for topic in topics:
        call(app, "research", {"about": topic}, topic=topic)


def chat(app, prompt, answer):
    def messages(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    attributes = {
        "gen_ai.input.messages": messages("user", prompt),
        "gen_ai.output.messages": messages("assistant", answer),
    }
    with app.span("chat model", {"gen_ai.operation.name": "chat", **attributes}):
        pass


def span_id(app, name):
    return app.exported(name).context.span_id


def test_a_gate_knows_the_plan_and_names_what_is_left(app):
    with app.fan_out(PLANNED) as run:
        assert (run.verdict().state, run.verdict().todo) == ("waiting", ("plan", "research"))
        plan(app, *TOPICS)
        research(app, "pricing", "astrology")
        verdict = current_verdict()
        assert verdict.todo == ("research",)
        assert verdict.feedback().splitlines()[1:] == ["- 'research' has not been called for 'zanzibar', 'latency'"]
        assert "(for 'zanzibar', 'latency')" in verdict.summary
        research(app, "zanzibar", "latency")
        assert run.verdict().state == "ready_to_finalize"
    assert (app.replayed(), codes(app.verdicts[-1])) == ([COMPLETE], ["unplanned_calls"])


def test_the_final_verdict_names_the_item_for_the_application_and_numbers_it_for_telemetry(app):
    with app.fan_out(PLANNED) as run:
        plan(app, *TOPICS)
        research(app, "pricing", "latency")
    planned_in = span_id(app, "execute_tool plan")
    for verdict in (run.verdict(), app.verdicts[-1]):
        assert "(for 'zanzibar')" in verdict.summary
        assert "'zanzibar'" in verdict.findings[0].message
        assert verdict.findings[0].span_id == planned_in
    numbered = f"(for item 2 of 3 planned in span {planned_in:016x})"
    assert numbered in app.exported("fan_out job").attributes["fanout.summary"]
    assert numbered in check(otlp(app.spans))["runs"][0]["summary"]


def test_allows_waits_for_the_plan_as_it_stood_when_the_call_started(app):
    given = manifest(PLAN, RESEARCH, {"id": "write", "after": ["research"], "authority": "each"}, proof="status")
    with app.fan_out(given):
        assert allows("write").reason == "out_of_order"
        plan(app, "pricing", "zanzibar")
        research(app, "pricing")
        assert allows("write").reason == "out_of_order"
        research(app, "zanzibar")
        with calling(app, "plan", {"topics": []}):
            assert allows("write").reason == "out_of_order"
        assert allows("write")
        call(app, "write")
        plan(app, "latency")
        assert allows("write").reason == "out_of_order"
        research(app, "latency")
    assert app.replayed() == [app.last] == [COMPLETE]
    with app.fan_out(given):
        call(app, "write")
        plan(app)
    assert app.last == OUT_OF_ORDER


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize(("rest", "expected"), [(TOPICS[1:], COMPLETE), (TOPICS[2:], MISSING)])
def test_a_plan_holds_after_a_resume(make_app, tmp_path, durable, rest, expected):
    first = make_app(ledger=f"sqlite:///{tmp_path}/l.db" if durable else None)
    second = make_app(ledger=f"sqlite:///{tmp_path}/l.db") if durable else first
    with first.fan_out(PLANNED, "id") as run:
        plan(first, *TOPICS)
        research(first, "pricing")
        run.suspend()
    with second.fan_out(PLANNED, "id") as run:
        assert ("item 2 of 3" if durable else "'zanzibar'") in run.verdict().feedback()
        research(second, *rest)
    assert second.last == expected


@pytest.mark.parametrize("show_keys", [False, True])
def test_a_worker_may_make_the_plan_and_carry_out_a_part_of_it(make_app, tmp_path, show_keys):
    parent = make_app(ledger=(url := f"sqlite:///{tmp_path}/l.db"))
    with parent.fan_out(PLANNED.replace(show_keys=show_keys)) as run:
        calls = [["plan", {}, {"topics": TOPICS}], ["research", {"topic": "pricing"}, "found"]]
        processes.run("worker_with_content", url=url, headers=processes.carrier(), calls=calls)
        research(parent, "latency")
        assert ("for 'zanzibar'" if show_keys else "for item 2 of 3") in run.verdict().feedback()
    assert parent.last == MISSING


def everything_that_left(app, records, folder, capsys):
    """The text of all that a run has left outside its process, but for the content that the application recorded."""
    app.provider.force_flush()
    trace_file = folder / "trace.json"
    trace_file.write_text(json.dumps(otlp(app.spans)))
    ledger = f"sqlite:///{folder}/l.db"
    for format in ("text", "json", "junit", "markdown", "html"):
        main(["check", str(trace_file), "--all", "--format", format])
        main(["show", "id", "--ledger", ledger, "--all", "--format", format])
    main(["runs", "--ledger", ledger, "--format", "json"])
    return {
        "spans": json.dumps(without_content(app.spans)) + str([span.status.description for span in app.spans]),
        "logs": str([(record.body, dict(record.attributes)) for record in records]),
        "metrics": app.reader.get_metrics_data().to_json(),
        "ledger": str([file.read_bytes() for file in folder.glob("l.db*")]),
        "reports": "".join(capsys.readouterr()),
    }


@pytest.mark.parametrize("show_keys", [False, True])
def test_no_item_leaves_the_process_without_show_keys(make_app, tmp_path, capsys, caplog, show_keys):
    caplog.set_level(logging.DEBUG)
    provider, records = logs(only=None)
    app = make_app(ledger=f"sqlite:///{tmp_path}/l.db", logger_provider=provider)
    checked = RESEARCH | {"expect": "result.about == args.topic"}
    given = manifest(PLAN, checked, proof="status", show_keys=show_keys, overlap=[{"name": "g", "min_peak": 2}])
    with app.fan_out(given, "id") as run:
        plan(app, "zanzibar-done", "zanzibar-wrong", "zanzibar-skipped")
        research(app, "zanzibar-done", "zanzibar-unplanned")
        call(app, "research", {"about": "nothing"}, topic="zanzibar-wrong")
        merged(by_branch={"zanzibar-wrong": {"about": "zanzibar-done"}})
        run.suspend()
    with app.fan_out(given, "id") as run:
        assert "zanzibar-skipped" in run.verdict().feedback()
    assert "zanzibar-skipped" in str(run.verdict())
    left = everything_that_left(app, records, tmp_path, capsys)
    assert ("item 3 of 3" in left["reports"]) is not show_keys
    leaks = {place for place, text in left.items() if "zanzibar" in text}
    assert leaks - {"logs"} == ({"spans", "ledger", "reports"} if show_keys else set())
    assert show_keys or "logs" not in leaks
    assert "zanzibar-unplanned" not in str(left)
    assert "zanzibar" not in caplog.text


def test_what_is_only_kept_in_the_process_is_not_encoded_printed_or_pickled(app):
    with app.fan_out(manifest(PLAN | {"expect": "result != args"}, RESEARCH, proof="status")) as run:
        plan(app, "zanzibar")
        chat(app, "zanzibar", "zanzibar")
        records = run._run.assembly.records()
    assert len(records) == 2
    assert b"zanzibar" not in msgspec.json.encode(records) + repr(records).encode() + pickle.dumps(records)


@pytest.mark.parametrize(("done", "expected"), [(TOPICS, COMPLETE), (TOPICS[:2], MISSING)])
def test_a_file_gives_the_live_verdict_when_its_content_has_been_removed(app, done, expected):
    given = manifest("planner", RESEARCH | {"items": {"from": "planner", "value": "result.topics"}}, proof="status")
    with app.fan_out(given):
        with app.span("invoke_agent planner", {"gen_ai.operation.name": "invoke_agent"}):
            chat(app, "What do we need?", json.dumps({"topics": TOPICS}))
        research(app, *done)
    document = without_content(app.spans)
    for span in (part["scopeSpans"][0]["spans"][0] for part in document["resourceSpans"]):
        span["attributes"] = [pair for pair in span["attributes"] if not pair["key"].endswith(".messages")]
    assert "zanzibar" not in json.dumps(document)
    assert [(run["state"], run["reason"]) for run in check(document)["runs"]] == [app.last] == [expected]


def test_the_parents_arguments_are_a_plan_from_its_start(app):
    given = manifest(RESEARCH | {"items": {"value": "args.topics"}}, proof="status")
    with app.span("parent", {"fanout.manifest": given.to_json(), ARGUMENTS: json.dumps({"topics": TOPICS})}):
        research(app, "pricing", "latency")
        assert "for 'zanzibar'" in current_verdict().feedback()
    assert app.replayed() == [app.last] == [MISSING]
    assert check(without_content(app.spans))["runs"][0]["reason"] == "required_missing"


def test_a_claim_is_owed_as_soon_as_the_model_has_made_it(app):
    given = manifest({"id": "send", "when": {"value": "result.contains('I have sent')"}}, proof="status")
    with app.fan_out(given) as run:
        assert run.verdict().ok
        chat(app, "Tell Ann.", "I have sent it.")
        assert run.verdict().todo == ("send",)
        chat(app, "Thanks.", "You are welcome.")
    assert app.last == MISSING
    assert "though `result.contains('I have sent')` was true" in app.verdicts[-1].summary


def test_an_expression_may_need_an_agents_first_prompt_and_its_last_output(app):
    for answer, expected in (("About pricing.", COMPLETE), ("About nothing.", ("unverified", "check_failed"))):
        with (
            app.fan_out(manifest({"id": "writer", "expect": "result.contains(args)"})),
            app.span("invoke_agent writer", {"gen_ai.operation.name": "invoke_agent"}),
        ):
            chat(app, "pricing", "Let me think.")
            chat(app, "nothing", answer)
        assert app.replayed()[-1:] == [app.last] == [expected]
        app.exporter.clear()


@pytest.mark.parametrize(
    ("by_branch", "expected"),
    [
        ({"pricing": "pricing", 7: 7}, COMPLETE),
        ({"research": "pricing", "7": 7}, COMPLETE),
        ({"pricing": 7, 7: "pricing"}, ("uncertain", "unknown_result")),
        ({"pricing": "pricing"}, ("false_complete", "result_dropped")),
    ],
)
def test_merged_takes_the_keys_of_a_keyed_branch(app, by_branch, expected):
    with app.fan_out(manifest(PLAN, RESEARCH | {"expect": "true"}, proof="status")):
        plan(app, "pricing", 7)
        research(app, "pricing", 7)
        merged(by_branch={key: {"about": topic} for key, topic in by_branch.items()})
    assert app.replayed() == [app.last] == [expected]
    assert "pricing" not in str(app.exported("merged").attributes) + app.verdicts[-1].summary


@pytest.mark.parametrize(
    ("keys", "sizes"),
    [
        ({"items": {"from": "plan", "value": "result.topics"}}, [1001]),
        ({"items": {"from": "plan", "value": "result.topics.map(t, t)"}}, [1001]),
        ({"items": {"from": "plan", "value": "result.topics"}}, [600, 600]),
        ({"items": None, "min_calls": {"from": "plan", "value": "size(result.topics)"}}, [1001]),
    ],
)
def test_a_plan_past_the_limit_on_branches(app, monkeypatch, keys, sizes):
    monkeypatch.setattr("otel_fanout._model.limits.BRANCHES", 1000)
    with app.fan_out(manifest(PLAN, RESEARCH | keys, proof="status")):
        for round, size in enumerate(sizes):
            plan(app, *(f"{round}.{number}" for number in range(size)))
    assert app.replayed() == [app.last] == [("uncertain", "limit_exceeded")]
    assert app.verdicts[-1].status == "inconclusive"


def test_a_plan_of_more_items_than_the_runtime_would_loop_over(app):
    given = manifest(PLAN, RESEARCH | {"items": {"from": "plan", "value": "result.topics.map(t, t.q)"}}, proof="status")
    with app.fan_out(given):
        plan(app, *({"q": number} for number in range(10_001)))
    assert app.last == MISSING
    assert "and 9,996 more" in app.verdicts[-1].summary


def test_the_work_grows_with_the_plan_and_no_faster(app):
    def run(size):
        with app.fan_out(PLANNED):
            plan(app, *range(size))
            research(app, *range(size - 1))

    small, large = (lines_run(lambda size=size: run(size)) for size in (100, 400))
    assert (app.last, large < 4.4 * small) == (MISSING, True)


def test_a_call_whose_key_is_unknown_may_be_the_one_that_seems_to_be_missing(app):
    for topics, status in ((TOPICS[:2], "inconclusive"), (TOPICS, "fail")):
        with app.fan_out(PLANNED):
            plan(app, *topics)
            research(app, "pricing")
            with app.tool("research"):
                pass
        assert (app.last, app.verdicts[-1].status) == (NO_CONTENT, status)


def test_a_revision_says_how_the_plan_changed(app):
    other = RESEARCH | {"items": {"from": "plan", "value": "result.more"}}
    with app.fan_out(PLANNED) as run:
        run.revise(manifest(PLAN, other, proof="status", version=2, revision=APPROVAL))
        call(app, "plan", {"more": []})
    (event,) = (event for event in app.exported("fan_out job").events if event.name == "fanout.revision")
    (change,) = event.attributes["fanout.revision.changed"]
    assert change.startswith('research.items: {"from":"plan","value":"result.topics"} -> ')
    assert outcome(run.verdict()) == COMPLETE


@pytest.mark.parametrize(
    ("branches", "said", "line"),
    [
        (
            ["{id: a, key: args.x, items: {from: plna, value: result}}"],
            "items.from: 'plna' is no branch; did you mean",
            5,
        ),
        (["{id: a, key: args.x, items: {from: a, value: result}}"], "'a' wait in a cycle", 5),
        (["{id: a, when: {from: b, value: result}}", "{id: b, when: {from: a, value: result}}"], "in a cycle", "[56]"),
        (["{id: a, after: [b]}", "{id: b, authority: each, min_calls: {from: a, value: result}}"], "cycle", "[56]"),
        (["id: a\n    when:\n      value: result\n      form: plan"], "unknown key 'form'; did you mean 'from'", 6),
        (["id: a\n    key: args.x\n    items:\n      value: size(result)"], "items.value: is never a list", 8),
        (["{id: a, key: args.x, items: {from: plan}}"], "the key 'value' is missing", 5),
        (["{id: a, items: {from: plan, value: result}}"], "add `key`", 5),
        (["{id: a, min_calls: {from: plan, value: size(result)}}"], "only under `authority: each`", 5),
        (["{id: a, tool: []}"], "write a name, or a list of names", 5),
    ],
)
def test_a_plan_that_cannot_hold_is_refused_with_its_line(tmp_path, branches, said, line):
    file = tmp_path / "m.yaml"
    file.write_text("name: m\ndeadline: 1m\nrequired:\n  - plan\n" + "".join(f"  - {each}\n" for each in branches))
    with pytest.raises(ManifestError, match=f"m.yaml: .*{said}.*line {line}\\)"):
        Manifest.load(file)


def test_a_json_file_gets_the_line_too(tmp_path):
    file = tmp_path / "m.json"
    file.write_text(json.dumps({"name": "m", "deadline": 1, "required": [RESEARCH]}, indent="\t"))
    with pytest.raises(ManifestError, match=r"'plan' is no branch.*line 9"):
        Manifest.load(file)


def test_the_new_keys_survive_the_inline_form_and_loose_typing(tmp_path):
    file = tmp_path / "m.yaml"
    file.write_text(
        "name: job\ndeadline: 60s\nproof: Status\nshow_keys: Yes\nrequired:\n"
        "  - {id: plan, tool: [one, 2]}\n  - {id: b, tool: b, key: args.x, items: {from: plan, value: result, }}\n"
        "overlap: [{name: g, per: Turn, min_peak: all}]\n"
    )
    given = manifest(
        {"id": "plan", "tool": ["one", "2"]},
        {"id": "b", "tool": "b", "key": "args.x", "items": {"from": "plan", "value": "result"}},
        proof="status",
        show_keys=True,
        overlap=[{"name": "g", "per": "turn", "min_peak": "all"}],
    )
    assert Manifest.load(file).digest == given.digest == Manifest.from_json(given.to_json()).digest
    assert given != given.replace(show_keys=False)
