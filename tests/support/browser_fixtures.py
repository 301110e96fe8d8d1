"""Pages in real headless Chromium. Their policy forbids `eval`, so wait with `expect`, not `wait_for_function`."""

import os
import shutil
from pathlib import Path

import pytest

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def chromium():
    executable = next(filter(None, map(shutil.which, BROWSERS)), None)
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("browser tests need Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=FLAGS)


@pytest.fixture
def open_page(chromium):
    """Open an HTML file. The test fails if the page attempts any other request or logs an error."""
    context = chromium.new_context(viewport={"width": 1280, "height": 800}, offline=True)
    context.set_default_timeout(15_000)
    errors = []

    def open_file(path, fragment=""):
        url = Path(path).resolve().as_uri()
        page = context.new_page()
        page.on(
            "request",
            lambda request: request.url.partition("#")[0] == url or errors.append(f"request for {request.url}"),
        )
        page.on("pageerror", lambda error: errors.append(f"page error: {error}"))
        # A content security policy violation is reported only on the console.
        page.on("console", lambda message: message.type != "error" or errors.append(f"console: {message.text}"))
        page.goto(f"{url}#{fragment}" if fragment else url)
        return page

    yield open_file
    context.close()
    assert not errors
