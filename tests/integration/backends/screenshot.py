"""Takes the pictures of a false_complete run in Jaeger and in Phoenix: `make screenshot`."""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from otel_fanout._cli.main import main
from tests.fleet import support_run
from tests.integration.backends import captures, servers
from tests.support import document

WIDTH = 1300


def jaeger(target: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, servers.jaeger(Path(folder)), sync_playwright() as playwright:
        servers.demo_into_jaeger()
        (trace,) = servers.eventually(lambda: servers.jaeger_traces({"fanout.state": "false_complete"}))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 700})
        page.goto(
            f"{servers.JAEGER}/trace/{trace['traceID']}?uiEmbed=v0&uiTimelineHideMinimap=1&uiTimelineHideSummary=1"
        )
        # Jaeger takes the font of these icons from the internet, so here they would be empty boxes.
        page.add_style_tag(content=".anticon { visibility: hidden }")
        page.get_by_text("missing: review").click()
        page.get_by_text("never started").wait_for()
        page.mouse.move(0, 690)
        last = page.locator(".span-row").last.bounding_box()
        page.screenshot(path=target, clip={"x": 0, "y": 0, "width": WIDTH, "height": last["y"] + last["height"]})


def phoenix(target: Path) -> None:
    spans = list(captures.spans_of(document(*support_run(3))))
    trace_id = f"{spans[0].context.trace_id:032x}"
    with tempfile.TemporaryDirectory() as folder, servers.phoenix(Path(folder)), sync_playwright() as playwright:
        captures.send_otlp(spans, servers.PHOENIX)
        stored = f"{servers.PHOENIX}/v1/projects/default/spans"
        servers.eventually(lambda: len(servers.get(stored)["data"]) == len(spans))
        main(["check", f"phoenix+{servers.PHOENIX}/default", "--since", "2026-01-01", "--auto", "--write-back"])
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 2000, "height": 700})
        page.goto(f"{servers.PHOENIX}/redirects/traces/{trace_id}")
        page.get_by_role("heading", name="Annotations").first.click()
        page.get_by_role("radiogroup", name="Annotations view").get_by_text("Table").click()
        page.get_by_text("fraud_check").last.wait_for()
        page.wait_for_timeout(1000)
        page.screenshot(path=target, clip={"x": 502, "y": 46, "width": 1498, "height": 480})


if __name__ == "__main__":
    for take in (jaeger, phoenix):
        take(Path(sys.argv[1], f"{take.__name__}.png"))
