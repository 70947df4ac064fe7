"""Rendering of the pages in `pages/`, which have no script and load nothing."""

import base64
import hashlib
import time
from functools import cache
from pathlib import Path

import jinja2
from aiohttp import web

PRIVATE_HEADERS = {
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


def render_page(name: str, status: int, /, **values: object) -> web.Response:
    # Browsers apply `form-action` to every redirect that follows a form, and only the client knows
    # where its own redirect URI leads.
    policy = _POLICY if name == "consent" else f"{_POLICY}; form-action 'self'"
    return web.Response(
        text=_environment().get_template(name).render(style=_STYLE, **values),
        status=status,
        content_type="text/html",
        headers={
            **PRIVATE_HEADERS,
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
