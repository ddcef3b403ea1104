"""The fixtures of tests in Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import needs

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def browser():
    """Start Chromium for one module, since Django's ORM refuses to run while Playwright's event loop exists."""
    # The headless shell is the same engine without the desktop around it, and takes far less time for a new page.
    chromium = needs.program("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)


@pytest.fixture(scope="session")
def sign_ins():
    """Keep the administrator's cookies for each server, so that only the first test signs in."""
    return {}


@pytest.fixture
def faults():
    """Collect console errors and requests to other hosts, which fail the test unless it removes them."""
    found = []
    yield found
    assert found == []


@pytest.fixture
def page(browser, server, sign_ins, faults):
    """Return a page that is signed in to `server` as the administrator."""
    options = {"base_url": server.url, "permissions": ["clipboard-read", "clipboard-write"]}
    with browser.new_context(storage_state=sign_ins.get(server), **options) as context:
        context.set_default_timeout(15_000)
        opened = context.new_page()
        opened.on("console", lambda message: message.type == "error" and faults.append(message.text))
        opened.on("pageerror", faults.append)
        opened.on(
            "request", lambda request: request.url.startswith((server.url, "data:")) or faults.append(request.url)
        )
        if server not in sign_ins:
            opened.goto(server.manage("sign_in_link", "--url", server.url).strip())
            sign_ins[server] = context.storage_state()
        yield opened
