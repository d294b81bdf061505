"""Takes the picture of the HTML report, from made-up runs: `make report-picture`."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fleet import fleet
from tests.integration.browser.chromium import chromium

WIDTH = 1180


def main(target: Path) -> None:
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
    main(Path(sys.argv[1]))
