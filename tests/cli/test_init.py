import json
import random

import pytest

from otel_fanout import Manifest
from tests.conformance.player import describe
from tests.support import document, raw_span, tool_attributes

MS = 10**6
FAILS = True
TOGETHER = [("docs", 0, 50), ("code", 1, 60), ("tests", 2, 40)]


def run(trace, *calls, parent="answer", attributes=None, failed=False):
    """A call is its tool, its start and end in milliseconds, and perhaps FAILS."""
    spans = [raw_span(1, None, parent, 0, 900 * MS, attributes, trace, status={"code": 2 * failed})]
    for id, (tool, start, end, *fails) in enumerate(calls, 2):
        status = {"code": 2 * bool(fails)}
        spans.append(raw_span(id, 1, tool, start * MS, end * MS, tool_attributes(tool), trace, status=status))
    return spans


@pytest.fixture
def learn(cli, tmp_path):
    """Gives the draft's keys, having seen that it passes its own runs."""

    def drafted(*runs):
        spans = document(*(span for each in runs for span in each))
        assert cli("init", spans, "-o", "m.yaml") == (0, "wrote m.yaml\n", "")
        report = json.loads(cli("check", spans, "-m", "m.yaml", "--format", "json")[1])
        assert [each["status"] for each in report["runs"]] == ["pass"] * len(runs)
        return json.loads(Manifest.load("m.yaml").to_json())

    return drafted


def exit_status(cli, *calls, **options):
    return cli("check", document(*run(99, *calls, **options)), "-m", "m.yaml")[0]


def test_a_draft_passes_all_its_runs_and_fails_a_skipped_a_failed_and_a_serial_one(cli, learn):
    keys = learn(
        run(1, *TOGETHER),
        run(2, *TOGETHER, ("news", 70, 80)),
        run(3, *TOGETHER, ("docs", 70, 80)),
        run(4, *TOGETHER[:2], ("tests", 2, 40, FAILS), ("tests", 45, 90)),
    )
    assert keys["required"] == [
        {"id": "docs", "authority": "each"},
        "code",
        {"id": "tests", "authority": "last_attempt"},
    ]
    assert keys["optional"] == ["news"]
    assert keys["overlap"] == [{"name": "parallel", "members": ["docs", "code", "tests"], "min_peak": 3}]
    assert exit_status(cli, *TOGETHER) == 0
    assert exit_status(cli, *TOGETHER[:2]) == 1
    assert exit_status(cli, *TOGETHER[:2], ("tests", 2, 40, FAILS)) == 1
    assert exit_status(cli, ("docs", 0, 50), ("code", 50, 60), ("tests", 60, 70)) == 1


def test_each_parallel_stage_is_a_group_of_its_own(cli, learn):
    first, second = [("a", 0, 50), ("b", 0, 50)], [("c", 70, 90), ("d", 70, 90)]
    keys = learn(*(run(trace, *first, ("plan", 55, 60), *second) for trace in (1, 2)))
    assert [group["members"] for group in keys["overlap"]] == [["a", "b"], ["c", "d"]]
    assert exit_status(cli, *first, ("plan", 55, 60), ("c", 70, 90), ("d", 90, 99)) == 1


def test_one_serial_run_means_no_group(learn):
    assert "overlap" not in learn(run(1, *TOGETHER), run(2, ("docs", 0, 5), ("code", 5, 9), ("tests", 9, 20)))


def test_a_hedge_whose_loser_fails_last_gets_first_success(learn):
    keys = learn(run(1, ("fetch", 0, 10), ("fetch", 5, 20, FAILS)))
    assert keys["required"] == [{"id": "fetch", "authority": "first_success"}]


def test_a_steady_number_of_calls_is_owed(cli, learn):
    calls = [("fetch", start, start + 5) for start in (0, 10, 20)]
    assert learn(run(1, *calls), run(2, *calls))["required"][0]["min_calls"] == 3
    assert exit_status(cli, *calls[:2]) == 1


def test_runs_with_no_call_in_common_owe_one_of_them(cli, learn):
    assert learn(run(1, ("web", 0, 5)), run(2, ("docs", 0, 5)))["optional_quorum"] == 1
    assert exit_status(cli) == 1


@pytest.mark.parametrize("models", [["gpt-4o"], ["gpt-4o", "openai/gpt-5"]])
@pytest.mark.parametrize("operation", ["invoke_agent", "generate"])
def test_the_parent_holds_no_model_id(cli, learn, models, operation):
    def under(model):
        attributes = {"gen_ai.operation.name": operation, "gen_ai.request.model": model}
        return {"parent": f"{operation} {model.rpartition('/')[2]}", "attributes": attributes}

    keys = learn(*(run(trace, *TOGETHER, **under(model)) for trace, model in enumerate(models, 1)))
    assert (keys["name"], keys["parent"]) == (operation, {"span": f"{operation} *"})
    assert exit_status(cli, *TOGETHER, **under("claude")) == 0


def test_parents_whose_names_differ_share_a_pattern(learn):
    keys = learn(*(run(trace, *TOGETHER, parent=f"POST /users/{trace}/ask") for trace in (11, 12)))
    assert keys["parent"] == {"span": "POST /users/*"}


def test_a_parent_that_names_its_manifest_needs_no_selector(learn):
    keys = learn(*(run(trace, *TOGETHER, attributes={"fanout.manifest": "research@3"}) for trace in (1, 2)))
    assert (keys["name"], keys["version"], "parent" in keys) == ("research", 3, False)


def test_it_says_what_it_left_out(cli):
    spans = [*run(1, *TOGETHER), *run(2, TOGETHER[0], failed=True), *run(3, ("ping", 0, 1), parent="health")]
    _, out, err = cli("init", document(*spans))
    assert "required:\n  - docs\n  - code\n  - tests\n" in out
    for text in (out, err):
        assert "left out 1 run with other parents" in text
        assert "left out 1 run in which the parent" in text
    assert "give a good run" in cli("init", document(*run(1, *TOGETHER, failed=True)))[2]


def test_it_says_when_it_recognized_no_tool(cli):
    spans = [
        raw_span(1, None, "job", 0, 9),
        raw_span(2, 1, "steps", 0, 9),
        *(raw_span(n, 2, f"s{n}", 1, 5) for n in (3, 4)),
    ]
    _, out, err = cli("init", document(*spans))
    assert "{id: s3, span: s3}" in out
    assert all("no tool or agent was recognized" in text for text in (out, err))


@pytest.mark.parametrize("seed", range(15))
def test_a_draft_passes_any_runs_that_it_learnt_from(learn, seed):
    chance = random.Random(seed)

    def calls():
        yield "plan", 0, chance.randint(1, 60)
        for tool in chance.choices("abc", k=chance.randint(0, 8)):
            start = chance.randint(0, 100)
            yield tool, start, start + chance.randint(0, 90), *[FAILS] * (chance.random() < 0.2)

    assert "plan" in learn(*(run(trace, *calls()) for trace in range(1, chance.randint(2, 6))))["required"]


def agent_run(trace, *turns, traced=True):
    """Each turn is a list of calls (tool, arguments, result). A call without a result is asked for and never runs."""
    spans, replies, at = [], {}, 0

    def add(node, start, end):
        name, attributes = describe(node, 0)
        spans.append(raw_span(len(spans) + 2, 1, name, start * MS, end * MS, attributes, trace))

    for number, turn in enumerate([*turns, []]):
        calls = {f"c{number}.{place}": call for place, call in enumerate(turn)}
        add({"chat": {id: list(call[:2]) for id, call in calls.items()}, "replies": replies}, at, at + 10)
        replies = {id: json.dumps(call[2]) for id, call in calls.items() if call[2:]}
        for id in replies if traced else ():
            add({"tool": calls[id][0], "call": id, "args": calls[id][1], "result": calls[id][2]}, at + 11, at + 19)
        at += 20
    return [raw_span(1, None, "lead", 0, at * MS, describe({"agent": "lead"}, 0)[1], trace), *spans]


def status_of(cli, spans):
    return cli("check", document(*spans), "-m", "m.yaml")[0]


def planned(trace, topics, done, **options):
    todos = [("write_todos", {"to-dos": [{"state": "open", "text": topic} for topic in topics]}, "noted")]
    tasks = [("task", {"kind": "research", "about": topic}, f"on {topic}") for topic in done]
    return agent_run(trace, todos, tasks, **options)


@pytest.mark.parametrize("traced", [True, False], ids=["tool spans", "replies alone"])
def test_a_list_that_matches_the_arguments_of_later_calls_is_a_plan(cli, learn, traced):
    keys = learn(planned(1, "abc", "abc", traced=traced), planned(2, "de", "ed", traced=traced))
    task = keys["required"][1]
    assert (task["key"], task["items"]) == (
        "args.about",
        {"from": "write_todos", "value": 'args["to-dos"].map(item, item.text)'},
    )
    runs = [planned(9, "vwxyz", done, traced=traced) for done in ("vwxyz", "vwxy", "vwxyq")]
    assert [status_of(cli, spans) for spans in runs] == [0, 1, 1]


def test_a_list_that_matches_later_calls_only_in_number_is_a_plan_too(cli, learn):
    def searching(trace, planned, made):
        searches = [("search", {"q": f"about {n}"}, n) for n in range(made)]
        return agent_run(trace, [("plan", {}, {"searches": list("abcdef"[:planned])})], searches)

    keys = learn(searching(1, 3, 3))
    assert keys["required"][1]["min_calls"] == {"from": "plan", "value": "size(result.searches)"}
    assert [status_of(cli, searching(9, *counts)) for counts in ((5, 5), (1, 1), (5, 4))] == [0, 0, 1]


def test_a_list_in_a_frameworks_metadata_is_no_plan(learn):
    searches = [("search", {"q": f"about {n}"}, n) for n in range(2)]
    keys = learn(agent_run(1, [("plan", {"metadata": {"path": ["pull", "plan"]}}, "ok")], searches))
    assert keys["required"][1] == {"id": "search", "authority": "each"}


def test_a_list_that_fails_to_match_in_one_run_is_no_plan(learn):
    task = learn(planned(1, "abc", "abc"), planned(2, "de", "xyz"))["required"][1]
    assert task == {"id": "task", "authority": "each"}


def test_a_count_that_the_model_chose_is_never_fixed(cli, learn):
    def searching(trace, *counts):
        return agent_run(trace, *([("search", {"q": [count, n]}, n) for n in range(count)] for count in counts))

    keys = learn(searching(1, 3), searching(2, 3))
    assert keys["required"] == [{"id": "search", "authority": "each"}]
    assert keys["overlap"] == [{"name": "parallel", "min_peak": "all", "per": "turn"}]
    assert [status_of(cli, searching(9, *counts)) for counts in ((1,), (2, 5))] == [0, 0]


def test_tools_that_are_asked_for_and_never_run_are_ignored(cli, learn):
    work, thought = ("search", {}, "found"), ("think", {})
    keys = learn(agent_run(1, [work, thought]), agent_run(2, [thought, work]))
    assert (keys["required"], keys["requested_calls"]) == (["search"], {"ignore": ["think"]})
    assert status_of(cli, agent_run(9, [work, ("send_mail", {})])) == 1


def test_a_frameworks_plumbing_is_left_out(learn):
    spans = agent_run(1, [("search", {}, "found")], [("final_answer", {}, "done")])
    for id, name in enumerate(["PatchToolCallsMiddleware.before_agent", "RunnableSequence", "__start__"], 50):
        spans.append(raw_span(id, 1, name, MS, 2 * MS, {"openinference.span.kind": "AGENT"}))
    keys = learn(spans)
    assert (keys["required"], keys.get("optional", [])) == (["search"], [])


def broadcast(trace, members):
    spans = run(trace, ("ask_the_team", 0, 500))
    for id, member in enumerate(members, 3):
        name, attributes = describe({"agent": member}, 0)
        spans.append(raw_span(id, 2, name, id * MS, 400 * MS, attributes, trace))
    return spans


def test_the_agents_of_a_tool_that_asks_several_are_branches(cli, learn):
    keys = learn(broadcast(1, ["web", "news", "trends"]))
    assert keys["required"] == ["ask_the_team", "web", "news", "trends"]
    assert status_of(cli, broadcast(2, ["web", "news"])) == 1


def test_the_one_agent_behind_a_tool_is_no_branch_of_its_own(learn):
    assert learn(broadcast(1, ["web"]))["required"] == ["ask_the_team"]


def test_calls_that_overlapped_in_part_are_not_said_to_have_overlapped_for_no_time(cli, learn):
    calls = [("a", 0, 50), ("b", 0, 50), ("c", 70, 90)]
    learn(run(1, *calls), run(2, ("a", 0, 5), ("b", 5, 9), ("c", 9, 20)))
    assert "  overlap: peak 2\n" in cli("check", document(*run(1, *calls)), "-m", "m.yaml")[1]


JUDGED_UNDER_AUTO = {"fanout.run.manifest": "auto@1"}


def test_runs_that_were_judged_under_auto_are_still_told_apart(cli):
    answers = [span for trace in (1, 2) for span in run(trace, *TOGETHER, attributes=JUDGED_UNDER_AUTO)]
    _, out, err = cli(
        "init", document(*answers, *run(3, ("ping", 0, 1), parent="health", attributes=JUDGED_UNDER_AUTO))
    )
    assert "parent: {span: answer}\n" in out
    assert "required:\n  - docs\n  - code\n  - tests\n" in out
    assert "left out 1 run with other parents" in err


def test_a_nested_graph_of_a_run_that_was_judged_under_auto_is_no_run_of_the_draft(cli):
    spans = [raw_span(1, None, "graph", 0, 9, JUDGED_UNDER_AUTO), raw_span(4, 2, "graph", 2, 4)]
    spans = document(*spans, raw_span(2, 1, "research", 1, 5), raw_span(3, 1, "write", 5, 8))
    cli("init", spans, "-o", "m.yaml")
    report = json.loads(cli("check", spans, "-m", "m.yaml", "--format", "json")[1])
    assert [each["manifest"] for each in report["runs"]] == ["auto@1"]


def test_it_says_when_check_would_not_hold_its_own_runs_against_the_draft(cli):
    spans = document(*run(1, *TOGETHER, attributes=JUDGED_UNDER_AUTO), *run(2, *TOGETHER))
    assert "`check` holds 1 run of this input against the manifest" in cli("init", spans, "-o", "m.yaml")[2]
    report = json.loads(cli("check", spans, "-m", "m.yaml", "--format", "json")[1])
    assert sorted(each["manifest"] for each in report["runs"]) == ["answer@1", "auto@1"]
