"""Takes the picture of a false_complete run in Jaeger: `make screenshot`."""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.integration.backends import servers

WIDTH = 1300


def main(target: Path) -> None:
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


if __name__ == "__main__":
    main(Path(sys.argv[1]))
