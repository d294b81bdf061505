"""What holds for every durable ledger. A module that imports these tests supplies the fixture `url`."""

import json
import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from opentelemetry import context, propagate

from otel_fanout import FanoutProcessor, LedgerError, allows, branch
from otel_fanout._cli.main import main
from otel_fanout._ledger.store import Store, row_of
from otel_fanout._model.history import run_key
from tests.ledger import processes
from tests.ledger.processes import AppendTo, carrier, foreign_carrier
from tests.ledger.suite import COMPLETE, LedgerSuite
from tests.support import APPROVAL, App, eventually, finish, manifest, no_context, outcome

_worker = []


def in_pool(url, headers, id):
    if url is not None and not _worker:
        _worker.append(App(ledger=url))
    token = context.attach(propagate.extract(headers))
    finish(id)
    context.detach(token)


class SharedLedgerSuite(LedgerSuite):
    @pytest.fixture
    def file(self, tmp_path):
        return str(tmp_path / "spans.jsonl")

    @pytest.fixture
    def app(self, make_app, url, file):
        app = make_app(ledger=url)
        app.provider.add_span_processor(AppendTo(file))
        return app

    @pytest.fixture
    def checked(self, file, capsys):
        def check():
            main(["check", file, "--format", "json"])
            return [(run["state"], run["reason"]) for run in json.loads(capsys.readouterr().out)["runs"]]

        return check

    def test_the_manifest_and_receipts_survive_kill_9(self, app, url, id, file, checked):
        given = manifest("a", "b")
        processes.run("parent_that_dies", url=url, file=file, manifest=given.to_json(), id=id, ids="a")
        assert checked() == [("uncertain", "trace_broken")]
        with app.fan_out(given, id) as run:
            assert run.verdict().missing == ("b",)
            finish("b")
        assert checked() == [outcome(run.verdict())] == [COMPLETE]

    def test_a_restarted_parent_cannot_shrink_the_manifest_to_what_it_sees(self, app, url, id):
        processes.run("parent_that_dies", url=url, manifest=manifest("a", "b").to_json(), id=id, ids="")
        with app.fan_out(manifest("a"), id) as run:
            finish("a")
        assert run.verdict().reason == "manifest_changed"

    def test_a_call_that_died_with_its_parent_is_still_owed(self, app, url, id, file, checked):
        given = manifest("a", authority="each")
        processes.run("parent_that_dies", url=url, file=file, manifest=given.to_json(), id=id, ids="a", unfinished="a")
        with app.fan_out(given, id) as run:
            pass
        assert checked() == [outcome(run.verdict())] == [("false_complete", "required_missing")]

    @pytest.mark.parametrize(("ids", "reason"), [("", "deadline_expired"), ("a", "parent_failed")])
    def test_a_run_whose_parent_died_is_reported_once_by_whoever_is_alive(self, apps, url, id, ids, reason):
        processes.run("parent_that_dies", url=url, manifest=manifest("a", deadline="500ms").to_json(), id=id, ids=ids)
        eventually(lambda: self.heard(apps, id))
        time.sleep(1.2)
        assert [outcome(verdict) for verdict in self.heard(apps, id)] == [("incomplete", reason)]

    @pytest.mark.parametrize("wrapped", [False, True])
    def test_a_workers_branch_reaches_its_run_and_nothing_else_is_stored(self, app, url, id, file, checked, wrapped):
        with app.fan_out(manifest("a"), id) as run, app.span("enqueue"):
            printed = processes.run("worker", url=url, file=file, headers=carrier(), id="a", wrapped=wrapped, gate=True)
        assert printed == ["result", "ready_to_finalize"]
        assert checked() == [outcome(run.verdict())] == [COMPLETE]
        store = Store(url)
        with store.session():
            stored = repr(store.read(run_key(id), 0))
        assert "between" not in stored
        assert "payloads" not in stored

    @pytest.mark.parametrize("gate", [False, True])
    @pytest.mark.parametrize("role", ["worker", "worker_that_names_its_branch_late"])
    def test_a_result_that_arrives_before_its_span_ends_is_no_false_alarm(self, app, url, file, checked, gate, role):
        with app.fan_out(manifest("a")) as run:
            worker = processes.start(role, url=url, file=file, headers=carrier(), id="a", linger=0.2)
            worker.stdout.readline()
            assert not gate or run.verdict().ok
        worker.communicate()
        assert checked() == [outcome(run.verdict())] == [COMPLETE]

    @pytest.mark.parametrize(("passed", "reason"), [(True, "covered"), (False, "check_failed")])
    def test_evidence_rises_from_another_process_through_a_plain_span(self, apps, url, id, passed, reason):
        with apps[0].fan_out(manifest("a"), id) as run, branch("a"), apps[0].span("POST"):
            processes.run("service_that_checks", url=url, headers=carrier(), passed=passed)
            run.suspend()
        with apps[1].fan_out(manifest("a"), id) as run:
            pass
        assert run.verdict().reason == reason

    def test_a_call_that_a_worker_names_just_after_its_start_is_owed(self, app, url):
        with app.fan_out(manifest("a", authority="each")) as run:
            finish("a")
            worker = processes.start("worker_that_names_its_branch_late", url=url, headers=carrier(), id="a", linger=60)
            worker.stdout.readline()
        worker.kill()
        worker.communicate()
        assert "still running" in run.verdict().summary

    def test_a_damaged_fact_concerns_only_its_own_run(self, app, url, id):
        store = Store(url)
        with store.session():
            store.write([(run_key(id), None, "{}")], [], True)
        for run_id in (id, None):
            with app.fan_out(manifest("a"), run_id):
                finish("a")
        assert [each.reason for each in app.verdicts] == ["ledger_unavailable", "covered"]

    @pytest.mark.parametrize(("workers", "most", "orders"), [(2, 1, 1), (5, 1, 1), (5, 3, 1), (4, 1, 2), (2, 3, 1)])
    def test_of_workers_that_ask_at_once_as_many_as_the_limit_go_ahead(self, app, make_app, url, workers, most, orders):
        """Each worker is a processor with its own connection. It knows of the others only through the ledger."""
        others, barrier = [make_app(ledger=url) for _ in range(workers)], threading.Barrier(workers, timeout=60)

        def refund(number, headers):
            with others[number].tool("refund", context=propagate.extract(headers)):
                barrier.wait()
                is_allowed = allows("refund", {"order": number % orders})
                barrier.wait()
            return [number % orders] * bool(is_allowed)

        given = manifest(optional=[{"id": "refund", "key": "args.order", "max_calls": most}], proof="status")
        for _ in range(4):
            with app.fan_out(given), ThreadPoolExecutor(workers) as pool:
                refunded = pool.map(refund, range(workers), [foreign_carrier() for _ in others])
                assert sorted(order for orders in refunded for order in orders) == sorted(
                    [*range(orders)] * min(most, workers)
                )
            assert app.last == COMPLETE

    def test_a_worker_that_hangs_delays_its_parent_for_a_moment_only(self, app, url):
        with app.fan_out(manifest("a")) as run:
            worker = processes.start("worker", url=url, headers=carrier(), id="a", linger=60)
            worker.stdout.readline()
        assert worker.poll() is None
        worker.kill()
        worker.communicate()
        assert "still running" in run.verdict().summary

    @pytest.mark.parametrize(
        ("ahead", "reason"), [(3, "covered"), (-3, "covered"), (9, "clock_untrusted"), (-90, "clock_untrusted")]
    )
    def test_a_workers_clock_is_corrected_or_else_distrusted(self, app, url, file, checked, ahead, reason):
        with app.fan_out(manifest("a")) as run:
            processes.run("worker", url=url, file=file, headers=carrier(), id="a", clock_ahead=ahead)
        assert run.verdict().reason == reason
        assert checked() == [outcome(run.verdict())]

    def test_a_slow_clock_does_not_beat_the_deadline(self, app, url):
        with app.fan_out(manifest("a", deadline="100ms")) as run:
            processes.run("worker", url=url, headers=carrier(), id="a", clock_ahead=-4, linger=0.1)
        assert run.verdict().reason == "deadline_expired"

    @pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
    @pytest.mark.parametrize("method", ["fork", "spawn"])
    def test_a_process_pool_serves_one_run_after_another(self, app, url, method):
        with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            for ids, state in (("abc", "complete"), ("ab", "false_complete"), ("abc", "complete")):
                with app.fan_out(manifest(*"abc")) as run:
                    for task in [pool.submit(in_pool, url if method == "spawn" else None, carrier(), id) for id in ids]:
                        task.result()
                assert run.verdict().state == state

    def test_the_workers_of_a_refused_or_inner_run_do_not_cover_the_outer_one(self, app, url, id):
        with app.fan_out(manifest("a", name="done"), id):
            pass
        with app.fan_out(manifest("a")) as run:
            for inner_id in (id, None):
                with app.fan_out(manifest("a", name="done"), inner_id):
                    processes.run("worker", url=url, headers=carrier(), id="a")
        assert [each.reason for each in app.verdicts[-3:]] == ["run_finalized", "covered", "required_missing"]
        assert run.verdict().missing == ("a",)

    def test_spans_outside_any_run_cost_no_query(self, app, monkeypatch):
        calls = []
        for method in ("fetch", "write"):
            monkeypatch.setattr(Store, method, lambda *args: calls.append(args))
        for number in range(1, 200):
            headers = {"traceparent": f"00-{number:032x}-{number:016x}-01", "tracestate": "vendor=x,fanout=junk"}
            with app.tool("a", context=propagate.extract(headers)), branch("a"):
                pass
        assert calls == []

    def test_a_fact_that_is_written_twice_counts_once(self, app, url, id):
        given = manifest({"id": "a", "authority": "each", "min_calls": 2}, proof="status")
        with app.fan_out(given, id) as run, branch("a"):
            run.suspend()
        store = Store(url)
        with store.session():
            for fact in store.read(run_key(id), 0)[0]:
                store.write([row_of(run_key(id), fact)], [], True)
        with app.fan_out(given, id) as run:
            pass
        assert "had 1 distinct call" in run.verdict().summary

    def test_a_newer_schema_is_refused(self, url, capsys):
        store = Store(url)
        with store.session():
            store._select("UPDATE fanout_schema SET version = 99")
            try:
                with pytest.raises(LedgerError, match=r"version 99.*upgrade otel-fanout"):
                    FanoutProcessor(ledger=url)
                assert main(["runs", "--ledger", url]) == 2
                assert "upgrade otel-fanout" in capsys.readouterr().err
            finally:
                store._select("UPDATE fanout_schema SET version = 2")

    def test_runs_show_and_prune(self, app, url, id, capsys, monkeypatch):
        def say(*arguments, code=0):
            assert main(list(arguments)) == code
            return capsys.readouterr().out

        monkeypatch.setenv("OTEL_FANOUT_LEDGER", url)
        first = manifest("a", "b", name=id)
        with app.fan_out(first, id):
            finish("a", attempt="try-1")
        assert "false_complete" in say("show", id, code=1)
        with app.fan_out(first.replace(version=2, required=["a"], revision=APPROVAL), id):
            pass
        with no_context(), app.fan_out(first, f"{id}\x1b[2J") as run:
            run.suspend()

        listed = json.loads(say("runs", "--manifest", id, "--format", "json"))
        assert [(run["state"], run["version"]) for run in listed] == [("waiting", 1), ("complete", 2)]
        assert "\x1b" not in say("runs", "--manifest", id)
        assert len(say("runs", "--manifest", id, "--state", "complete").splitlines()) == 2
        assert say("runs", "--manifest", f"{id}@3") == "no runs\n"
        shown = say("show", id)
        for text in (
            "attempt try-1",
            "sha256:",
            "final: false_complete",
            "approved by 'release-team'",
            "removed 'b'",
            "final: complete",
        ):
            assert text in shown
        assert json.loads(say("show", id, "--format", "json"))["runs"][0]["state"] == "complete"
        assert say("prune", "--older-than", "1d") == "deleted 0 runs\n"
        time.sleep(0.01)
        assert say("prune", "--older-than", "0s", "--dry-run").startswith("would delete")
        say("show", id)
        say("prune", "--older-than", "0s")
        say("show", id, code=2)
        assert [run["state"] for run in json.loads(say("runs", "--manifest", id, "--format", "json"))] == ["waiting"]
