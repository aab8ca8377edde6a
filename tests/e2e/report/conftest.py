import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a report, and fails the test if it fetches anything or the browser complains."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], offline=True)
    complaints = []

    def open_page(path):
        page = context.new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda r: r.is_navigation_request() or complaints.append(r.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert not complaints
