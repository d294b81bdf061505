"""The HTML report in a real browser."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from otel_fanout._checking.judging import check_traces
from otel_fanout._files import load_catalog
from otel_fanout._model.schema import read_contract
from otel_fanout._reports.html import as_html
from otel_fanout._reports.report import Report
from otel_fanout._testing.recorder import traces_of
from tests.fleet import fleet
from tests.integration.browser.chromium import chromium
from tests.support import document, manifest, raw_span, tool_attributes

expect.set_options(timeout=30_000)

# The least contrast of any text against what is behind it, as WCAG defines it.
LEAST_CONTRAST = """() => {
  const paint = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const luminance = (...layers) => {
    for (const colour of layers) { paint.fillStyle = colour; paint.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((it) => it / 255)
      .map((it) => (it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (node) => (node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : []);
  const hasText = (node) => [...node.childNodes].some((it) => it.nodeType === 3 && it.data.trim());
  return Math.min(...[...document.querySelectorAll("main *")].filter(hasText).map((node) => {
    const ratio = luminance(...behind(node)) / luminance(getComputedStyle(node).color);
    return Math.max(ratio, 1 / ratio);
  }));
}"""


def report_of(trace, contract=None):
    return check_traces(traces_of(trace), load_catalog(None, auto=True), contract and read_contract(contract))


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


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
    assert (set(requests), errors) == ({file.as_uri()}, [])


def test_the_sums_come_first_and_the_worst_run_heads_the_list(show):
    page = show(report_of(fleet(40, 10)))
    assert page.locator(".tile strong").all_inner_texts()[:3] == ["84%", "5", "2"]
    gaps = page.get_by_role("table", name="How often each branch falls short").first
    expect(gaps.get_by_role("row").first).to_contain_text("fraud_check 4 missing of 40")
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
    page.get_by_role("combobox", name="Branch").select_option("check_stock")
    expect(count).to_have_text("40 of 50")
    expect(page.locator(".run").first).to_contain_text("1 call of 'check_stock'")
    page.get_by_role("button", name="review", exact=True).first.click()
    expect(count).to_have_text("10 of 50")
    page.get_by_role("searchbox").fill("release-7")
    expect(page.locator(".run")).to_have_count(1)
    page.get_by_role("searchbox").fill("no such run")
    expect(page.get_by_text("No run fits these filters.")).to_be_visible()


def test_the_keyboard_opens_a_waterfall_with_the_missing_branch_drawn_in(show):
    parent = raw_span(1, None, "p", 0, 100_000, {"fanout.manifest": manifest("a", "b", proof="status").to_json()})
    page = show(report_of(document(parent, raw_span(2, 1, "a", 25_000, 75_000, tool_attributes("a")))))
    for key in ["Tab", "Enter", *["Tab"] * 7, "Enter"]:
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
    page.get_by_role("button", name=name, exact=True).first.click()
    page.locator(".run summary").click()
    expect(page.locator(".waterfall th").first).to_have_text(name)
    expect(page.locator("h2").first).to_contain_text(name)
    assert page.locator("img, #made").count() == 0


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_readable(show, scheme):
    page = show(report_of(fleet(20, 10)), color_scheme=scheme, viewport={"width": 380, "height": 800})
    page.locator(".run summary").first.click()
    assert page.evaluate(LEAST_CONTRAST) >= 4.5
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    background = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
    assert (int(background) < 128) == (scheme == "dark")


def test_ten_thousand_runs_are_drawn_a_page_at_a_time(show):
    report = report_of(fleet(100))
    report.runs *= 100
    page = show(report)
    expect(page.locator("#count")).to_have_text("10,000")
    assert page.locator("*").count() < 2000
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".run")).to_have_count(250)


def test_a_wide_run_shows_its_gaps_first(show):
    ids = [f"t{number}" for number in range(300)]
    parent = raw_span(1, None, "p", 0, 9, {"fanout.manifest": manifest(*ids, proof="status").to_json()})
    calls = [raw_span(number, 1, id, 1, 5, tool_attributes(id)) for number, id in enumerate(ids[:-1], 2)]
    page = show(report_of(document(parent, *calls)))
    page.locator(".run summary").click()
    expect(page.locator(".waterfall th").first).to_have_text("t299")
    page.get_by_role("button", name="Show more rows").click()
    expect(page.locator(".waterfall th")).to_have_count(300)


def test_a_contract_and_an_empty_report(show):
    contract = {"version": 1, "groups": [{"name": "g", "members": ["a"], "min_peak": 1}]}
    page = show(report_of(document(), contract))
    page.locator(".run summary").click()
    expect(page.locator(".waterfall")).to_contain_text("missing")
    expect(show(Report()).get_by_text("No runs yet.")).to_be_visible()


def test_a_served_page_refreshes_and_keeps_the_readers_place(browser):
    served = [as_html(report_of(fleet(20)), refresh=0.05)]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if served[-1] else 503)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(served[-1])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, browser.new_page() as page:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        page.get_by_role("combobox", name="State").select_option("false_complete")
        page.locator(".run summary").last.press("Enter")
        text = page.locator(".run[open]").inner_text()

        served.append(as_html(report_of(fleet(40)), refresh=0.05))
        expect(page.locator("#count")).to_have_text("4 of 40")
        expect(page.locator(".tile").first).to_contain_text("of 40 runs")
        assert page.locator(".run[open]").inner_text() == text
        expect(page.locator(".run[open] summary")).to_be_focused()

        served.append(b"")
        expect(page.locator("#live")).to_contain_text("out of date")
        expect(page.locator("#count")).to_have_text("4 of 40")
        server.shutdown()
