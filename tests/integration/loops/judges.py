"""Plays runs in a fresh process, and has each judged live, by `check` and by a real `serve`."""

import json
import multiprocessing
import subprocess
from concurrent.futures import ProcessPoolExecutor

from tests.receiver.serving import PROTOBUF, Server, command, environment

from .application import manifests_of, record

LIVE = "live"
WITHOUT_PROCESSOR = ("check, recorded without the processor", "serve, recorded without the processor")
WITH_PROCESSOR = ("check, recorded with the processor", "serve, recorded with the processor")
EVERYWHERE = (LIVE, *WITHOUT_PROCESSOR, *WITH_PROCESSOR)
COMPLETE = "pass", "complete", "covered"
DROPPED = "fail", "false_complete", "request_dropped"
FAILED = "fail", "incomplete", "required_failed"
ERROR_RESULT = "fail", "unverified", "error_result"
RESULT_DROPPED = "fail", "false_complete", "result_dropped"
CONTEXT_LOST = "inconclusive", "uncertain", "context_lost"
NO_CONTENT = "inconclusive", "unverified", "content_unavailable"

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
CONTENT_ON = {"official": {CAPTURE: "SPAN_ONLY"}, "openinference": {}}
CONTENT_OFF = {
    "official": {},
    "openinference": {"OPENINFERENCE_HIDE_INPUTS": "true", "OPENINFERENCE_HIDE_OUTPUTS": "true"},
}
EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 2}

# Instrumentations patch their libraries for good. The fork server spares each process the slow imports.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    ["openai.resources", "anthropic.resources", *(f"{__package__}.{name}" for name in ("application", "loop", "deep"))]
)


def judge(folder, instrumentation, libraries, settings, runs):
    """Return, for each run, the verdicts that each judge gave it, in the form of the JSON report."""
    options = ["--auto"]
    for name, manifest in manifests_of(runs).items():
        (folder / f"{name}.json").write_text(json.dumps(manifest))
        options += ["--manifest", folder / f"{name}.json"]
    # A receiver doubts the runs that began before it did.
    with Server(*options) as server, ProcessPoolExecutor(1, _PROCESSES) as process:
        recordings = process.submit(record, instrumentation, libraries, settings, runs).result()
        everything = [recording for pair in recordings.values() for recording in pair]
        reports = _check(folder / "traces", everything, options), _serve(server, everything)
    judged = {}
    for run, (without, with_processor) in recordings.items():
        judged[run] = {LIVE: with_processor.verdicts}
        for names, recording in ((WITHOUT_PROCESSOR, without), (WITH_PROCESSOR, with_processor)):
            for name, report in zip(names, reports, strict=True):
                judged[run][name] = [verdict for verdict in report if verdict["trace_id"] in recording.trace_ids]
    return judged


def _check(folder, recordings, options):
    folder.mkdir()
    for number, recording in enumerate(recordings):
        (folder / f"{number}.spans.pb").write_bytes(recording.spans)
        if recording.logs:
            (folder / f"{number}.logs.pb").write_bytes(recording.logs)
    arguments = command("check", folder, *options, "--format", "json", "--all")
    done = subprocess.run(arguments, env=environment(), capture_output=True, text=True, timeout=120)
    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (EXIT_CODES[report["status"]], "")
    return report["runs"]


def _serve(server, recordings):
    # Protobuf messages merge when they are joined.
    logs, spans = b"".join(it.logs for it in recordings), b"".join(it.spans for it in recordings)
    assert server.ask("POST", "/v1/logs", logs, {"Content-Type": PROTOBUF}).status == 200
    assert server.post(spans, PROTOBUF).status == 200
    server.settle()
    return server.runs()


def outcomes(verdicts, judges=EVERYWHERE):
    return {judge: [(it["status"], it["state"], it["reason"]) for it in verdicts[judge]] for judge in judges}


def expect(verdicts, outcome, judges=EVERYWHERE):
    """Each of these judges found exactly one run, and gave it this outcome."""
    assert outcomes(verdicts, judges) == {judge: [outcome] for judge in judges}, summaries_of(verdicts, judges)
    if outcome[0] == "fail":
        assert all(verdicts[judge][0]["findings"][0]["span_id"] for judge in judges), "an alarm must name its span"


def summaries_of(verdicts, judges=EVERYWHERE):
    return [verdict["summary"] for judge in judges for verdict in verdicts[judge]]
