"""Chromium, driven against the installed command. Any error in a page fails its test."""

from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.console import ConsoleTab, launch_options
from tests.support.installing import NPM_INSTALL, installed
from tests.support.waiting import TIMEOUT

expect.set_options(timeout=TIMEOUT * 1000)


@pytest.fixture(scope="session")
def node_modules(node):
    pins = Path(__file__).with_name("package.json")
    return installed("console", pins, NPM_INSTALL) / "node_modules"


@pytest.fixture(scope="module")  # In a wider scope, its event loop would block other tests'.
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(**launch_options())


@pytest.fixture
def serve(browser, workspace, node_modules):
    """Start a daemon, and return a browser tab that points to it."""
    visits = []

    def serve(*arguments, **variables):
        daemon = workspace.serve(*arguments, **variables)
        visits.append(
            ConsoleTab(
                browser.new_context().new_page(), daemon, node_modules / "axe-core/axe.min.js"
            )
        )
        return visits[-1]

    yield serve
    for visit in visits:
        visit.page.context.close()
        assert visit.errors == []
