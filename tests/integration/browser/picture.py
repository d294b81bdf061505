"""Takes the pictures of the HTML report and of the live page, from made-up runs: `make report-picture`."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fleet import EPOCH, fleet
from tests.integration.browser.chromium import chromium
from tests.receiver.filling import fill
from tests.receiver.serving import Server

WIDTH = 1180


def live_page(target: Path) -> None:
    with Server() as server, chromium() as browser:
        fill(server.ledger, 30_000, hours=72, now=EPOCH)
        page = browser.new_page(viewport={"width": WIDTH, "height": 640}, device_scale_factor=1.5)
        page.goto(f"{server.url}/?service=shop")
        last = page.locator(".card").nth(1).bounding_box()
        page.set_viewport_size({"width": WIDTH, "height": round(last["y"] + last["height"] + 12)})
        page.screenshot(path=target)


def report(target: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        Path(folder, "traces.json").write_text(json.dumps(fleet(200)))
        command = [sys.executable, "-m", "otel_fanout", "check", "traces.json", "--auto", "--format", "html"]
        page = browser.new_page(viewport={"width": WIDTH, "height": 1200}, device_scale_factor=1.5)
        page.set_content(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE).stdout.decode())
        page.locator(".run .badge").first.click()
        page.mouse.move(0, 0)
        last = page.locator(".run").first.bounding_box()
        page.screenshot(path=target, clip={"x": 0, "y": 0, "width": WIDTH, "height": last["y"] + last["height"] + 1})


if __name__ == "__main__":
    report(Path(sys.argv[1], "report.png"))
    live_page(Path(sys.argv[1], "live-page.png"))
