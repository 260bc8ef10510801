import pytest

from tests.support.browser import open_browser


@pytest.fixture(scope="package")
def browser():
    """Yield one browser for this package. Playwright's event loop must have ended before an async test starts."""
    with open_browser() as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    """Yield a page that fails the test on a script error or a content security policy violation."""
    page = browser.new_page()
    errors = []

    def record_console_message(message):
        if "Failed to load resource" not in message.text:
            errors.append(message.text)

    page.on("pageerror", errors.append)
    page.on("console", record_console_message)
    yield page
    page.close()
    assert errors == []
