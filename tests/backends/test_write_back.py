import pytest

from tests.backends.runs import Run, add_runs, planned_run
from tests.backends.stand_ins import Reply, as_document


def test_nothing_is_written_unless_it_is_asked_for(backend, check, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", backend.url)
    add_runs(backend, [Run("a")])
    assert check(backend.address).code == 1
    assert {request.method for request in backend.requests} == {"GET"}


def test_langfuse_gets_one_score_for_each_of_its_runs(langfuse, check):
    good, late = Run(), Run()
    langfuse.add(*good.spans, late.parent, late.calls[0])
    found = check(langfuse.address, as_document(Run().spans), "--write-back")
    assert (found.code, found.errors) == (1, f"otel-fanout: {langfuse.address} has the verdicts of 2 runs\n")
    (score,) = (score for score in langfuse.scores.values() if score["traceId"] == late.id)
    assert (score["name"], score["value"], score["observationId"]) == ("fanout", "false_complete", late.parent_id)
    assert (score["environment"], score["metadata"]["reason"]) == ("production", "required_missing")
    assert "'b'" in score["comment"]

    langfuse.add(late.calls[1])
    check(langfuse.address, "--write-back")
    assert [score["value"] for score in langfuse.scores.values()] == ["complete", "complete"]


def test_a_langfuse_trace_with_an_id_of_its_own_gets_its_score_and_link(langfuse, check):
    langfuse.add(*(span | {"traceId": "order/17"} for span in Run().spans))
    (run,) = check(langfuse.address, "--write-back").report["runs"]
    assert [(it["traceId"], it.get("observationId")) for it in langfuse.scores.values()] == [("order/17", None)]
    assert run["trace_url"] == f"{langfuse.url}/trace/order%2F17"


@pytest.mark.parametrize("backend", ["Tempo", "Jaeger"], indirect=True)
def test_a_verdict_span_is_sent_once_and_then_only_to_correct_it(backend, check, monkeypatch):
    def written():
        return [(span["name"], span["parentSpanId"]) for span in backend.traces[run.id] if span not in run.spans]

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", backend.url)
    run = Run()
    backend.add(run.parent, run.calls[0])
    for _ in range(2):
        assert check(backend.address, "--write-back").reasons == {run.id: "required_missing"}
        assert written() == [("fanout.verdict", run.parent_id), ("missing: b", run.parent_id)]

    backend.add(run.calls[1])
    for _ in range(2):
        assert check(backend.address, "--write-back").reasons == {run.id: "covered"}
        assert written()[2:] == [("fanout.verdict", run.parent_id)]
    assert {"key": "fanout.run.corrected", "value": {"boolValue": True}} in backend.traces[run.id][-1]["attributes"]


@pytest.mark.parametrize("backend", ["Langfuse", "Tempo"], indirect=True)
def test_a_write_that_fails_is_exit_status_2_and_the_report_is_kept(backend, check, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", backend.url)
    expected = add_runs(backend, [Run()])
    backend.interfere = lambda request, handler: Reply(403) if request.method == "POST" else None
    found = check(backend.address, "--write-back")
    assert (found.code, found.reasons) == (2, expected)
    assert "not every verdict was written back" in found.errors


def test_nothing_is_written_of_a_window_that_was_not_read_whole(langfuse, check):
    add_runs(langfuse, (Run() for _ in range(4)))
    langfuse.largest_page = 6
    langfuse.interfere = lambda request, handler: {"cursor", "filter"} <= request.query.keys() and Reply(500)
    assert (check(langfuse.address, "--write-back").code, langfuse.scores) == (2, {})


@pytest.mark.parametrize("backend", ["Langfuse", "Tempo"], indirect=True)
def test_the_items_of_a_plan_are_not_written(backend, check, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", backend.url)
    backend.add(*planned_run("buy a secret gift").spans)
    assert check(backend.address, "--write-back").code == 1
    (body,) = (request.body for request in backend.requests if request.method == "POST")
    assert b"false_complete" in body
    assert b"secret gift" not in body
