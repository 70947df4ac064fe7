"""Render Markdown as sanitized HTML, which is safe to embed in a page."""

import re
from typing import NamedTuple

import nh3
import pyromark

from storage.markdown import parser, sections

MAX_BYTES = 2 * 1024 * 1024
_MAX_HEADINGS = 5000

_OPTIONS = (
    parser.OPTIONS
    | pyromark.Options.ENABLE_FOOTNOTES
    | pyromark.Options.ENABLE_STRIKETHROUGH
    | pyromark.Options.ENABLE_TASKLISTS
    | pyromark.Options.ENABLE_WIKILINKS
    | pyromark.Options.ENABLE_GFM
)
_ALIGNMENT = re.compile(r'<(t[hd]) style="text-align: (\w+)">')
_CHECKBOX = re.compile(r'<input disabled="" type="checkbox"( checked="")?/>')
_EXPLICIT_ANCHOR = re.compile(r"\s\{#[^\s{}<>]+\}(?=</h[1-6]>)")
_SANITIZER = nh3.Cleaner(
    # Omit the tags with which a document could imitate the page around it.
    tags=nh3.ALLOWED_TAGS - {"area", "article", "aside", "footer", "header", "map", "nav"},
    attributes=nh3.ALLOWED_ATTRIBUTES | {"*": {"id", "title"}},
    url_schemes={"http", "https", "mailto"},
    id_prefix="md-",
)


class RenderRequest(NamedTuple):
    """A request to render a Markdown body."""

    body: bytes


class Rendered(NamedTuple):
    html: str
    sections: list[sections.Section]


def render(request: RenderRequest) -> Rendered:
    """Render and sanitize a body. Run it in a worker: sanitizing is quadratic in nesting depth."""
    html = pyromark.html(request.body[parser.body_start(request.body) :].decode(), options=_OPTIONS)
    # The sanitizer removes styles and form controls, so replace them first.
    html = _ALIGNMENT.sub(r'<\1 align="\2">', html)
    html = _CHECKBOX.sub(lambda box: "☑" if box[1] else "☐", html)
    html = _EXPLICIT_ANCHOR.sub("", html)
    return Rendered(_SANITIZER.clean(html), sections.parse_sections(request.body)[:_MAX_HEADINGS])
