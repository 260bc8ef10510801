"""Launches the system's Chromium through Playwright, with background networking disabled."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

_BROWSER_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_DISABLED_FEATURES = (
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "InitialWebUI", "WebUIReloadButton"),  # each window's hidden toolbar
    *("SpareRendererForSitePerProcess", "PreloadTopChromeWebUI", "RenderDocument", "PaintHolding"),
    *("OptimizationHints", "Translate", "MediaRouter", "GlobalMediaControls"),
)
_BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    f"--disable-features={','.join(_DISABLED_FEATURES)}",  # replaces Playwright's own list
]


@contextmanager
def open_browser():
    """Yield a headless browser. If none is installed, skip the test, or fail it in CI."""
    program = next(filter(None, map(shutil.which, _BROWSER_PROGRAMS)), None)
    if not program:
        reason = f"None of {', '.join(_BROWSER_PROGRAMS)} is on PATH."
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=_BROWSER_FLAGS, chromium_sandbox=os.geteuid() != 0
        )
        try:
            yield browser
        finally:
            browser.close()
