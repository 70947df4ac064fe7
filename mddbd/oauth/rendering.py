"""Responses to a browser: the pages in `pages/`, redirects and cookies.

The pages have no script and load nothing.
"""

import base64
import hashlib
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jinja2
from aiohttp import hdrs, web

_PRIVATE_HEADERS = {
    "Cache-Control": "no-store",
    # With `no-referrer`, browsers would send the page's own form with `Origin: null`.
    "Referrer-Policy": "same-origin",
}

_FOLDER = Path(__file__).with_name("pages")
_STYLE = (_FOLDER / "style.css").read_text()
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'; frame-ancestors 'none'"
)
_TEMPLATES = {path.stem: path.read_text() for path in _FOLDER.glob("*.html")}


class Cookie(NamedTuple):
    """A cookie of the server at a base URL, which neither scripts nor other sites' forms get."""

    name: str

    def read(self, request: web.Request, base_url: str) -> str:
        return request.cookies.get(self._full_name(base_url), "")

    def write(
        self, response: web.Response, base_url: str, value: str, max_age: int | None = None
    ) -> None:
        name, is_secure = self._full_name(base_url), base_url.startswith("https:")
        response.set_cookie(
            name, value, max_age=max_age, httponly=True, samesite="Lax", secure=is_secure
        )

    def _full_name(self, base_url: str) -> str:
        """Add the prefix that stops other hosts from setting the cookie, which needs HTTPS."""
        return f"__Host-{self.name}" if base_url.startswith("https:") else self.name


def redirect(url: str) -> web.Response:
    return web.Response(status=302, headers={hdrs.LOCATION: url, **_PRIVATE_HEADERS})


def render_page(name: str, status: int, /, **values: object) -> web.Response:
    # Browsers apply `form-action` to every redirect that follows a form, and only the client knows
    # where its own redirect URI leads.
    policy = _POLICY if name == "consent" else f"{_POLICY}; form-action 'self'"
    return web.Response(
        text=_environment().get_template(name).render(style=_STYLE, **values),
        status=status,
        content_type="text/html",
        headers={
            **_PRIVATE_HEADERS,
            "Content-Security-Policy": policy,
            "X-Content-Type-Options": "nosniff",
            "X-Frame-Options": "DENY",
        },
    )


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.DictLoader(_TEMPLATES)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["utc"] = lambda at: time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(at))
    return environment
