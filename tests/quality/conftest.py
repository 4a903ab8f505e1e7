import shutil

import pytest


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    sync_api = pytest.importorskip("playwright.sync_api")
    with sync_api.sync_playwright() as playwright:
        # The pages are local files, so the browser may resolve no host at all.
        yield playwright.chromium.launch(
            executable_path=chromium,
            args=["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"],
        )


@pytest.fixture
def page(browser):
    """A tab that fails the test if its page throws, or asks for anything but itself."""
    faults = []
    with browser.new_context(offline=True) as context:
        tab = context.new_page()
        tab.on("pageerror", faults.append)
        tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
        tab.on("request", lambda request: request.url.startswith("http") and faults.append(request))
        yield tab
    assert not faults
