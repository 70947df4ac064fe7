"""Markdown as HTML that is safe to put in a page."""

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
_CLEANER = nh3.Cleaner(
    # Without those that would pass for a part of the page around it.
    tags=nh3.ALLOWED_TAGS - {"area", "article", "aside", "footer", "header", "map", "nav"},
    attributes=nh3.ALLOWED_ATTRIBUTES | {"*": {"id", "title"}},
    url_schemes={"http", "https", "mailto"},
    id_prefix="md-",
)


class Page(NamedTuple):
    body: bytes


class Rendered(NamedTuple):
    html: str
    sections: list[sections.Section]


def render(page: Page) -> Rendered:
    """For a child process: the time to clean HTML grows as the square of its depth."""
    html = pyromark.html(page.body[parser.body_start(page.body) :].decode(), options=_OPTIONS)
    # Styles and form controls do not get past the cleaner.
    html = _ALIGNMENT.sub(r'<\1 align="\2">', html)
    html = _CHECKBOX.sub(lambda box: "☑" if box[1] else "☐", html)
    html = _EXPLICIT_ANCHOR.sub("", html)
    return Rendered(_CLEANER.clean(html), sections.sections(page.body)[:_MAX_HEADINGS])
