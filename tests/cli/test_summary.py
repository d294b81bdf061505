"""`--auto`, the sums, the baseline, and the formats that show them."""

import json
import os
import pty
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from otel_fanout._reports.html import as_html, templates
from otel_fanout._reports.json_report import as_json
from otel_fanout._reports.plain import report_lines
from otel_fanout._reports.report import Report
from otel_fanout._runs.replay import JudgedRun
from otel_fanout.testing import check
from tests.fleet import asks_for, fleet, release_run, support_run
from tests.manual import page, snippets
from tests.support import document, finish, manifest, raw_span, tool_attributes

MS = 10**6


def job(trace, *lengths, given=None, tool="a"):
    """The calls of one tool, one after another. Lengths are milliseconds."""
    given = given or manifest(tool, proof="status", authority="each")
    spans = [raw_span(1, None, "p", 0, 2500 * MS, {"fanout.manifest": given.to_json()}, trace)]
    for place, length in enumerate(lengths):
        start = sum(lengths[:place]) * MS
        spans.append(raw_span(place + 2, 1, tool, start, start + length * MS, tool_attributes(tool), trace))
    return spans


def as_data(cli, *arguments):
    return json.loads(cli("check", *arguments, "--format", "json")[1])


def test_auto_says_what_never_ran_what_failed_and_what_was_serial(cli):
    code, out, _ = cli("check", fleet(20), "--auto")
    lines = out.splitlines()
    assert (code, lines[0]) == (1, "support (auto@1)  20 runs: 2 false_complete, 1 incomplete, 17 complete")
    assert lines[1] == "  Never ran:           2 calls of 'fraud_check' in 2 runs"
    assert lines[2] == "  Failed, not retried: 1 call of 'check_stock' in 1 run"
    assert re.fullmatch(r"  Serial work: .* each other in 5 runs; .* up to [\d.]+ s of [\d.]+ s", lines[3])
    assert out.count("│ asked for, never ran") == 2
    assert out.count("turn 1: the calls ran one by one") == 5


def test_the_manual_shows_the_sums_as_they_are_printed(cli):
    assert cli("check", fleet(200), "--auto")[1].startswith(snippets("reports.md", "text")[0])


def test_the_manual_lists_the_keys_of_the_sums_and_the_branches(cli):
    report = as_data(cli, fleet(1), "--auto")
    (summary,), (run,) = report["summary"]["manifests"], report["runs"]
    parts = run["overlap"], run["overlap"]["batches"][0], run["branches"][0], run["branches"][0]["attempts"][0]
    for each in (report, report["summary"], summary, summary["branches"][0], run, *parts):
        assert f"| {', '.join(f'`{key}`' for key in each)} |" in page("reports.md")


def test_without_a_manifest_the_report_points_to_auto(cli):
    code, out, _ = cli("check", fleet(1))
    assert (code, "add --auto" in out) == (2, True)
    assert cli("check", fleet(1), "--auto")[0] == 0
    assert "no agent or tool was recognized" in cli("check", document(raw_span(1, None, "s", 0, 1)), "--auto")[1]


def test_auto_in_a_test_gives_the_report_of_the_command(cli):
    report, printed = check(fleet(5), auto=True), as_data(cli, fleet(5), "--auto")
    assert (report["status"], report["summary"]) == ("fail", printed["summary"])


def test_auto_does_not_pass_over_a_run_whose_manifest_was_not_given(cli):
    report = as_data(cli, document(*support_run(1), raw_span(1, None, "p", 0, 1, {"fanout.manifest": "x"})), "--auto")
    assert (report["status"], [each["code"] for each in report["findings"]]) == ("fail", ["manifest_invalid"])


def test_an_error_that_a_tool_returned_is_a_failure_too(cli):
    call = tool_attributes("a") | {"gen_ai.tool.call.result": '{"error": "out of stock"}'}
    spans = [raw_span(1, None, "p", 0, 9), raw_span(2, 1, "chat", 0, 1, asks_for("a")), raw_span(3, 1, "a", 2, 5, call)]
    (branch,) = as_data(cli, document(*spans), "--auto")["summary"]["manifests"][0]["branches"]
    assert (branch["failed"], branch["unverified"], branch["not_retried"], branch["papered_over"]) == (0, 1, 1, 1)


def test_a_tool_that_an_unrecorded_turn_may_have_asked_for_is_not_passed(cli):
    spans = [
        raw_span(1, None, "p", 0, 9),
        raw_span(2, 1, "chat", 0, 1, {"gen_ai.operation.name": "chat"}),
        raw_span(3, 1, "a", 2, 3, tool_attributes("a")),
        raw_span(4, 1, "chat", 4, 5, asks_for()),
    ]
    code, out, _ = cli("check", document(*spans), "--auto")
    assert (code, out.partition("  ")[0]) == (2, "unverified (content_unavailable)")


def test_a_dropped_call_is_drawn_beside_its_twin_that_ran(cli):
    call = tool_attributes("a") | {"gen_ai.tool.call.id": "call_0"}
    spans = [raw_span(2, 1, "chat", 0, MS, asks_for("a", "a")), raw_span(3, 1, "a", MS, 5 * MS, call)]
    out = cli("check", document(raw_span(1, None, "p", 0, 9 * MS), *spans), "--auto")[1]
    assert [line.rpartition("│ ")[2] for line in out.splitlines() if "│" in line] == ["4 ms", "asked for, never ran"]


def test_the_summary_in_json(cli):
    given = manifest("a", optional=["spare"], proof="status", authority="each", version=2)
    report = as_data(cli, document(*job(1, *range(1, 20), given=given), *job(2, given=given), *job(3, 20, given=given)))
    (summary,) = report["summary"]["manifests"]
    assert [summary[key] for key in ("name", "version", "runs", "excess_ms")] == ["job", 2, 3, sum(range(19))]
    assert summary["states"] == {"false_complete": 1, "complete": 2}
    keys = "id", "missing", "failed", "unverified", "p50_ms", "p95_ms"
    assert [[branch[key] for key in keys] for branch in summary["branches"]] == [
        ["a", 1, 0, 0, 10, 19],
        ["spare", 0, 0, 0, None, None],
    ]
    unmarked = {"fault": None, "turn": 0, "stand_in": False}
    assert report["runs"][2]["branches"][0] == {
        "id": "a",
        "status": "covered",
        "required": True,
        "reasons": [],
        "attempts": [{"id": f"{2:016x}", "start_ms": 0, "end_ms": 20, "failed": False} | unmarked],
        "absent": 0,
    }


def test_a_branch_whose_span_may_be_lost_is_not_said_never_to_have_run(cli):
    below_a_gap = raw_span(5, 77, "a", 1, 2, tool_attributes("a"), 1)
    (summary,) = as_data(cli, document(*job(1), below_a_gap, *job(2)))["summary"]["manifests"]
    assert summary["reasons"] == {"trace_broken": 1, "required_missing": 1}
    assert summary["branches"][0]["never_ran"] == 1


def test_each_run_names_its_file(cli):
    files = document(*job(1, 5)), document(*job(2))
    assert [run["source"] for run in as_data(cli, *files)["runs"]] == ["1.json", "2.json"]
    assert f"trace {2:032x}  2.json" in cli("check", *files)[1]


def test_the_worst_runs_come_first_and_a_failed_overlap_is_no_bare_complete(cli):
    spans = [*release_run(3), *release_run(2), *support_run(5), *support_run(3)]
    headings = [line for line in cli("check", document(*spans), "--auto")[1].splitlines() if "  trace " in line]
    assert [line.partition("  ")[0] for line in headings] == [
        "false_complete (request_dropped)",
        "incomplete (required_failed)",
        "complete (overlap fail)",
        "complete",
    ]


def test_a_corrected_run_is_marked(app):
    with app.parent(manifest("a")):
        finish("a")
    report = Report([JudgedRun(1, 1, replace(app.verdicts[0], corrected=True))])
    assert "".join(text for text, _ in next(report_lines(report))).startswith("complete  corrected  job@1")
    assert json.loads(as_json(report))["runs"][0]["corrected"] is True
    assert b'"corrected":true' in as_html(report)


def test_junit_has_times(cli):
    root = ElementTree.fromstring(cli("check", document(*job(1, 5), *job(2)), "--format", "junit")[1].encode())
    assert [each.get("time") for each in root.iter() if "test" in each.tag] == ["5.000", "5.000", "2.500", "2.500"]


def test_json_escapes_control_and_direction_characters(cli):
    name = "\x7f\x9b\u202e\u2066\u2028\U000e0001 é"
    out = cli("check", document(*job(1, 5, tool=name)), "--format", "json")[1]
    assert out.strip().isprintable()
    assert json.loads(out)["runs"][0]["branches"][0]["id"] == name


@pytest.mark.parametrize(
    "name",
    ["<img src=x>", "[a](http://b.test)", "a|b", "`a` **b** `", "_a_ ~~b~~", "a\n# b", "\\", "&amp;", "www.a.test"],
)
def test_names_stay_text_in_markdown(cli, name):
    def rendered(name):
        given = manifest(name, name=name, proof="status")
        spans = document(*job(1, given=given), *job(2, 5, given=given, tool=name))
        return MarkdownIt().enable(["table", "strikethrough"]).render(cli("check", spans, "--format", "markdown")[1])

    def structure(html):
        return [tag for tag in re.findall(r"<(\w+)", html) if tag != "code"]

    html = rendered(name)
    assert structure(html) == structure(rendered("plain"))
    escaped = name.replace("\n", "\\n").replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    assert f"<td><code>{escaped}</code></td>" in html


def test_markdown_mentions_and_links_nothing_and_stays_short(cli):
    wide = [manifest("@team #12 www.a.test", *map(str, range(40)), name=f"job{n}") for n in range(30)]
    spans = [span for trace in range(90) for span in job(trace + 1, given=wide[trace % 30])]
    out = cli("check", document(*spans), "--format", "markdown")[1]
    assert not re.search("@team|#12|www", re.sub("`[^`]*`|<code>.*?</code>", "", out))
    assert len(out) < 12_000
    assert "And 25 more manifests." in out


def test_a_baseline_shows_what_got_worse_and_leaves_the_exit_status(cli):
    before = document(*job(1, 100), *job(2, 100), *job(3, 100), *job(4))
    after = document(*job(1, 300), *job(2, given=manifest("a", version=2)))
    worse = as_data(cli, after, "--baseline", before)["baseline"]["worse"]
    assert [(each["branch"], each["measure"], each["before"], each["after"]) for each in worse] == [
        (None, "false_complete", 0.25, 0.5),
        (None, "required_missing", 0.25, 0.5),
        ("a", "missing", 0.25, 0.5),
        ("a", "p95_ms", 100, 300),
    ]
    for format in ("text", "markdown", "html"):
        assert (
            "is missing in 1 of 2 runs (50%), up from 25%"
            in cli("check", after, "--baseline", before, "--format", format)[1]
        )
    code, out, _ = cli("check", document(*job(1, 900)), "--baseline", before)
    assert (code, "the p95 of 'a' is 900 ms, up from 100 ms" in out) == (0, True)
    code, out, _ = cli("check", before, "--baseline", before)
    assert (code, "Nothing is worse" in out) == (1, True)


def test_a_baseline_shows_a_tool_that_is_gone_and_says_when_it_compared_nothing(cli):
    now = document(*job(1, 5))
    assert "'b' is called in 0 of 1 run" in cli("check", now, "--baseline", document(*job(1, 5, tool="b")))[1]
    assert "nothing was compared" in cli("check", now, "--baseline", fleet(1))[1]
    code, _, err = cli("check", now, "--baseline", "absent.json")
    assert (code, "absent.json: cannot be read" in err) == (2, True)


def test_a_contract_over_a_trace_with_no_calls_fails(cli):
    contract = {"version": 1, "groups": [{"name": "g", "members": ["a", "b"], "min_peak": 2}]}
    for trace in (document(), document(raw_span(1, None, "s", 0, 1))):
        assert as_data(cli, trace, "--contract", contract)["findings"][0]["code"] == "member_missing"
        for format in ("text", "json", "junit", "markdown", "html"):
            code, out, _ = cli("check", trace, "--contract", contract, "--format", format)
            assert (code, "lacks 'a', 'b'" in out) == (1, True)


def test_html_without_its_extra_says_what_to_install(cli, monkeypatch):
    templates.cache_clear()
    monkeypatch.setitem(sys.modules, "jinja2", None)
    message = "otel-fanout: the HTML report needs the cli extra: pip install 'otel-fanout[cli]'\n"
    assert cli("check", fleet(1), "--auto", "--format", "html") == (2, "", message)


def test_progress_shows_on_a_terminal_while_a_check_waits():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "otel_fanout", "check", "-", "--auto", "--format", "json"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=theirs, env={"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        while not re.search(b"opening|reading", shown):
            shown += os.read(ours, 1000)
        out, _ = process.communicate(json.dumps(fleet(1)).encode())
    os.close(ours)
    assert json.loads(out)["status"] == "pass"
