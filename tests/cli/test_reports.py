import json
import os
import pty
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from otel_fanout import Manifest, State
from tests.support import document, manifest, raw_span, tool_attributes

MS = 10**6
CAPTURES = Path(__file__).parents[1] / "data" / "captures"


def run(trace, given, *tools, outcome="success"):
    attributes = {"fanout.manifest": given.to_json(), "fanout.parent.outcome": outcome}
    spans = [raw_span(1, None, "p", 0, 100 * MS, attributes, trace)]
    for number, (name, start, end) in enumerate(tools, 2):
        spans.append(raw_span(number, 1, name, start * MS, end * MS, tool_attributes(name), trace))
    return spans


JOB = manifest("docs", "review", proof="status")
GOOD = run(1, JOB, ("docs", 0, 50), ("review", 25, 100))
BAD = run(2, JOB, ("docs", 0, 50))
OPEN = run(3, JOB, outcome="suspended")
SERIAL = run(4, JOB.replace(overlap=[{"name": "g", "min_peak": 2}]), ("docs", 0, 50), ("review", 50, 100))


@pytest.mark.parametrize(
    ("spans", "code", "status"),
    [
        (GOOD, 0, "pass"),
        (GOOD + BAD, 1, "fail"),
        (GOOD + OPEN, 2, "inconclusive"),
        (OPEN + BAD, 1, "fail"),
        (SERIAL, 1, "fail"),
    ],
)
def test_exit_codes_in_every_format(cli, spans, code, status):
    assert cli("check", document(*spans))[0] == code
    exited, out, _ = cli("check", document(*spans), "--format", "json")
    assert (exited, json.loads(out)["status"], bool(json.loads(out)["findings"])) == (code, status, bool(code))
    exited, out, _ = cli("check", document(*spans), "--format", "junit")
    suite = ElementTree.fromstring(out.encode()).find("testsuite")
    assert (exited, suite.get("failures") != "0", suite.get("errors") != "0") == (code, code == 1, OPEN[0] in spans)


def test_the_text_report_puts_problems_first_and_shows_gaps(cli):
    lines = cli("check", document(*GOOD, *BAD))[1].splitlines()
    assert lines[0] == "job@1  2 runs: 1 false_complete, 1 complete"
    lines = lines[7:]
    assert lines[0] == f"false_complete (required_missing)  job@1  trace {2:032x}"
    assert "'review' never started" in lines[1]
    assert lines[2:4] == [f"  docs   │{'█' * 20}{' ' * 20}│ 50 ms", f"  review │{'· ' * 20}│ missing"]
    assert f"  review │{' ' * 10}{'█' * 30}│ 75 ms" in lines
    assert lines[-1] == "FAIL  2 runs: 1 false_complete, 1 complete"


def test_the_json_report_has_the_documented_keys(cli):
    (found,) = json.loads(cli("check", document(*SERIAL), "--format", "json")[1])["runs"]
    assert {"trace_id", "span_id", "run_id", "manifest", "state", "reason", "findings", "overlap"} <= found.keys()
    figures = {"status": "fail", "peak": 1, "duration_ms": 0, "ratio": 0, "launch_skew_ms": 50, "group_ms": 100}
    assert {key: found["overlap"][key] for key in figures} == figures
    assert [(group["name"], group["findings"][0]["code"]) for group in found["overlap"]["groups"]] == [
        ("g", "limit_violation")
    ]
    assert "1 against a bound of 2" in found["findings"][0]["message"]


def test_long_reports_are_cut_but_name_every_bad_run(cli):
    wide = manifest(*map(str, range(50)))
    spans = [span for trace in range(1, 31) for span in run(trace, wide)]
    short, full = (cli("check", document(*spans), *flags)[1] for flags in ([], ["--all"]))
    assert short.count("false_complete (") == full.count("false_complete (") == 30
    assert (short.count("│ missing"), full.count("│ missing")) == (20 * 20, 30 * 50)


@pytest.mark.parametrize("format", ["text", "junit"])
def test_names_stay_text(cli, format):
    evil = "\x1b[2J\n[red]<&\x00\u202e"
    spans = run(1, manifest(evil, name=evil, overlap=[{"name": evil, "min_peak": 2}]), (evil + "x", 0, 1))
    spans[0]["attributes"].append({"key": "fanout.run.id", "value": {"stringValue": evil}})
    out = cli("check", document(*spans), "--format", format)[1]
    assert all(char.isprintable() or char == "\n" for char in out)
    assert "\n[red]" not in out
    assert format == "text" or ElementTree.fromstring(out.encode()).get("failures") == "2"


def test_colour_only_on_a_terminal_and_plain_bars_without_unicode(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps(document(*run(1, manifest("[bold]x")))))
    command = [sys.executable, "-m", "otel_fanout", "check", tmp_path / "t.json"]
    piped = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout
    assert b"\x1b" not in piped
    assert b"[bold]x |. . ." in piped
    ours, theirs = pty.openpty()
    subprocess.run(command, stdout=theirs, env={"TERM": "xterm", "PYTHONUTF8": "1"})
    shown = os.read(ours, 10_000)
    os.close(ours), os.close(theirs)
    assert b"\x1b[1;31mfalse_complete" in shown
    assert b"[bold]x" in shown


@pytest.mark.parametrize(
    "capture",
    [*sorted(CAPTURES.glob("*-async.json")), *sorted(CAPTURES.glob("*-s[au]*.json"))],
    ids=lambda path: path.stem,
)
def test_a_draft_passes_on_the_run_that_it_came_from(cli, capture):
    assert cli("init", capture, "-o", "manifests/m.yaml")[0] == 0
    expected = {
        "async": ["code", "docs", "tests"],
        "same": ["docs"],
        "sub": ["code_agent", "docs_agent", "tests_agent"],
    }
    assert sorted(Manifest.load("manifests/m.yaml").required) == expected[capture.stem.rpartition("-")[2]]
    assert cli("check", capture, "--manifest", "manifests")[0] == 0


def test_a_draft_catches_a_skipped_tool_and_is_never_overwritten(cli):
    cli("init", CAPTURES / "pydantic_ai-builtin-async.json", "--name", "mine", "-o", "m.yaml")
    assert Manifest.load("m.yaml").overlap[0].min_peak == 3
    assert (
        "false_complete (required_missing)  mine@1"
        in cli("check", CAPTURES / "pydantic_ai-builtin-skip.json", "-m", "m.yaml")[1]
    )
    assert cli("init", CAPTURES / "pydantic_ai-builtin-skip.json", "-o", "m.yaml")[0] == 2
    assert Manifest.load("m.yaml").name == "mine"


def test_a_draft_quotes_odd_names_and_takes_plain_spans(cli):
    names = ["a: b\n# c", "null", "1", "é\x1b\u2028\x85", "{x}"]
    spans = [raw_span(1, None, "GET /a@b", 0, 9), *(raw_span(n, 1, name, n, n + 1) for n, name in enumerate(names, 2))]
    cli("init", document(*spans), "-o", "m.yaml")
    assert list(Manifest.load("m.yaml").required) == names
    assert cli("check", document(*spans), "-m", "m.yaml")[0] == 0
    assert "no fan-out" in cli("init", document(spans[0]))[2]


def test_validate_names_every_bad_file(cli):
    good = JOB.to_json().encode()
    assert cli("validate", good) == (0, "1.json: job@1 is valid, with 2 branches\n", "")
    code, out, err = cli("validate", {"name": "x"}, good, {"nme": "x"})
    assert (code, len(out.splitlines()), [line.split(": ")[1] for line in err.splitlines()]) == (
        2,
        1,
        ["1.json", "3.json"],
    )
    assert "is also in" in cli("validate", good, JOB.replace(deadline=1).to_json().encode())[2]


def test_the_demo_shows_every_state_and_both_kinds_of_overlap():
    # On a busy machine the event loop stalls, which would leave the overlap of the parallel run unproven.
    program = (
        "import runpy; from otel_fanout._live import loops; loops._JITTER = 10**10\n"
        "runpy.run_module('otel_fanout', run_name='__main__')"
    )
    out = subprocess.run([sys.executable, "-c", program, "demo"], capture_output=True, text=True, check=True).stdout
    assert {line.split()[0] for line in out.splitlines() if "@1" in line} == {state.value for state in State}
    assert "overlap fail: peak 1" in out
    assert "overlap pass: peak 3" in out
