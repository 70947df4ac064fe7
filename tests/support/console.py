"""A browser tab on the web console, with short ways to drive and check it."""

import re
import shutil
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.waiting import TIMEOUT

PASSWORD = "correct horse"
CLOSED = {
    "MDDB_AUTH_ENABLED": "true",
    "MDDB_AUTH_JWT_SECRET": "s" * 32,
    "MDDB_AUTH_ADMIN_PASSWORD": PASSWORD,
}
PHONE = {"width": 360, "height": 740}
_AUDIT = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
    .filter((violation) => ["serious", "critical"].includes(violation.impact))
    .map((violation) => [violation.id, violation.nodes.map((node) => node.html)])"""


def launch_options():
    # The headless shell is the same engine without the browser's own UI, and costs far less.
    if not (program := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        pytest.skip("needs chromium-headless-shell or chromium on PATH")
    return {"executable_path": program, "args": ["--no-proxy-server"]}


class ConsoleTab:
    """A browser tab that records script errors, dialogs and requests to other hosts."""

    def __init__(self, page, daemon, axe):
        self.page, self.daemon = page, daemon
        self.url = daemon.rest_url.removesuffix("v1")
        self.errors = []
        self.hosts = {urlsplit(self.url).hostname}
        self._axe = axe
        self._expected = []
        self.expects_csp_violations = False
        page.set_default_timeout(TIMEOUT * 1000)
        page.on("console", self._on_message)
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("dialog", lambda dialog: (self.errors.append(dialog.message), dialog.dismiss()))
        page.on("request", self._on_request)

    def another_tab(self):
        tab = ConsoleTab(self.page.context.new_page(), self.daemon, self._axe)
        tab.errors, tab._expected = self.errors, self._expected
        return tab

    def expect_failures(self, *reasons):
        """Allow failed requests, which the browser logs even if the page handles them."""
        self._expected += reasons

    def add(self, key, text, collection="notes", secret=None, **fields):
        return self.daemon.rest(
            "add", secret, collection=collection, key=key, contentMd=text, **fields
        )

    def text_of(self, key):
        return self.daemon.rest("get", collection="notes", key=key)["contentMd"]

    def open(self, view="", **fields):
        """Show a view, without reloading the console unless that view is already shown."""
        address = f"{self.url}#/{view}?{urlencode(fields)}"
        if self.page.url == address:
            self.page.reload()
        else:
            self.page.evaluate("document.querySelector('main > *')?.classList.add('left')")
            self.page.goto(address)
        self.page.wait_for_selector("main:not([aria-busy]) > :not(noscript, .left)")
        loading = self.page.locator(".preview:empty").or_(self.page.get_by_text("Connecting…"))
        expect(loading).to_have_count(0)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def agree(self, action):
        self.page.get_by_role("dialog").get_by_role("button", name=action).click()

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def sees_heading(self, name):
        expect(self.page.get_by_role("heading", name=name, exact=True)).to_be_visible()

    def audit(self):
        """Check accessibility with axe, then again in dark mode on a phone, without overflow."""
        page, size = self.page, self.page.viewport_size
        # What is loading is dimmed, which lowers its contrast.
        expect(page.locator("main[aria-busy], .search-results [aria-busy]")).to_have_count(0)
        if not page.evaluate("'axe' in window"):
            page.evaluate(self._axe.read_text())
        assert page.evaluate(_AUDIT) == []
        page.emulate_media(color_scheme="dark")
        page.set_viewport_size(PHONE)
        assert page.evaluate(_AUDIT) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        page.emulate_media(color_scheme="light")
        page.set_viewport_size(size)

    def _on_message(self, message):
        failure = re.match(r"Failed to load resource: (.*)", message.text)
        is_expected = failure and any(str(reason) in failure[1] for reason in self._expected)
        if self.expects_csp_violations and "Content Security Policy" in message.text:
            return
        if message.type in ("error", "warning") and not is_expected:
            self.errors.append(message.text)

    def _on_request(self, request):
        if urlsplit(request.url.removeprefix("blob:")).hostname not in self.hosts:
            self.errors.append(request.url)
