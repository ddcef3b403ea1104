import pytest
from playwright.sync_api import sync_playwright

from tests.support import needs

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    """Per module: Playwright's event loop must be gone before tests that use Django's ORM run."""
    with sync_playwright() as playwright:
        chromium = needs.program("chromium", "chromium-browser", "google-chrome")
        yield playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)


@pytest.fixture(scope="module")
def signed_in_state(browser, server):
    with browser.new_context() as context:
        context.new_page().goto(server.manage("sign_in_link", "--url", server.url).strip())
        return context.storage_state()


@pytest.fixture
def page(browser, server, signed_in_state):
    """Signed in as the administrator. The test fails on any console error or request to another place."""
    faults = []
    options = {"base_url": server.url, "permissions": ["clipboard-read", "clipboard-write"]}
    with browser.new_context(storage_state=signed_in_state, **options) as context:
        context.set_default_timeout(15_000)
        opened = context.new_page()
        opened.on("console", lambda message: message.type == "error" and faults.append(message.text))
        opened.on("pageerror", faults.append)
        opened.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
        yield opened
    assert faults == []
