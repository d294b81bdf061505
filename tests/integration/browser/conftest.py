import pytest
from playwright.sync_api import expect

from tests.integration.browser.chromium import chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser
