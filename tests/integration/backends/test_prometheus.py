"""A real Prometheus scrapes a process that plays the demo twice, misses one deadline and breaks one rule."""

import asyncio
import json
import subprocess
import threading

import pytest
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client import start_http_server

from otel_fanout import FanoutProcessor, Manifest, fan_out
from otel_fanout._cli import demo_runs
from otel_fanout._live import loops
from tests.integration.backends import servers
from tests.integration.backends.servers import PROMETHEUS, documented_query, eventually, get
from tests.manual import ROOT, table

DASHBOARD = json.loads((ROOT / "examples/grafana/dashboard.json").read_text())
PANELS = {panel["title"]: target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]}
RUNS = {
    "complete": 6,
    "false_complete": 2,
    "incomplete": 4,
    "unverified": 3,
    "uncertain": 2,
    "waiting": 2,
    "ready_to_finalize": 2,
}
OPEN_RUNS = {"waiting": 2, "ready_to_finalize": 2}


def query(expression):
    """Values by their labels' values, in the order of the labels' names."""
    result = get(f"{PROMETHEUS}/api/v1/query", query=expression)["data"]["result"]
    return {" ".join(value for _, value in sorted(each["metric"].items())): float(each["value"][1]) for each in result}


@pytest.fixture(scope="module", autouse=True)
def scraped(tmp_path_factory):
    # The suspended runs must not expire while the tests look at them.
    manifests = [Manifest(**json.loads(each.to_json()) | {"deadline": "1h"}) for each in demo_runs.MANIFESTS]
    manifests.append(Manifest(name="hurried", deadline="10ms", required=["answer"]))
    manifests.append(Manifest(name="guarded", deadline="1h", forbidden=[{"span": "delete"}]))
    manifests.append(Manifest(name="blind", deadline="1h", requested_calls=True))
    expired = threading.Event()
    meters, provider = MeterProvider([PrometheusMetricReader()]), TracerProvider()
    provider.add_span_processor(
        FanoutProcessor(manifests, meter_provider=meters, ledger="memory", on_verdict=lambda _: expired.set())
    )
    with fan_out("hurried", tracer_provider=provider):
        assert expired.wait(10)
    with fan_out("guarded", tracer_provider=provider) as run:
        provider.get_tracer("app").start_span("delete").end()
        run.fail("it should not have")
    with fan_out("blind", tracer_provider=provider):
        provider.get_tracer("app").start_span("chat", attributes={"gen_ai.operation.name": "chat"}).end()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo_runs, "MANIFESTS", manifests)
        # On a busy machine the event loop stalls, which would leave the overlap of some runs unproven.
        patch.setattr(loops, "_JITTER", 10**10)
        for suffix in ("-1", "-2"):
            asyncio.run(demo_runs.play(provider.get_tracer("demo"), suffix))
    endpoint, _ = start_http_server(0, "127.0.0.1")
    # Every counter is already at its last value when it is first scraped: the case that increase() cannot see.
    with servers.prometheus(tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{endpoint.server_port}"):
        eventually(lambda: query("count_over_time(fanout_runs_total[1m]) > 2"))
        yield
    endpoint.shutdown()
    provider.shutdown()


def test_the_metrics_are_those_of_the_reference_under_the_names_it_gives():
    expected = {
        name + suffix
        for _, kind, _, _, name in table("telemetry.md", "Metrics")
        for suffix in (("_bucket", "_count", "_sum") if kind == "histogram" else ("",))
    }
    assert query('count by (__name__) ({__name__=~"fanout_.*"})').keys() == expected


@pytest.mark.parametrize("state", RUNS)
def test_a_state_has_the_count_of_its_runs(state):
    assert query(f"sum({documented_query('Prometheus', 'PromQL', state)})") == {"": RUNS[state]}


def test_the_documented_query_finds_the_failed_runs_and_no_blind_spot():
    assert query(f"sum({documented_query('Prometheus', 'PromQL')})") == {"": 12}


def test_open_runs_gaps_and_checks_have_the_right_counts():
    assert query("sum by (fanout_state) (fanout_open_runs)") == OPEN_RUNS
    assert query("sum by (fanout_branch_id, fanout_gap) (fanout_branch_gaps_total)") == {
        "answer missing": 1,
        **{f"review {gap}": 2 for gap in ("missing", "failed", "unverified", "conflicting")},
    }
    assert query("sum by (fanout_overlap_status, fanout_reason) (fanout_overlap_checks_total)") == {
        "fail limit_violation": 2,
        "pass within_limits": 2,
    }


@pytest.mark.parametrize(
    "histogram", ["peak", "ratio", "duration_seconds", "launch_skew_seconds", "group_duration_seconds"]
)
def test_a_histogram_counts_each_final_run_and_its_buckets_tell_serial_from_parallel(histogram):
    assert query(f"sum by (fanout_manifest) (fanout_overlap_{histogram}_count)") == {"release": 10, "research": 4}
    buckets = query(f'sum by (le) (fanout_overlap_{histogram}_bucket{{fanout_manifest="research"}})')
    # Two runs were serial and two parallel: some bound lies between them, and none is beyond the last bound.
    assert 2 in buckets.values()
    assert max(count for bound, count in buckets.items() if bound != "+Inf") == 4


def test_each_alert_fires_for_counters_that_never_increased():
    firing = 'count by (alertname, fanout_manifest, fanout_reason) (ALERTS{alertstate="firing"})'
    assert eventually(lambda: query(firing), lambda alerts: len(alerts) >= 9).keys() == {
        "FanoutBlindSpot blind content_unavailable",
        "FanoutFalseSuccess release required_missing",
        "FanoutFalseSuccess release required_failed",
        "FanoutFalseSuccess release check_failed",
        "FanoutFalseSuccess release conflicting_receipts",
        "FanoutUncertain release conflicting_receipts",
        "FanoutDeadlineExpired hurried",
        "FanoutRuleBroken guarded forbidden_call",
        "FanoutGoneSerial research limit_violation",
    }
    assert {name for name, _ in table("backends.md", "Alerts")} == query("count by (alertname) (ALERTS)").keys()


def test_the_process_start_time_that_the_alerts_join_on_is_there():
    assert query("count(fanout_runs_total and on (job, instance) process_start_time_seconds)") == query(
        "count(fanout_runs_total)"
    )


def test_promtool_passes_the_alerts_own_tests():
    command = ["promtool", "test", "rules", "alerts.test.yaml"]
    done = subprocess.run(command, cwd=ROOT / "examples/prometheus", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


SHOWN = {
    "Runs by status": {"pass": 4, "fail": 12, "inconclusive": 5},
    "Gaps in the set-up": {"blind content_unavailable": 1},
    "Runs by state": RUNS,
    "Branches most often missing": {"review release": 2, "answer hurried": 1},
    "Mean peak": {"release": 3, "research": 2},
    "Mean overlap ratio": {"release": pytest.approx(0.8, abs=0.2), "research": pytest.approx(0.4, abs=0.1)},
    "Open runs": OPEN_RUNS,
    "Overlap groups that did not pass": {"lookups research limit_violation": 2},
    "Why runs went wrong": {
        "guarded forbidden_call": 1,
        "hurried deadline_expired": 1,
        **{
            f"release {it}": 2 for it in ("required_missing", "required_failed", "check_failed", "conflicting_receipts")
        },
    },
}


def panel(title, manifest, interval="2m"):
    return query(
        PANELS[title].replace("$__interval", interval).replace("$__range", "6h").replace("$manifest", manifest)
    )


@pytest.mark.parametrize("title", PANELS)
def test_a_dashboard_panel_shows_the_runs_of_the_chosen_manifests(title):
    assert panel(title, ".*") == SHOWN[title]
    assert panel(title, "another") == {}


def test_the_dashboard_does_not_show_a_run_again_in_later_intervals():
    eventually(lambda: query("fanout_runs_total offset 4s"))
    assert panel("Runs by state", ".*", "4s") == dict.fromkeys(RUNS, 0)


def test_the_dashboard_offers_each_manifest():
    _, variable = DASHBOARD["templating"]["list"]
    metric, label = variable["query"].removeprefix("label_values(").removesuffix(")").split(", ")
    values = get(f"{PROMETHEUS}/api/v1/label/{label}/values", **{"match[]": metric})["data"]
    assert values == ["blind", "guarded", "hurried", "release", "research"]
