"""The HTML report in a real browser."""

import pytest
from playwright.sync_api import expect

from otel_fanout._checking.judging import check_traces
from otel_fanout._files import load_catalog
from otel_fanout._model.schema import read_contract
from otel_fanout._reports import html
from otel_fanout._reports.baseline import Comparison, Regression
from otel_fanout._reports.html import as_html
from otel_fanout._reports.report import Report
from otel_fanout._testing.recorder import traces_of
from tests.fleet import fleet, support_run
from tests.integration.browser.chromium import LEAST_CONTRAST
from tests.runs import GITHUB, blind, by_status, chat, run, tool
from tests.support import document, manifest, raw_span, tool_attributes


def report_of(trace, contract=None):
    return check_traces(traces_of(trace), load_catalog(None, auto=True), contract and read_contract(contract))


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report from a file. It must ask for nothing else, and raise no error."""
    file, requests, errors = tmp_path / "report.html", [], []

    def opened(report, **options):
        file.write_bytes(as_html(report))
        page = browser.new_page(offline=True, **options)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(file.as_uri())
        return page

    yield opened
    for context in browser.contexts:
        context.close()
    assert ({url.partition("#")[0] for url in requests}, errors) == ({file.as_uri()}, [])


def test_the_sums_come_first_and_the_worst_run_heads_the_list(show):
    page = show(report_of(fleet(40, 10)))
    assert page.locator(".tile strong").all_inner_texts()[:3] == ["84%", "5 calls", "2 calls"]
    gaps = page.get_by_role("table", name="How often each branch falls short").first
    expect(gaps.get_by_role("row").first).to_contain_text("fraud_check 4 missing of 40 runs")
    expect(page.get_by_role("table", name="Where the seconds go").first).to_contain_text("serial work")
    assert page.locator(".run .badge").all_inner_texts()[:9] == [
        *["false_complete"] * 5,
        *["incomplete"] * 2,
        "overlap fail",
        "complete",
    ]


def test_filters(show):
    page = show(report_of(fleet(40, 10)))
    count = page.locator("#count")
    page.get_by_role("combobox", name="State").select_option("false_complete")
    expect(count).to_have_text("5 of 50")
    page.get_by_role("combobox", name="Manifest").select_option("release@1")
    expect(count).to_have_text("1 of 50")
    page.get_by_role("button", name="Clear").click()
    expect(count).to_have_text("50")
    page.get_by_role("combobox", name="Fell short in").select_option("check_stock")
    expect(count).to_have_text("2 of 50")
    expect(page.locator(".run").first).to_contain_text("1 call of 'check_stock'")
    page.get_by_role("link", name="review", exact=True).click()
    expect(count).to_have_text("1 of 50")
    page.get_by_role("link", name="Serial work").click()
    expect(count).to_have_text("11 of 50")


def test_search_finds_every_word_of_a_run(show):
    page = show(report_of(fleet(40, 10)))
    searches = {"release-7": 1, "FALSE_COMPLETE release": 1, "lookup_order": 40, "awaited in a loop": 11, "14:17:20": 2}
    for words, runs in searches.items():
        page.get_by_role("searchbox").fill(words)
        expect(page.locator("#count")).to_have_text(f"{runs} of 50")
    page.get_by_role("searchbox").fill("zebra")
    expect(page.get_by_text("No run fits these filters.")).to_be_visible()


def test_the_address_holds_the_filters_and_the_open_run(show):
    page = show(report_of(fleet(200)))
    page.get_by_role("combobox", name="State").select_option("complete")
    page.get_by_role("searchbox").press_sequentially("support")
    page.get_by_role("button", name="Show more").click()
    page.locator(".run .badge").nth(120).click()
    text, address = page.locator(".run[open]").inner_text(), page.url
    pasted = show(report_of(fleet(200)))
    pasted.goto(address)
    page.reload()
    for opened in (pasted, page):
        expect(opened.locator(".run[open]")).to_be_in_viewport()
        assert opened.locator(".run[open]").inner_text() == text
        expect(opened.get_by_role("searchbox")).to_have_value("support")
    page.go_back()
    expect(page.locator(".run[open]")).to_have_count(0)
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("")
    expect(page.locator("#count")).to_have_text("170 of 200")
    page.go_back()
    expect(page.locator("#count")).to_have_text("200")


def test_the_offending_calls_are_marked(show):
    given = by_status("a", {"id": "b", "after": ["a"], "authority": "each"}, forbidden=["rm"])
    calls = tool("b", 0, 10), tool("a", 10, 20), tool("b", 20, 30), tool("rm", 40, 50)
    page = show(report_of(document(*run(*calls, given=given))))
    page.locator(".run .badge").click()
    expect(page.locator(".waterfall tr:has(.broke_rule)")).to_have_text(["b10 ms out of order", "rm10 ms forbidden"])
    expect(page.locator(".waterfall .covered")).to_have_count(2)


def test_each_turn_is_a_group_and_a_serial_one_has_its_remedy(show):
    first = chat(0, 10, "a", "b"), tool("a", 10, 110, call=0), tool("b", 110, 210, call=1)
    page = show(report_of(document(*run(*first, chat(210, 220, "c"), tool("c", 220, 230, call=0), chat(230, 240)))))
    page.locator(".run .badge").click()
    rows = page.get_by_role("table", name="Waterfall").get_by_role("row")
    expect(rows).to_contain_text(["turn 1: the calls ran one by one, and up to 100 ms", "a", "b", "turn 2", "c"])
    expect(rows.first).to_contain_text("start them together")


def test_a_row_has_its_time_service_agent_and_trace(show):
    trace = fleet(1)
    trace["resourceSpans"][0]["resource"] = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}
    report = report_of(trace)
    report.trace_url = lambda id: f"https://jaeger.example/trace/{id:032x}"
    row = show(report).locator(".run summary")
    expect(row.locator(".names > *")).to_contain_text(["support", "shop", "2026-09-21 14:14:20 UTC"])
    expect(row.get_by_role("link")).to_have_attribute("href", report.trace_url(report.runs[0].trace_id))


def test_inconclusive_runs_are_set_apart_by_what_to_switch_on(show):
    page = show(report_of(document(*blind(), *blind(), *support_run(3), *support_run(1))))
    assert page.locator(".tile").first.inner_text().split("\n")[1:] == ["50%", "1 of 2 runs, and 2 not judged"]
    expect(page.locator(".divider")).to_contain_text(["Inconclusive", "Passed"])
    expect(page.locator(".gaps dd")).to_contain_text("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    page.locator(".gaps a").click()
    expect(page.locator(".run .badge")).to_have_text(["inconclusive"] * 2)


def test_a_printout_has_every_run_and_regression_or_says_what_it_lacks(show):
    report = report_of(fleet(200))
    report.baseline = Comparison(200, [Regression("job", None, "m", 0, 1, f"change {n}") for n in range(17)])
    page = show(report)
    page.evaluate("addEventListener('beforeprint', () => (window.printed = document.querySelectorAll('.run').length))")
    page.pdf()
    assert page.evaluate("printed") == 200
    expect(page.locator(".run")).to_have_count(50)
    assert page.locator(".worse").evaluate("it => it.scrollHeight <= it.clientHeight && it.children.length") == 17

    page = show(Report([*report.runs] * 6))
    page.get_by_role("combobox", name="State").select_option("complete")
    page.emulate_media(media="print")
    expect(page.get_by_text("1,000 of 1,020 runs are shown.")).to_be_visible()
    expect(page.get_by_text("Chosen by state: complete")).to_be_visible()


def test_a_page_says_how_many_runs_it_leaves_out(show, monkeypatch):
    monkeypatch.setattr(html, "MOST_RUNS", 4)
    page = show(report_of(fleet(20)))
    expect(page.get_by_text("leaves out 16 others")).to_be_visible()
    expect(page.locator(".run .badge")).to_have_text(["false_complete", "false_complete", "incomplete", "complete"])


def test_long_names_are_whole_on_a_phone(show):
    calls = [tool(name, 10, 20, call=call) for call, name in enumerate(GITHUB)]
    page = show(report_of(document(*run(chat(0, 10, *GITHUB), *calls))), viewport={"width": 360, "height": 800})
    page.locator(".run .badge").click()
    is_whole = "it => it.scrollWidth <= it.clientWidth && it.getBoundingClientRect().right <= 360"
    assert [name.evaluate(is_whole) for name in page.locator("th .name").all()] == [True] * 9
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_keyboard_opens_a_waterfall_with_the_missing_branch_drawn_in(show):
    parent = raw_span(1, None, "p", 0, 100_000, {"fanout.manifest": manifest("a", "b", proof="status").to_json()})
    page = show(report_of(document(parent, raw_span(2, 1, "a", 25_000, 75_000, tool_attributes("a")))))
    for key in ["Tab", "Enter", *["Tab"] * 8, "Enter"]:
        page.keyboard.press(key)
    waterfall = page.get_by_role("table", name="Waterfall")
    expect(waterfall.get_by_role("row")).to_have_text(["a0.05 ms", "bmissing"])
    track, ran, missing = (waterfall.locator(it).first.bounding_box() for it in (".track", ".covered", ".missing"))
    shares = [size / track["width"] for size in (ran["x"] - track["x"], ran["width"], missing["width"])]
    assert shares == pytest.approx([0.25, 0.5, 1], abs=0.01)


def test_names_stay_text(show):
    name = "</script><!--<img src=x onerror=alert(1)>\"'><b id=made>{{7*7}}"
    given = manifest(name, "other", name=name, proof="status")
    parent = raw_span(1, None, name, 0, 9, {"fanout.manifest": given.to_json(), "fanout.run.id": name})
    report = report_of(document(parent, raw_span(2, 1, name, 1, 5, tool_attributes(name))))
    report.sources = {1: name}
    page = show(report)
    page.get_by_role("link", name=name).first.click()
    page.locator(".run .badge").click()
    expect(page.locator(".waterfall th").first).to_have_text(name)
    expect(page.locator("h2").first).to_contain_text(name)
    assert page.locator("img, #made").count() == 0


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_readable(show, scheme):
    page = show(report_of(fleet(20, 10)), color_scheme=scheme, viewport={"width": 380, "height": 800})
    page.locator(".run .badge").first.click()
    assert page.evaluate(LEAST_CONTRAST) >= 4.5
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    background = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
    assert (int(background) < 128) == (scheme == "dark")


def test_ten_thousand_runs_are_drawn_a_page_at_a_time(show):
    page = show(Report([*report_of(fleet(100)).runs] * 100))
    expect(page.locator("#count")).to_have_text("10,000")
    assert page.locator("*").count() < 2000
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".run")).to_have_count(250)


def test_a_wide_run_shows_its_gaps_first(show):
    ids = [f"t{number}" for number in range(300)]
    parent = raw_span(1, None, "p", 0, 9, {"fanout.manifest": manifest(*ids, proof="status").to_json()})
    calls = [raw_span(number, 1, id, 1, 5, tool_attributes(id)) for number, id in enumerate(ids[:-1], 2)]
    page = show(report_of(document(parent, *calls)))
    page.locator(".run .badge").click()
    expect(page.locator(".waterfall .wrong th")).to_have_text("t299")
    expect(page.get_by_text("200 of 300 rows are shown.")).to_be_visible()
    page.get_by_role("button", name="Show more rows").click()
    expect(page.locator(".waterfall th")).to_have_count(300)


def test_a_contract_and_an_empty_report(show):
    contract = {"version": 1, "groups": [{"name": "g", "members": ["a"], "min_peak": 1}]}
    page = show(report_of(document(), contract))
    page.locator(".run .badge").click()
    expect(page.locator(".waterfall")).to_contain_text("missing")
    expect(show(Report()).get_by_text("No runs yet.")).to_be_visible()
