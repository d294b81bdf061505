"""The receiver's pages in a real browser, from a real `otel-fanout serve`."""

import re
import subprocess
import time

import pytest
from playwright.sync_api import expect

from otel_fanout._ledger.verdicts import HOUR
from otel_fanout._reports.entries import shown_time
from tests.integration.browser.chromium import LEAST_CONTRAST
from tests.receiver.filling import fill
from tests.receiver.serving import Server, Trace, environment, inline

NOW = time.time_ns()


@pytest.fixture(scope="module")
def filled():
    with Server("--trace-url", "https://jaeger.example/trace/{trace_id}") as server:
        fill(server.ledger, 1240, hours=40, now=NOW)
        yield server


@pytest.fixture
def visit(browser):
    """Opens a page of a receiver. It must ask no other host for anything, and raise no error."""
    strays, errors = [], []

    def opened(server, path="/", user="", **options):
        page = browser.new_page(**options)
        page.on("request", lambda request: server.address in request.url or strays.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"http://{user}{server.address}{path}")
        return page

    yield opened
    for context in browser.contexts:
        context.close()
    assert (strays, errors) == ([], [])


def totals(page):
    return page.locator(".history th b").all_inner_texts()


def test_it_says_what_broke_since_when_and_where(visit, filled):
    page = visit(filled, "/?since=2h")
    page.get_by_role("combobox", name="Service").select_option("shop")
    page.wait_for_url("**service=shop")
    dropped = filled.runs(service="shop", reason="request_dropped")
    first = dropped[-1]["started_at"][:19].replace("T", " ")
    assert first < shown_time(NOW - 2 * HOUR)
    page.get_by_role("combobox", name="Time").select_option("6h")
    fault = page.get_by_role("row").filter(has_text="request_dropped of fraud_check")
    expect(fault.get_by_role("cell").nth(3)).to_have_text(f"{first} UTC")
    fault.get_by_role("link").click()
    page.get_by_role("link", name="since 6h").click()
    expect(page.locator(".run")).to_have_count(len(dropped))
    assert totals(page) == [str(len(dropped)), "0", "0"]


def test_the_chart_counts_every_run_and_a_bar_leads_to_its_runs(visit, filled):
    page = visit(filled)
    assert totals(page) == [f"{len(filled.runs(status=it)):,}" for it in ("fail", "inconclusive", "pass")]
    bar = page.locator(".history .fail .periods a").nth(5)
    runs = int(bar.get_attribute("title").split()[0])
    bar.click()
    expect(page.locator(".run .badge.fail")).to_have_count(runs)
    expect(page.locator(".run")).to_have_count(runs)


def test_runs_are_paged_on_the_server_and_the_address_holds_the_place(visit, filled):
    assert len(filled.ask("GET", "/").body) < 200_000
    page = visit(filled, "/?status=fail")
    page.get_by_role("link", name="Older runs").click()
    page.locator(".run .badge").nth(3).click()
    expected = filled.runs(status="fail")[53]
    page.reload()
    expect(page.locator(".run[open]")).to_contain_text(expected["trace_id"])
    page.locator(".run[open] .names a").first.click()
    assert page.url == f"{filled.url}/runs/{expected['trace_id']}/{expected['span_id']}"
    expect(page.get_by_role("table", name="Waterfall")).to_be_visible()
    expect(page.get_by_role("link", name="trace")).to_have_attribute("href", expected["trace_url"])
    page.go_back()
    expect(page.locator(".run[open]")).to_contain_text(expected["trace_id"])


def test_a_run_is_found_by_either_id_and_gaps_say_what_to_switch_on(visit, filled):
    page = visit(filled)
    expect(page.locator(".gaps")).to_contain_text(re.compile("40 runs.*CAPTURE_MESSAGE_CONTENT", re.DOTALL))
    (run, *_) = filled.runs(manifest="release")
    for id in (run["run_id"], f" {run['trace_id'].upper()} "):
        page.get_by_role("searchbox").fill(id)
        with page.expect_navigation():
            page.get_by_role("searchbox").press("Enter")
        expect(page.locator(".run")).to_contain_text([run["run_id"]])
        expect(page.locator(".run")).to_have_count(1)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_readable_on_a_phone(visit, filled, scheme):
    page = visit(filled, "/?since=7d", color_scheme=scheme, viewport={"width": 360, "height": 800})
    page.locator(".run .badge").first.click()
    assert page.evaluate(LEAST_CONTRAST) >= 4.5
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_mistake_in_the_address_is_said_in_a_page(visit, filled):
    expect(visit(filled, "/?since=soon").get_by_role("alert")).to_contain_text("'soon' is no time")
    expect(visit(filled, f"/runs/{1:032x}/{1:016x}").get_by_role("alert")).to_contain_text("no such run")


def test_the_empty_page_leads_to_the_first_runs(visit):
    with Server() as server:
        page = visit(server)
        expect(page.locator("#progress")).to_have_text("No span has arrived yet.")
        server.send(Trace().span("no parent", above=None))
        expect(page.locator("#progress")).to_contain_text(re.compile("Spans have arrived.*--auto"))
        demo = page.locator("pre").last.inner_text()
        subprocess.run(
            demo.replace("otel-fanout", f"{server.process.args[0]} -m otel_fanout"),
            shell=True,
            env=environment(),
            capture_output=True,
            timeout=60,
        )
        page.locator("#news").click()
        expect(page.locator(".run").first).to_contain_text("otel-fanout-demo")


def test_new_runs_are_announced_and_nothing_moves_until_the_connection_is_lost(visit):
    name = "</script><img src=x onerror=alert(1)>\"'{{7*7}}"
    with Server() as server:
        first, second = Trace(), Trace()
        server.send(first.parent(inline(name, name=name)))
        server.expect(first, "false_complete", "required_missing")
        page = visit(server)
        page.locator(".run .badge").click()
        page.locator(".sentence").select_text()
        reading = "[getSelection().toString(), document.querySelector('.run').getBoundingClientRect().top]"
        before = page.evaluate(reading)
        server.send(second.tool("a"), second.parent(inline("a")))
        expect(page.locator("#news")).to_have_text("Show 1 new or corrected run")
        assert (page.evaluate(reading), page.locator(".run").count()) == (before, 1)
        page.locator("#news").click()
        expect(page.locator(".run")).to_have_count(2)
        page.locator(".faults a").click()
        expect(page.locator(".run .names b")).to_have_text([f"{name}@1"])
        assert page.locator("img").count() == 0
    expect(page.get_by_role("alert")).to_contain_text("connection to the receiver is lost")
    expect(page.get_by_role("alert")).to_be_in_viewport()


def test_a_wrong_token_is_said_in_words_for_a_browser(visit):
    right, wrong = "a-long-enough-secret", {"username": "", "password": "wrong"}
    with Server(OTEL_FANOUT_TOKEN=right) as server:
        expect(visit(server, http_credentials=wrong).get_by_role("alert")).to_contain_text("token as the password")
        trace = Trace()
        server.send(trace.parent(inline("a")))
        server.expect(trace, "false_complete", "required_missing")
        page = visit(server, user=f":{right}@")
        page.locator(".run .badge").click()
        server.send(Trace().parent(inline("a")))
        expect(page.locator("#news")).to_be_visible()
        page.route("**/news?*", lambda route: route.fulfill(status=401))
        expect(page.get_by_role("alert")).to_contain_text("does not accept the token")
